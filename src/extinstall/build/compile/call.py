"""One compiler command as a build issued it, and the code that it compiles."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Sequence

_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include\w*[ \t]*(?:[<"]([^>"\n]+)[>"])?""", re.M)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S)


_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_ARCH_FLAGS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")


@dataclass(frozen=True)
class Call:
    #: The compiler itself, which may be several words.
    program: tuple[str, ...]
    arguments: tuple[str, ...]
    folder: Path
    is_nvcc: bool

    @property
    def source(self) -> Path | None:
        """None unless it compiles exactly one file."""
        files = [word for word in self.arguments if word.endswith(_SOURCES) and not word.startswith("-")]
        return self.folder / files[0] if len(files) == 1 else None

    @property
    def names_archs(self) -> bool:
        return any(word.startswith(_ARCH_FLAGS) for word in self.arguments)

    @property
    def is_from_ninja(self) -> bool:
        """As opposed to a test that setup.py makes of the compiler, which may well fail."""
        return (self.folder / "build.ninja").is_file()

    def without_archs(self) -> Call:
        pairs = zip(("", *self.arguments), self.arguments)
        kept = (word for before, word in pairs if before not in _ARCH_FLAGS and not word.startswith(_ARCH_FLAGS))
        return replace(self, arguments=tuple(kept))

    def values(self, *flags: str) -> Iterator[str]:
        """Of flags such as -I, whether joined to their value or not."""
        for word, following in zip(self.arguments, (*self.arguments[1:], "")):
            flag = next((flag for flag in flags if word.startswith(flag)), None)
            if flag:
                yield word[len(flag) :].lstrip("=") or following

    def folders(self, *flags: str) -> list[Path]:
        return [Path(os.path.normpath(self.folder / value)) for value in self.values(*flags)]


@dataclass(frozen=True)
class Unit:
    #: The file and every header of the project that any branch includes, without comments and strings.
    code: str
    #: The headers of torch that those name, as `ATen/ATen.h`.
    torch_headers: frozenset[str]
    #: False if it includes a file whose name a macro gives.
    is_complete: bool


def read_unit(call: Call, torch_include: Path, toolchain: Sequence[Path]) -> Unit:
    """Headers in the `toolchain` folders, such as CUDA's and Python's, know nothing of torch and are not read."""
    assert call.source is not None
    # The build may name a folder through a link.
    skipped, torch_include = {folder.resolve() for folder in toolchain}, torch_include.resolve()
    search = [
        folder for folder in map(Path.resolve, call.folders("-I", "-isystem", "-iquote")) if folder not in skipped
    ]
    files = [call.source, *call.folders("-include", "--pre-include")]
    code, headers, complete = list(call.values("-D")), set(), True
    for file in files:
        if not file.is_file():
            complete = False
            continue
        text = file.read_text(encoding="utf-8", errors="replace").replace("\\\n", "")
        text = _NOT_CODE.sub(lambda match: match[0] if match[0].startswith('"') else " ", text)
        for name in _INCLUDE.findall(text):
            complete &= bool(name)
            found = next(filter(os.path.isfile, (folder / name for folder in (file.parent, *search))), None)
            path = Path(os.path.normpath(found)) if name and found else None
            if path and torch_include in path.parents:
                headers.add(name)
            elif path and path not in files:
                files.append(path)
        code.append(bare(text))
    return Unit("\n".join(code), frozenset(headers), complete)


def bare(text: str) -> str:
    """Without its includes, comments and strings."""
    return _NOT_CODE.sub(" ", _INCLUDE.sub("", text))
