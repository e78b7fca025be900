"""One compiler command, as a build issued it."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator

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
