"""Make a build's result independent of the private copy, whose paths it may hold and which is then deleted.

A path into the copy of a folder becomes the path in the folder itself. A library that was built in the copy, and is
found there through an RPATH, is put beside the file that needs it.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Collection, Iterator

from extinstall._util.elf import Elf, expand_origin
from extinstall._util.wheel_file import copy_wheel, info_folder
from extinstall.model.receipt import is_library
from extinstall.reporting import StepFailed
from extinstall.source.file_kinds import is_source
from extinstall.source.model import Source

#: Where a program keeps its strings. A path in its debug information does no harm.
_STRING_SECTIONS = (".rodata", ".data")
#: Replaces the start of an RPATH entry. What is left of the old entry then leads nowhere.
_BESIDE = b"$ORIGIN:/nonexistent"
_REST_OF_A_PATH = rb"""(?![\w.+-])[^\0\s"'`:;,()<>]*"""


class Relocator:
    """Relocates the files of one build. `written` are those that it left in the copy."""

    def __init__(self, source: Source, written: Collection[Path]) -> None:
        self._source, self._top = source, os.fsencode(source.top)
        self._with_new_libraries = {path.parent for path in written if is_library(path.name)}
        places = sorted(map(os.fsencode, source.mirrored or [source.top]), key=len, reverse=True)
        self._path = re.compile(b"(%b)%b" % (b"|".join(map(re.escape, places)), _REST_OF_A_PATH))
        #: The private paths that were replaced by the user's. The result serves that folder only.
        self.named: set[Path] = set()

    def relocate_wheel(self, wheel: Path) -> None:
        info = f"{info_folder(wheel)}/"
        changed: dict[str, bytes] = {}
        with zipfile.ZipFile(wheel) as bundle, tempfile.TemporaryDirectory(dir=self._source.work) as folder:
            names = {name for name in bundle.namelist() if not name.startswith(info)}
            for name in sorted(names):
                if self._top in (content := bundle.read(name)):
                    (file := Path(folder, "member")).write_bytes(content)
                    if (relocated := self.relocated(file)) != content:
                        changed[name] = relocated
                    changed.update(self._libraries_to_add(file, posixpath.dirname(name), {*names, *changed}))
        if changed:
            copy_wheel(wheel, fresh := wheel.with_suffix(".part"), changed)
            fresh.replace(wheel)

    def relocated(self, file: Path) -> bytes:
        """The new content of a text or ELF file. Any other file stays as it is."""
        content = file.read_bytes()
        if self._top not in content:
            return content
        if b"\0" not in content:
            return self._path.sub(lambda path: self._users_start(path) + path[0][len(path[1]) :], content)
        with contextlib.suppress(ValueError):
            return self._relocated_elf(Elf(file))
        return content

    def _relocated_elf(self, elf: Elf) -> bytes:
        """Each path keeps its length and its end, which the linker may have let a shorter string share."""
        content = bytearray(elf.data)

        def replace_start(path: re.Match[bytes], new: bytes) -> None:
            if len(new) > len(path[1]):
                message = (
                    f"The build wrote the path of its copy into a binary, and {os.fsdecode(new)} is too long for that."
                )
                raise StepFailed("bad-source", message, "Move the source to a shorter path.")
            start, end = path.span(1)
            content[start:end] = new.ljust(end - start, b"/") if new == _BESIDE else new.rjust(end - start, b"/")

        for section in _STRING_SECTIONS:
            for path in self._path.finditer(elf.data, *elf.extent(section)):
                if not is_source(os.fsdecode(path[0])):  # A source's path is the __FILE__ of some message.
                    replace_start(path, self._users_start(path))
        for path in self._path.finditer(elf.data, *elf.extent(".dynstr")):
            folder = os.fsdecode(path[0])
            is_rpath = folder in (*elf.runpath, *elf.rpath)
            replace_start(path, _BESIDE if is_rpath and self._is_only_in_the_copy(folder) else self._users_start(path))
        return bytes(content)

    def _users_start(self, path: re.Match[bytes]) -> bytes:
        """What replaces the matched start of a private path. Only a folder has an original to point to."""
        original = self._source.mirrored.get(Path(os.fsdecode(path[1])))
        if original is None:
            return path[1]
        self.named.add(Path(os.path.normpath(os.fsdecode(path[0]))))
        return os.fsencode(original).rstrip(b"/") if path[0] != path[1] else os.fsencode(original)

    def _is_only_in_the_copy(self, folder: str) -> bool:
        """Whether the libraries in this folder go away with the copy."""
        is_private = f"{folder}/".startswith(f"{self._source.top}/")
        return is_private and (not self._source.mirrored or Path(folder).resolve() in self._with_new_libraries)

    def _libraries_to_add(self, file: Path, home: str, present: set[str]) -> Iterator[tuple[str, bytes]]:
        """The libraries that `file` needs from the copy, and theirs in turn, for the wheel's folder `home`."""
        queue: list[tuple[Path, list[str]]] = [(file, [])]
        for needer, inherited in queue:
            try:
                elf = Elf(needer)
            except ValueError:
                continue
            entries = elf.runpath or [*elf.rpath, *inherited]
            folders = [x for x in (expand_origin(x, needer.parent) for x in entries) if self._is_only_in_the_copy(x)]
            reached = [home, *(expand_origin(entry, Path(home)) for entry in entries if "ORIGIN" in entry)]
            for name in elf.needed:
                library = next(filter(Path.is_file, (Path(folder, name) for folder in folders)), None)
                if library and present.isdisjoint(posixpath.normpath(posixpath.join(x, name)) for x in reached):
                    present.add(posixpath.join(home, name))
                    queue.append((library, [] if elf.runpath else folders))
                    yield posixpath.join(home, name), self.relocated(library)
