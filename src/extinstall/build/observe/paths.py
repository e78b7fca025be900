"""Work out from a trace which files, folders, programs and packages a build looked at, outside its source."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Iterable, Iterator

from extinstall._util.storage import cache_root
from extinstall.build.compile.portable import LINKS
from extinstall.build.observe.programs import DRIVER, GIT
from extinstall.build.observe.surroundings import OF_PYTHON, is_system_binary, is_system_path
from extinstall.build.observe.trace import PYTHON, Record, Trace
from extinstall.environment.machine import build_path
from extinstall.environment.scripts import SCRIPTS
from extinstall.model.inputs import GIT_STATE, SOURCE_FOLDER, Input
from extinstall.model.receipt import is_library
from extinstall.plan.model import Plan

_NEVER_INPUTS = re.compile(
    r"^/(proc|sys|dev(?!/shm))(/|$)"
    # What the C library, OpenSSL and Perl read as a program starts.
    r"|^/etc/(ld\.so|localtime|passwd|group|nsswitch|selinux)|/(lib|share)/(locale|zoneinfo|gconv|terminfo)(/|$)"
    r"|^/(etc|usr)/(.+/)?(ssl|pki|crypto-policies|perl[^/]*)/"
    # The compilers' and CMake's own files.
    r"|/lib(64|exec)?/(gcc|clang|bfd-plugins)(/|$)|/include(/[^/]+)?/c\+\+(/|$)|/share/cmake[-\d.]*/(Modules|Templates)(/|$)"
    # Caches, the metadata that Python scans, and the script that calls a backend's hooks.
    r"|/__pycache__(/|$)|/\.?s?ccache(\.conf|-tmp)?(/|$)|\.(dist-info|egg-info|egg-link)(/|$)|-packages/[^/]+\.pth$"
    r"|/pyproject_hooks/"
)
#: A site folder, and the top-level package in it.
_IN_SITE = re.compile(r"(.*?/(?:site|dist)-packages)(?:/(\w*).*)?", re.S)


class PathSorter:
    """Turns the paths in the trace of one build into inputs."""

    def __init__(self, plan: Plan, trace: Trace) -> None:
        self.plan, self.trace = plan, trace
        # A trace has many thousands of paths in a few folders, so what is found out about a path is kept.
        self._resolved: dict[str, str] = {}
        self._followed: dict[str, str] = {}
        self._original_of = lru_cache(maxsize=None)(lambda path: plan.source.original_of(Path(path)))
        self.scratch, self.work, self.source = (
            f"{x}/" for x in (plan.source.work.parent, plan.source.work, plan.source.top)
        )
        self.program_folders = set(map(os.path.normpath, build_path(plan.target, plan.facts.environ).split(os.pathsep)))
        self.import_folders = {self._real(str(folder)) for folder in plan.target.path}
        self.above = set(plan.source.root.parents)
        self.driver_imports = trace.values("driver-import") - {"torch"}
        self.written = {self._real(path) for path in trace.values("write")}
        self.ignored = tuple(f"{self._real(str(folder))}/" for folder in self._covered_by_the_key())

    def inputs(self) -> set[Input]:
        records = set(map(self._without_detour, self.trace.of("read", "stat", "exec", "enter")))
        found = {item for record in records for item in self._inputs_of(record)}
        found |= {Input("program", name) for name in self.trace.values("which") if not DRIVER.fullmatch(name)}
        # That a folder exists adds nothing to what is known below it, and differs from one machine to the next.
        folders = {os.path.dirname(self._real(path)) for path in {*(item.value for item in records), *self.ignored}}
        known = set(filter(os.path.isdir, {parent for folder in folders for parent in (folder, *_parents(folder))}))
        known.update(self._real(item.name) for item in found if item.kind in ("file", "listing"))
        return {item for item in found if item.kind != "status" or self._real(item.name) not in known}

    def trees(self, folders: Iterable[Path]) -> set[Input]:
        """Inputs for all the names below these folders, as far as they are outside the source."""
        records = (self._without_detour(Record("read", "", str(folder))) for folder in folders)
        found = (item for record in records for item in self._inputs_of(record))
        return {item._replace(kind="tree") if item.kind == "listing" else item for item in found}

    def installed_on_the_side(self) -> set[str]:
        """What the build itself put into the environment, and any library that it left elsewhere.

        No wheel brings these along, so the wheel is good only while they are there.
        """
        homes = tuple(f"{folder}/" for folder in (*self.import_folders, self.plan.target.scheme["scripts"]))
        left = (path for path in self.written if os.path.isfile(path) and not path.startswith(self.ignored))
        lasting = (path for path in left if "/__pycache__/" not in path)
        return {path for path in lasting if path.startswith(homes) or is_library(path)}

    def _without_detour(self, record: Record) -> Record:
        """Cut out the way to the object cache's links, such as `build/temp/MODULE/../../..`, which varies by module."""
        _, links, rest = record.value.rpartition(f"/{LINKS}/")
        return Record(record.kind, record.program, f"{self.work}{LINKS}/{rest}") if links else record

    def _inputs_of(self, record: Record) -> list[Input]:
        is_in_source, path = record.value.startswith(self.source), self._outside(record.value)
        if GIT.fullmatch(record.program) or (record.kind == "read" and is_in_source and "/.git/" in record.value):
            return [GIT_STATE]
        if path is None and is_in_source:  # The digest covers it, or it is the build's own.
            return []
        if is_in_source and record.kind != "read" and Path(os.path.normpath(record.value)) in self.above:
            return []  # Resolving any path in the source asks about these.
        item = self._input(record, path or record.value)
        # What it reached through the source depends on where that is: another copy has other files around it.
        return [item, *([SOURCE_FOLDER] if is_in_source else [])] if item else []

    def _outside(self, path: str) -> str | None:
        """The user's own path that `path` is or leads to. None if it stays in the scratch folder."""
        path = self._followed_in_scratch(path)
        if not f"{path}/".startswith(self.work):
            return path
        original = self._original_of(path) if path.startswith(self.source) else None
        return str(original) if original else None

    def _followed_in_scratch(self, path: str) -> str:
        """The path with its links and `..` resolved for as long as it is in the scratch folder, and no further."""
        if not path.startswith(self.work):
            return path
        if path not in self._followed:
            self._followed[path] = path  # A loop of links ends here.
            folder, name = os.path.split(path)
            folder = self._followed_in_scratch(folder)
            followed = os.path.join(folder, name)
            if f"{folder}/".startswith(self.work):
                followed = os.path.normpath(followed)
                if os.path.islink(followed):
                    followed = self._followed_in_scratch(os.path.join(folder, os.readlink(followed)))
            self._followed[path] = followed
        return self._followed[path]

    def _input(self, record: Record, path: str) -> Input | None:
        real, (folder, name) = self._real(path), os.path.split(os.path.normpath(path))
        site = _IN_SITE.fullmatch(real)
        if _NEVER_INPUTS.search(real) or real in self.written:
            return None
        if site and (site[1] in self.import_folders or real.startswith(self.scratch)):
            is_for_a_driver = record.program == PYTHON and site[2] in self.driver_imports
            return Input("package", site[2]) if site[2] and not is_for_a_driver else None
        if f"{real}/".startswith(self.ignored):
            return None
        if OF_PYTHON.search(real) or (record.program == PYTHON and real in self.import_folders):
            return None
        if folder in self.program_folders and not os.path.isdir(path):
            return None if DRIVER.fullmatch(name) else Input("program", name)
        if not os.path.exists(path):
            return Input("status", _first_missing(self._tidy(path)))
        if os.path.isdir(path):
            return Input("listing" if record.kind == "read" else "status", self._tidy(path))
        if is_system_binary(real) or not os.path.isfile(path):
            return None
        # make asks only for a file's time. The system's files have other times on each machine.
        return Input("status" if record.kind == "stat" and not is_system_path(real) else "file", self._tidy(path))

    def _covered_by_the_key(self) -> Iterator[Path]:
        """Our own folders, and those of the tools, whose exact versions are in the wheel's key."""
        yield from (self.plan.source.work.parent, cache_root(), SCRIPTS)
        yield from (Path(os.environ[name]) for name in ("CCACHE_DIR", "SCCACHE_DIR") if os.environ.get(name))
        if toolkit := self.plan.toolchain.toolkit:
            is_shared = toolkit.root in (Path("/usr"), Path("/usr/local"), self.plan.target.prefix)
            yield from (
                (*toolkit.parts.headers.values(), *toolkit.parts.libraries.values()) if is_shared else [toolkit.root]
            )

    def _real(self, path: str) -> str:
        """`os.path.realpath`, which resolves each folder only once."""
        if path not in self._resolved:
            folder, name = os.path.split(path)
            is_plain = folder and name not in ("", ".", "..") and not os.path.islink(path)
            self._resolved[path] = os.path.join(self._real(folder), name) if is_plain else os.path.realpath(path)
        return self._resolved[path]

    def _tidy(self, path: str) -> str:
        """The path without `..`, where that names the same file. Its links stay, as one may lead elsewhere later."""
        plain = os.path.normpath(path)
        return plain if self._real(plain) == self._real(path) else path


def _first_missing(path: str) -> str:
    """The topmost missing folder of a missing path, which stands for the thousand headers that were sought there.

    It stops below a hidden folder such as ~/.config, which any program may create.
    """
    for parent in _parents(path):
        if os.path.exists(parent) or os.path.basename(parent).startswith("."):
            break
        path = parent
    return path


def _parents(path: str) -> Iterator[str]:
    while path != (parent := os.path.dirname(path)):
        yield (path := parent)
