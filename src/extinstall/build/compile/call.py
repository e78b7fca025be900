"""One compiler command as a build issued it."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Mapping

from extinstall._util.files import text_or_empty

#: Without the flag's name too, since nvcc takes `-std c++14`.
_STANDARD = re.compile(r"^((?:--?std=)?(?:c|gnu)\+\+)\d[\da-z]$")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_ARCH_FLAGS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
#: The flags that name include folders, in the order in which those are searched.
_SEARCH_FLAGS = (("-iquote",), ("-I", "--include-path"), ("-isystem", "--system-include"), ("-idirafter",))
_SEARCH_VARIABLES = {"CPATH": "-I", "C_INCLUDE_PATH": "-isystem", "CPLUS_INCLUDE_PATH": "-isystem"}
#: The flags whose value is a list of flags for the host compiler or the preprocessor.
_PASSING_ON = ("-Xcompiler", "--compiler-options", "-Xpreprocessor", "-Wp,")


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

    def spelled_out(self, environ: Mapping[str, str]) -> Call:
        """The call with the flags that reach the compiler in other ways too. It is for reading, and cannot be run."""
        added = [environ.get(name, "") if self.is_nvcc else "" for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")]
        words = [*self.program[1:], *_split(added[0]), *self.arguments, *_split(added[1])]
        files = replace(self, arguments=tuple(words))._paths("@", "--options-file", "-optf")
        words += [word for file in files for word in _split(text_or_empty(file))]
        passed_on = replace(self, arguments=tuple(words)).values(*_PASSING_ON)
        words += [word for flags in passed_on for word in _split(flags.replace(",", " "))]
        for name, flag in _SEARCH_VARIABLES.items():
            words += [flag + (folder or ".") for folder in environ[name].split(":")] if environ.get(name) else []
        return replace(self, arguments=tuple(words))

    @property
    def include_folders(self) -> list[Path]:
        """The folders in which headers are sought, in order. Those that come with the system are left out."""
        return [*(path for flags in _SEARCH_FLAGS for path in self._paths(*flags)), Path("/usr/local/include")]

    @property
    def first_files(self) -> list[Path]:
        """The source file, and the headers that the command includes ahead of it."""
        return [*filter(None, [self.source]), *self._paths("-include", "--pre-include", "-imacros")]

    def values(self, *flags: str) -> Iterator[str]:
        """The values given to flags such as -I, whether joined to the flag or in the next argument."""
        for word, following in zip(self.arguments, (*self.arguments[1:], "")):
            flag = next((flag for flag in flags if word.startswith(flag)), None)
            if flag:
                yield word[len(flag) :].lstrip("=") or following

    def _paths(self, *flags: str) -> list[Path]:
        names = (name for value in self.values(*flags) for name in (value.split(",") if self.is_nvcc else [value]))
        return [tidy(self.folder / name) for name in names]


def tidy(path: Path) -> Path:
    """The path without `..`. Its links stay, unless a `..` after one leads above the link's target."""
    plain = Path(os.path.normpath(path))
    return plain if plain == path or os.path.realpath(plain) == os.path.realpath(path) else path.resolve()


def _split(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError:  # A quote is not closed.
        return flags.split()
