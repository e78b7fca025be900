"""One compiler command as a build issued it, and the code that it compiles."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Mapping, Sequence

_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include\w*[ \t]*(?:[<"]([^>"\n]+)[>"])?""", re.M)
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S)
#: Without the flag's name too, since nvcc takes `-std c++14`.
_STANDARD = re.compile(r"^((?:--?std=)?(?:c|gnu)\+\+)\d[\da-z]$")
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
        """The source file, or None unless the command compiles exactly one."""
        files = [word for word in self.arguments if word.endswith(_SOURCES) and not word.startswith("-")]
        return self.folder / files[0] if len(files) == 1 else None

    @property
    def names_archs(self) -> bool:
        return any(word.startswith(_ARCH_FLAGS) for word in self.arguments)

    @property
    def is_from_ninja(self) -> bool:
        """Whether the build's own ninja issued the command. If not, it may be a test of the compiler, meant to fail."""
        return (self.folder / "build.ninja").is_file() and "CMakeFiles" not in self.folder.parts

    def without_archs(self) -> Call:
        pairs = zip(("", *self.arguments), self.arguments)
        kept = (word for before, word in pairs if before not in _ARCH_FLAGS and not word.startswith(_ARCH_FLAGS))
        return replace(self, arguments=tuple(kept))

    def with_standard(self, year: int) -> Call:
        """The command with another C++ standard, such as 20. GNU extensions stay on or off."""
        if any(map(_STANDARD.fullmatch, self.arguments)):
            return replace(self, arguments=tuple(_STANDARD.sub(rf"\g<1>{year}", word) for word in self.arguments))
        return replace(self, arguments=(f"-std={'c' if self.is_nvcc else 'gnu'}++{year}", *self.arguments))

    def with_includes(self, folders: Mapping[str, str]) -> Call:
        """The command with other values for -I and -isystem, where `folders` has one."""

        def changed(before: str, word: str) -> str:
            flag = next((flag for flag in ("-I", "-isystem=", "-isystem") if word.startswith(flag)), "")
            is_folder = flag or before in ("-I", "-isystem")
            return flag + folders.get(word[len(flag) :], word[len(flag) :]) if is_folder else word

        return replace(self, arguments=tuple(map(changed, ("", *self.arguments), self.arguments)))

    def values(self, *flags: str) -> Iterator[str]:
        """The values given to flags such as -I, whether joined to the flag or in the next argument."""
        for word, following in zip(self.arguments, (*self.arguments[1:], "")):
            flag = next((flag for flag in flags if word.startswith(flag)), None)
            if flag:
                yield word[len(flag) :].lstrip("=") or following

    def paths(self, *flags: str) -> list[Path]:
        return [Path(os.path.normpath(self.folder / value)) for value in self.values(*flags)]


@dataclass(frozen=True)
class Unit:
    """A translation unit, as far as it can be read without running the preprocessor."""

    #: The source file and each project header that any #if branch includes, without comments and strings.
    code: str
    #: The torch headers that those files include, such as `ATen/ATen.h`.
    torch_headers: frozenset[str]
    #: False if a macro gives the name of an included file, or if the source or an -include file is missing.
    is_complete: bool


def read_unit(call: Call, torch_include: Path, toolchain: Sequence[Path]) -> Unit:
    """Read a call's source and its headers. Those in `toolchain`, such as CUDA's, do not use torch and are skipped."""
    assert call.source is not None
    # The build may name a folder through a link.
    skipped, torch_include = {folder.resolve() for folder in toolchain}, torch_include.resolve()
    named = map(Path.resolve, call.paths("-I", "-isystem", "-iquote"))
    search = [folder for folder in named if folder not in skipped]
    files = [call.source, *call.paths("-include", "--pre-include")]
    code, headers, complete = list(call.values("-D")), set(), True
    for file in files:  # The list grows as headers are found.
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
        code.append(code_only(text))
    return Unit("\n".join(code), frozenset(headers), complete)


def code_only(text: str) -> str:
    """C++ text without its #include lines, comments and strings."""
    return _NOT_CODE.sub(" ", _INCLUDE.sub("", text))
