"""A user's own diff, which is applied to the private copy of a source."""

from __future__ import annotations

import codecs
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from extinstall.reporting import UsageError


@dataclass(frozen=True)
class Patch:
    file: Path
    #: Without a BOM and with LF, so that it is the same patch however it was saved or checked out.
    content: bytes

    @classmethod
    def read(cls, name: str) -> Patch:
        file = Path(os.path.abspath(os.path.expanduser(name)))
        if file.is_fifo():
            fix = "Save it as a file first, so that `repair` can apply it again."
            raise UsageError("bad-patch", f"The patch {file} is a pipe.", fix)
        try:
            content = file.read_bytes()
        except OSError as error:
            message = f"The patch {file} cannot be read: {error.strerror}."
            raise UsageError("bad-patch", message, "Name a file that `git diff` or `diff -u` wrote.") from error
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            fix = "Write it with `git diff --output=FILE`, or save it as UTF-8."
            raise UsageError("bad-patch", f"The patch {file} is in UTF-16, as PowerShell's > writes files.", fix)
        lines = content.decode("utf-8-sig", "surrogateescape").encode("utf-8", "surrogateescape").splitlines()
        return cls(file, b"\n".join([*lines, b""]))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()
