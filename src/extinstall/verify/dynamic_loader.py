"""Find a module's libraries as the target's dynamic loader would, after `import torch`."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import platform
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Iterable, Iterator, Sequence

from extinstall._util.elf import Elf, expand_origin
from extinstall._util.files import text_or_empty
from extinstall.environment.model import Environment
from extinstall.environment.staging import StagedWheel
from extinstall.model.binary import Binary

_CONFIG = ("/etc/ld.so.conf", "/etc/ld.so.conf.d/*.conf")
#: What $LIB stands for on one distribution or another.
_LIB = ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu")
_SYSTEM = (f"/usr/lib/{platform.machine()}-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


class Loader:
    def __init__(self, target: Environment) -> None:
        self.target = target
        self._opened: dict[str, Elf | None] = {}
        #: The libraries already loaded, by soname. The real loader reuses these instead of searching.
        self._resident: dict[str, Elf] = {}

    @cached_property
    def global_scope(self) -> list[Elf]:
        """The libraries whose symbols every module sees."""
        python = self._preload(self.target.executable)
        return [*python, *self._torch("libtorch_global_deps.so")]

    @cached_property
    def torch_libraries(self) -> list[Elf]:
        return [item for item in self._torch("libtorch_python.so") if item.soname.startswith(("libtorch", "libc10"))]

    def scope_of(self, module: Elf, extra: Sequence[str]) -> tuple[list[Elf], list[str]]:
        """The libraries in which a module's symbols are looked up, and the names of those that cannot be found."""
        _ = self.global_scope, self.torch_libraries  # Python and torch are loaded before any module.
        found, lacking = self._closure(module, extra)
        return list(dict.fromkeys([*found, *self.global_scope])), lacking

    def preload_all(self, paths: Iterable[Path]) -> list[Elf]:
        """Take these libraries as loaded from now on. Returns them, torch's libraries, and all that they need."""
        found = [*self.torch_libraries, *(item for path in paths for item in self._preload(path))]
        return list(dict.fromkeys(found))

    @property
    def consulted(self) -> set[Path]:
        """Every path at which a library has been looked for."""
        return set(map(Path, self._opened))

    def _torch(self, name: str) -> list[Elf]:
        torch = self.target.torch
        # torch loads NVIDIA's wheels by their paths where its RPATH does not lead to them.
        wheels = [str(folder) for entry in self.target.path for folder in entry.glob("nvidia/*/lib")]
        return self._preload(torch.root / "lib" / name, wheels) if torch else []

    def _preload(self, path: Path, extra: Sequence[str] = ()) -> list[Elf]:
        first = self._open(os.path.realpath(path))
        found = self._closure(first, extra)[0] if first else []
        self._resident.update({item.soname: item for item in found if item.soname not in self._resident})
        return found

    def _closure(self, first: Elf, extra: Sequence[str]) -> tuple[list[Elf], list[str]]:
        """`first` and all that it needs, breadth first, and the names of the libraries that cannot be found."""
        found, lacking, seen = [first], [], {first.soname}
        for library in found:
            for name in (name for name in library.needed if name not in seen):
                seen.add(name)
                folders = () if name in self._resident else self._folders(library, first, extra)
                candidates = filter(None, (self._open(os.path.join(folder, name)) for folder in folders))
                match = self._resident.get(name) or next((x for x in candidates if x.machine == first.machine), None)
                if match:
                    found.append(match)
                else:
                    lacking.append(name)
        return found, lacking

    def _folders(self, library: Elf, first: Elf, extra: Sequence[str]) -> Iterator[str]:
        if not library.runpath:  # An RPATH is inherited, and a RUNPATH is not.
            yield from (expand_origin(entry, item.path.parent) for item in (library, first) for entry in item.rpath)
        yield from filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        yield from (expand_origin(entry, library.path.parent) for entry in library.runpath)
        yield from (*extra, *self._configured, *_SYSTEM)

    @cached_property
    def _configured(self) -> list[str]:
        files = [Path(name) for pattern in _CONFIG for name in sorted(glob.glob(pattern))]
        lines = [line.strip() for file in files for line in text_or_empty(file).splitlines()]
        return [line for line in lines if line.startswith("/")]

    def _open(self, path: str) -> Elf | None:
        if path not in self._opened:
            self._opened[path] = None
            with contextlib.suppress(ValueError):
                self._opened[path] = Elf(Path(path)) if os.path.isfile(path) else None
        return self._opened[path]


def search_paths(libraries: Iterable[Path]) -> set[Path]:
    """The paths whose change could make the loader find other files for these libraries.

    They are the folders that it searches, whether they exist or not, and what is there under a name that it seeks:
    a broken link, or a file that it passed over.
    """
    folders, names = set(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))), set()
    for path in libraries:
        with contextlib.suppress(ValueError):
            library = Elf(path)
            names.update(library.needed)
            for entry, system in itertools.product(library.runpath or library.rpath, _LIB):
                tokens = {"ORIGIN": str(path.parent), "LIB": system, "PLATFORM": platform.machine()}
                folders.add(Template(entry).safe_substitute(tokens))
    for variants in [os.path.join(folder, "glibc-hwcaps") for folder in folders]:  # They come before their folder.
        folders.update(glob.glob(glob.escape(variants)), glob.glob(f"{glob.escape(variants)}/*"))
    present = (os.path.join(folder, name) for folder in filter(os.path.isdir, folders) for name in names)
    return set(map(Path, (*folders, *filter(os.path.lexists, present))))


def resident_libraries(target: Environment) -> list[Path]:
    """The interpreter and torch's libraries, whose own search decides what a module finds already loaded."""
    return [target.executable.resolve(), *((target.torch.root / "lib").glob("*.so*") if target.torch else ())]


def origin_folders(binary: Binary, staged: Sequence[StagedWheel], outside_only: bool = False) -> tuple[str, ...]:
    """The folders that a staged file's $ORIGIN paths will reach once it and the other wheels are installed.

    `outside_only` leaves out those that it reaches already, in its own wheel.
    """
    folders = []
    for item in (item for item in staged if item.root in binary.path.parents):
        for entry in (entry for entry in binary.search_path if "ORIGIN" in entry):
            home = expand_origin(entry, item.home_of(binary.path.parent))
            if not (outside_only and os.path.isdir(f"{item.root}{home}")):
                folders += [*(f"{other.root}{home}" for other in staged), home]
    return tuple(folders)
