"""The host compilers on this machine."""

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
from extinstall._util.storage import cache_root, key_of
from extinstall.environment.machine import build_path
from extinstall.environment.model import Environment
from extinstall.toolchain.model import Compiler, Origin

# For each N of GLIBCXX_3.4.N, the newest GCC that needs no more.
_GCC_OF_GLIBCXX = {21: 5, 22: 6, 24: 7, 25: 8, 26: 9, 28: 10, 29: 11, 30: 12, 32: 13, 33: 14, 34: 15}
_NAMES = ("g++", "g++-[0-9]*", "*-conda-linux-gnu-g++")
_LIBRARY_FOLDERS = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")


def find_compilers(target: Environment, environ: Mapping[str, str], needs_cxx: bool) -> list[Compiler]:
    """All that answer, the default first."""
    path, found = build_path(target, environ), {}
    for cxx, cc, origin in _candidates(target, environ, path):
        needed = [shutil.which(command[0], path=path) for command in ((cxx, cc) if needs_cxx else (cc,))]
        key = tuple(os.path.realpath(program) for program in needed if program)
        if all(needed) and key not in found:
            c_macros = _macros(cc, "c", path)
            macros = _macros(cxx, "c++", path) if needs_cxx else c_macros
            main, c_side = _identify(macros), _identify(c_macros)
            if main and c_side:
                other = c_side if c_side != main else None
                found[key] = Compiler(cxx, cc, *main, origin, other, key_of(macros, c_macros))
    return list(found.values())


def newest_loadable_gcc() -> int | None:
    """The newest GCC whose output this machine's libstdc++ can load."""
    for library in (Path(folder, "libstdc++.so.6") for folder in _LIBRARY_FOLDERS):
        if library.is_file():
            have = max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", library.read_bytes())), default=0)
            return max((gcc for needs, gcc in _GCC_OF_GLIBCXX.items() if needs <= have), default=None)
    return None


def torch_gcc_limits(target: Environment) -> dict[str, int]:
    """The newest GCC that this torch accepts with each CUDA that it has a rule for."""
    script = target.torch.root / "utils" / "cpp_extension.py" if target.torch else None
    text = script.read_text(encoding="utf-8", errors="replace") if script and script.is_file() else ""
    table = re.search(r"^CUDA_GCC_VERSIONS.*?^}", text, re.M | re.S)
    rules = re.findall(r"'(\d+\.\d+)': \(.*, \((\d+), 0\)\)", table.group() if table else "")
    return {cuda: int(first_refused) - 1 for cuda, first_refused in rules}


def _macros(command: tuple[str, ...], language: str, path: str) -> list[str]:
    said = process.run([*command, "-dM", "-E", "-x", language, os.devnull], env={"PATH": path}, timeout=30).stdout
    return sorted(said.splitlines())


def _identify(lines: list[str]) -> tuple[str, int] | None:
    macros = dict(re.findall(r"#define (__GNUC__|__clang_major__) (\d+)", "\n".join(lines)))
    if "__clang_major__" in macros:
        return "clang", int(macros["__clang_major__"])
    return ("gcc", int(macros["__GNUC__"])) if macros else None


def _words(command: str) -> list[str]:
    """A path may hold spaces and quotes, and is then one word."""
    with contextlib.suppress(ValueError):
        if not os.path.isfile(command):
            return shlex.split(command)
    return [command]


def _candidates(
    target: Environment, environ: Mapping[str, str], path: str
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], str]]:
    cxx = _words(environ.get("CXX", "")) or ["c++"]
    cc = _words(environ.get("CC") or target.compiler or "") or ["cc"]
    yield tuple(cxx), tuple(cc), Origin.DEFAULT
    patterns = [os.path.join(glob.escape(folder), name) for folder in path.split(os.pathsep) for name in _NAMES]
    patterns += ["/opt/rh/*/root/usr/bin/g++", os.path.join(glob.escape(str(cache_root() / "compilers")), "*/bin/g++")]
    for program in (Path(name) for pattern in patterns for name in sorted(glob.glob(pattern))):
        origin = Origin.CACHE if cache_root() in program.parents else str(program.parent)
        yield (str(program),), (str(program.with_name(program.name.replace("g++", "gcc"))),), origin


def torch_cxx_standard(target: Environment) -> int | None:
    """The oldest C++ that torch's headers accept, as 17. They say so in an #error."""
    header = target.torch.root / "include" / "ATen" / "ATen.h" if target.torch else None
    text = header.read_text("utf-8", "replace") if header and header.is_file() else ""
    match = re.search(r"#error C\+\+(\d\d)", text)
    return int(match[1]) if match else None
