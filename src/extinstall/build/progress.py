"""The progress of a build."""

from __future__ import annotations

import json
import os
from pathlib import Path

from extinstall.reporting.reporter import Reporter


class Watch:
    """Follows a build through its files, which works whichever tool drives the compiler."""

    def __init__(self, declaration: Path, log: Path, reporter: Reporter) -> None:
        self.declaration, self.log, self.reporter = declaration, log, reporter
        self.declared: dict[str, list[str]] = {}
        self._offset = 0
        self._shown = (0, 0)

    def tick(self, finished: bool = False) -> None:
        with self.log.open("rb") as stream:
            stream.seek(self._offset)
            for line in stream:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self.reporter.output(line.decode("utf-8", "replace").rstrip())
        if not self.declaration.is_file():
            return
        declaration = json.loads(self.declaration.read_text(encoding="utf-8"))
        self.declared = declaration["modules"]
        total = sum(map(len, self.declared.values()))
        walk = os.walk(os.path.join(declaration["folder"], "build"))
        objects = sum(name.endswith(".o") for _, _, names in walk for name in names)
        now = (total if finished else min(total, max(objects, self._shown[0])), total)
        if now != self._shown:
            self._shown = now
            self.reporter.progress(*now)
