"""Tell by a file's name what part it has in a build."""

from __future__ import annotations

import os
import re

_BUILD_FILE = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|meson\.build|(GNUm|M|m)akefile|.*build.*\.(py|sh)|.*\.(cmake|mk)"
)
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".f", ".f90", ".rs", ".s", ".S")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".pxd")
_COMPILED = re.compile(r".*\.(o|a|so(\.\d+)*|ptx|cubin|fatbin)")


def is_build_file(name: str) -> bool:
    """Whether the file says how something is built."""
    return _BUILD_FILE.fullmatch(name) is not None


def is_source(name: str) -> bool:
    """Whether a compiler takes the file, or includes it."""
    return name.endswith(_SOURCES + _HEADERS)


def is_compiled(name: str) -> bool:
    """Whether the file is an object, a library or device code."""
    return _COMPILED.fullmatch(name) is not None


def is_intermediate(name: str) -> bool:
    """Whether the file serves a build alone, so that nothing reads it once the package runs."""
    return name.endswith((".o", ".a", ".d", ".log", ".ninja")) or is_source(name) or is_build_file(name)


def is_code(name: str) -> bool:
    """Whether the file marks its folder as one that a build may work in. A loose script does not."""
    return name == "__init__.py" or is_source(name) or is_build_file(name) or is_compiled(name)


def stem(path: str) -> str:
    """A file's name without any of its suffixes."""
    return os.path.basename(path).partition(".")[0]
