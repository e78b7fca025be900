"""Recognise what earlier builds and other tools left in a folder."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shutil
from pathlib import Path
from typing import Collection, Mapping

from extinstall._util.elf import Elf
from extinstall._util.files import text_or_empty
from extinstall.source.file_kinds import is_build_file, is_source, stem

_LEFTOVERS = {
    *("__pycache__", ".eggs", ".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
    *("CMakeFiles", "_skbuild", ".ninja_log", ".ninja_deps", ".extinstall-sync.lock", ".extinstall-add.lock"),
}
#: What CMake and meson write when they configure a folder, by the entry that shows that they did.
_CONFIGURATION = {
    "CMakeCache.txt": ("CMakeFiles", "Makefile", "build.ninja", "cmake_install.cmake", "compile_commands.json"),
    "meson-private": ("meson-info", "meson-logs", "build.ninja", "compile_commands.json"),
}
_SETUPTOOLS_OUTPUT = re.compile(r"(lib|temp|bdist)\..+|scripts-\d.*")
_DISTRIBUTIONS = (".whl", ".tar.gz", ".zip", ".egg", ".gitignore")
#: nvcc compiles kernel.cu under such a name as tmpxft_0000a1b2_00000000-6_kernel.cudafe1.cpp.
_NVCC_PREFIX = re.compile(r"^tmpxft_\w+-\d+_")


def build_state(relative: Path, names: Collection[str]) -> set[str]:
    """Those entries of a folder that would misdirect a new build, even if they were committed to git.

    A configuration holds the original folder's absolute path, and setuptools packs all that it finds in build/lib.*.
    """
    state = {name for marker, rest in _CONFIGURATION.items() if marker in names for name in (marker, *rest)}
    return state.union(filter(_SETUPTOOLS_OUTPUT.fullmatch, names)) if relative == Path("build") else state


def is_configured(folder: Path) -> bool:
    """Whether CMake or meson uses the folder to build in."""
    return any(os.path.exists(folder / marker) for marker in _CONFIGURATION)


def is_leftover(path: Path, relative: Path) -> bool:
    """Whether an entry is a tool's cache, or the output of packaging."""
    if path.name in _LEFTOVERS:
        return True
    if not os.path.isdir(path):
        return False
    if relative == Path("dist") and os.access(path, os.R_OK):
        return all(name.endswith(_DISTRIBUTIONS) for name in os.listdir(path))
    return path.suffix == ".egg-info" or (relative == Path("build/lib") and _holds_python(path))


def is_environment(path: Path) -> bool:
    return os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")


def remove_build_output(tree: Path) -> None:
    """Delete setuptools' output under build/ in a private tree."""
    build = tree / "build"
    if build.is_symlink():  # What is behind it is not ours to delete or write to.
        entries = list(Path(os.path.realpath(build)).glob("*"))
        build.unlink()
        build.mkdir()
        for entry in entries:
            (build / entry.name).symlink_to(entry)
    for path in build.glob("*"):
        if _SETUPTOOLS_OUTPUT.fullmatch(path.name) or (path.name == "lib" and _holds_python(path)):
            path.unlink() if path.is_symlink() else shutil.rmtree(path, ignore_errors=True)


def _is_extension(path: Path) -> bool:
    """Whether a file is a compiled module, or a library of torch operators."""
    if path.suffix != ".so" or path.stat().st_size == 0:
        return False
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"PyInit_") >= 0 or data.find(b"libc10.so") >= 0


def built_in_place(folder: Path, files: Mapping[Path, Path], tracked: Collection[str]) -> list[Path]:
    """The untracked modules that the project in `folder` shows signs of building. Any other is vendored.

    `files` maps each file's path in the folder to where it can be read.
    """
    modules = [name for name, file in files.items() if str(name) not in tracked and _is_extension(file)]
    if not modules:
        return []
    sources = {stem(name.name) for name in files if is_source(name.name)}
    text = "\n".join(text_or_empty(file) for name, file in files.items() if is_build_file(name.name))
    words = {word.lstrip(".") for word in re.findall(r"[\w.*]+", re.sub(r"#.*", "", text))}
    outputs = list(folder.glob("build/lib.*")) if os.access(folder / "build", os.R_OK) else []
    return [
        module
        for module in modules
        if any(".".join((*tail.parent.parts, stem(tail.name))) in words for tail in _tails(module))
        or any(os.path.exists(output / tail) for output in outputs for tail in _tails(module))
        or _is_compiled_from(files[module], sources)
    ]


def _holds_python(folder: Path) -> bool:
    """Whether build/lib is setuptools' own. CMake and make often put libraries in a folder of that name."""
    return any(name.endswith(".py") for _, _, names in os.walk(folder) for name in names)


def _tails(path: Path) -> list[Path]:
    """For src/demo/one.so, that path, demo/one.so and one.so."""
    return [Path(*path.parts[start:]) for start in range(len(path.parts))]


def _is_compiled_from(module: Path, sources: Collection[str]) -> bool:
    """Whether at least half of a module's files are among these stems. A stripped one is judged by its own name."""
    names = []
    with contextlib.suppress(ValueError):
        names = [name for name in Elf(module).source_files() if is_source(name) and name != "crtstuff.c"]
    stems = {stem(_NVCC_PREFIX.sub("", name)) for name in names} or {stem(module.name).lstrip("_")}
    return 2 * len(stems.intersection(sources)) >= len(stems)
