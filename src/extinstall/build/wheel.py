"""Run the build."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from extinstall import process
from extinstall._target import SCRIPTS
from extinstall.build.command import build_variables, pip_command
from extinstall.build.log import failure, new_log
from extinstall.events import Reporter
from extinstall.plan.model import Plan
from extinstall.probe.distributions import wheel_info
from extinstall.provision.layer import Layer
from extinstall.source.project import Metadata
from extinstall.storage import cache_dir, published


@dataclass(frozen=True)
class Built:
    wheel: Path
    #: Each module that setup.py declared, with its source files.
    declared: Mapping[str, list[str]] = field(default_factory=dict)
    log: Path | None = None


def ask_metadata(plan: Plan, layer: Layer, work: Path) -> Metadata:
    """For a project that computes its name or its requirements. Compiles nothing."""
    project, folder, log = plan.source.project, work / "metadata", new_log(plan.name)
    folder.mkdir()
    command: process.Command = [
        plan.target.python,
        SCRIPTS / "metadata.py",
        project.backend,
        folder,
        *project.backend_path,
    ]
    env = {**build_variables(plan, layer, work), "EXTINSTALL_HOOK": None}
    if process.run_logged(command, env=env, cwd=plan.source.tree, log=log, tick=lambda: None) != 0:
        raise failure(plan.name, log)
    log.unlink()
    return Metadata.parse(wheel_info([folder])[0].metadata)


def build_wheel(plan: Plan, layer: Layer, work: Path, reporter: Reporter) -> Built:
    output, log = work / "built", new_log(plan.name)
    reporter.step(f"Building {plan.name}; the log is {log}")
    watch = _Watch(work / "declared.json", log, reporter)
    env = build_variables(plan, layer, work)
    code = process.run_logged(pip_command(plan, str(output)), env=env, cwd=plan.source.tree, log=log, tick=watch.tick)
    watch.tick(finished=code == 0)
    wheels = list(output.glob("*.whl"))
    if code != 0 or len(wheels) != 1:
        raise failure(plan.name, log)
    return Built(wheels[0], watch.declared, log)


def keep_for_study(built: Built) -> list[str]:
    """A refused wheel may have taken half an hour, so the latest of each name is kept. Says what is where."""
    if built.log is None:
        return []
    with published(cache_dir("refused") / built.wheel.name) as kept:
        shutil.copyfile(built.wheel, kept)
    return [f"log: {built.log}", f"wheel: {cache_dir('refused') / built.wheel.name}"]


class _Watch:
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
