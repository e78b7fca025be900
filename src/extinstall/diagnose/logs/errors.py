"""Collect the lines of a log that report errors, whether or not a signature knows them."""

from __future__ import annotations

import re
from collections import deque

from extinstall.diagnose.logs.lines import Block

_COMPILER = re.compile(
    r"(?!.{0,400}\bwarning\b)"
    r"(\S.{0,400}?[:)] ?(fatal |catastrophic )?error( #[\w-]+| [A-Z]{1,3}\d{4})?:"  # gcc, clang, MSVC and nvcc
    r"|\w+ (fatal|error) +:"  # nvcc and ptxas themselves
    r"|.*\bld: (cannot|error)|.*undefined reference to)"
)
_CONFIGURE = re.compile(r"CMake Error\b|\S*meson\.build:\d+:\d+: ERROR:")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b(:|$)")
_LAST_RESORT = re.compile(r"(error|ERROR):(?! (subprocess-exited|metadata-generation|failed-wheel|Command errored))")
_PIP_TAKES_OVER = "error: subprocess-exited-with-error"
#: (pattern, lines to quote), best first. pip, setuptools and ninja only repeat the compiler's or setup.py's error.
_KINDS = ((_COMPILER, 3), (_CONFIGURE, 1), (_EXCEPTION, 1), (_LAST_RESORT, 1))
#: Each of those patterns needs one of these words, which are far faster to look for.
_WORDS = ("rror", "ERROR", "Exception", "fatal", "ld: ", "undefined reference")


def error_lines(block: Block) -> list[int]:
    """The indexes of the block's own lines that may report an error."""
    lines = block.lines
    return sorted({index for word in _WORDS for index in block.own if word in lines[index]})


class FirstError:
    """Reads a log's blocks in order, and keeps the first error of each kind."""

    def __init__(self) -> None:
        self._first: dict[re.Pattern[str], list[str]] = {}
        #: The last lines before pip's own account of the failure, for a log that has no error.
        self.tail: deque[str] = deque(maxlen=8)
        self._is_past_the_build = False

    def read(self, block: Block, errors: list[int]) -> None:
        if not self._is_past_the_build:
            end = next((index for index in errors if block.lines[index] == _PIP_TAKES_OVER), block.own.stop)
            self.tail.extend(filter(_is_output, block.lines[block.own.start : end][-100:]))
            self._is_past_the_build = end < block.own.stop
        for index in () if _COMPILER in self._first else errors:
            line = block.lines[index]
            for pattern, context in _KINDS:
                if pattern not in self._first and _is_output(line) and pattern.match(line):
                    # The longer messages of torch and CMake start on the next line.
                    following = list(filter(None, block.lines[index : index + 8]))
                    self._first[pattern] = following[: 3 if line.endswith(":") else context]

    @property
    def lines(self) -> list[str]:
        """The first error of the best kind. Empty if the log has none."""
        return next((self._first[pattern] for pattern, _ in _KINDS if pattern in self._first), [])


def _is_output(line: str) -> bool:
    return bool(line) and not line.startswith("$ ")
