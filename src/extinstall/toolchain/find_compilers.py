"""Find the host compilers on this machine, and the limit that its libstdc++ puts on them."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Iterator, Mapping

from extinstall._util import process
from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_root
from extinstall.environment.machine import build_path
from extinstall.environment.model import Environment
from extinstall.toolchain.model import Compiler, Origin

# For each N of GLIBCXX_3.4.N, the newest GCC that needs no more.
_GCC_OF_GLIBCXX = {21: 5, 22: 6, 24: 7, 25: 8, 26: 9, 28: 10, 29: 11, 30: 12, 32: 13, 33: 14, 34: 15}
_GXX_PATTERNS = ("g++", "g++-[0-9]*", "*-conda-linux-gnu-g++")
_LIBRARY_FOLDERS = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")


def find_compilers(target: Environment, environ: Mapping[str, str], needs_cxx: bool) -> list[Compiler]:
    """Every compiler that runs, the default first. Without `needs_cxx`, only its C command has to.

    A fetched one is always listed as the cache's, and so twice if CC and CXX name it.
    """
    path, found = build_path(target, environ), {}
    for cxx, cc, origin in _candidates(target, environ, path):
        needed = [shutil.which(command[0], path=path) for command in ((cxx, cc) if needs_cxx else (cc,))]
        key = (origin is Origin.CACHE, *(os.path.realpath(program) for program in needed if program))
        if all(needed) and key not in found:
            c_macros = _predefined_macros(cc, "c", path)
            macros = _predefined_macros(cxx, "c++", path) if needs_cxx else c_macros
            main, c_side = _family_and_major(macros), _family_and_major(c_macros)
            if main and c_side:
                other = c_side if c_side != main else None
                found[key] = Compiler(cxx, cc, *main, origin, other, key_of(macros, c_macros))
    return list(found.values())


def newest_loadable_gcc(target: Environment) -> int | None:
    """The newest GCC whose output the target's libstdc++ can load. A conda environment has one of its own."""
    for library in (Path(folder, "libstdc++.so.6") for folder in (target.prefix / "lib", *_LIBRARY_FOLDERS)):
        if library.is_file():
            have = max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", library.read_bytes())), default=0)
            return max((gcc for needs, gcc in _GCC_OF_GLIBCXX.items() if needs <= have), default=None)
    return None


def _predefined_macros(command: tuple[str, ...], language: str, path: str) -> list[str]:
    output = process.run([*command, "-dM", "-E", "-x", language, os.devnull], env={"PATH": path}, timeout=30).stdout
    return sorted(output.splitlines())


def _family_and_major(lines: list[str]) -> tuple[str, int] | None:
    macros = dict(re.findall(r"#define (__GNUC__|__clang_major__) (\d+)", "\n".join(lines)))
    if "__clang_major__" in macros:
        return "clang", int(macros["__clang_major__"])
    return ("gcc", int(macros["__GNUC__"])) if macros else None


def _split_command(command: str) -> list[str]:
    """Split the value of CC or CXX into words. The path of a file stays one word, even with spaces or quotes."""
    with contextlib.suppress(ValueError):
        if not os.path.isfile(command):
            return shlex.split(command)
    return [command]


def _candidates(
    target: Environment, environ: Mapping[str, str], path: str
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], str]]:
    """Yield (C++ command, C command, origin) for the default compiler, and then for each other GCC."""
    cxx = _split_command(environ.get("CXX", "")) or ["c++"]
    cc = _split_command(environ.get("CC") or target.compiler or "") or ["cc"]
    yield tuple(cxx), tuple(cc), Origin.DEFAULT
    patterns = [os.path.join(glob.escape(folder), name) for folder in path.split(os.pathsep) for name in _GXX_PATTERNS]
    patterns += ["/opt/rh/*/root/usr/bin/g++", os.path.join(glob.escape(str(cache_root() / "compilers")), "*/bin/g++")]
    for program in (Path(name) for pattern in patterns for name in sorted(glob.glob(pattern))):
        origin = Origin.CACHE if cache_root() in program.parents else str(program.parent)
        yield (str(program),), (str(program.with_name(program.name.replace("g++", "gcc"))),), origin
