"""The dialect of regex in which signatures are written, and the literals that a match must hold."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass
from functools import cached_property
from typing import Iterator

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])+\]|\((?:\?(?:P<\w+>|<?[=!]|-?i?:))?|(?:[*+?]|\{[\d,]+\})\??|.", re.S)
_QUANTIFIER = re.compile(r"[*+?{]")
_REWRITES = {
    " ": r"\s{0,12}",  # A wrapped line loses the space at which it was broken.
    "'": r"(?:\\?['\"`]|[^\x00-\x7f]{1,3})",  # gcc's curly quotes too, in whatever code page they were read.
    "*": "{0,300}",  # With every repeat bounded, no pattern takes more than linear time.
    "+": "{1,300}",
    "*?": "{0,300}?",
    "+?": "{1,300}?",
}
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_SHORTEST_LITERAL = 3


@dataclass(frozen=True)
class Branch:
    """The literals that a text must contain for one alternative of a pattern to match."""

    #: Squeezed, and longest first.
    literals: list[bytes]
    #: The nested groups. The text must also satisfy one branch of each.
    groups: list[list[Branch]]


class Pattern:
    def __init__(self, source: str) -> None:
        self.source = source
        self._tokens: list[str] = _TOKEN.findall(source)

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile("".join(_REWRITES.get(token, token) for token in self._tokens), re.I)

    @cached_property
    def branches(self) -> list[Branch]:
        """One branch for each alternative. Empty if the pattern can match without any literal."""
        return _alternatives(iter(self._tokens))


def squeeze(text: str) -> bytes:
    """Lower-case ASCII without spaces, quotes and backslashes: only what the dialect does not let vary."""
    return text.encode("ascii", "ignore").translate(_LOWER, b" \t'\"`\\")


def _alternatives(tokens: Iterator[str]) -> list[Branch]:
    """Parse tokens to the end of the current group. Empty if an alternative needs no literal."""
    branches, more = [], True
    while more:
        branch, more = _sequence(tokens)
        branches.append(branch)
    return branches if all(branch.literals or branch.groups for branch in branches) else []


def _sequence(tokens: Iterator[str]) -> tuple[Branch, bool]:
    """Parse one alternative. Returns its branch, and whether another alternative follows."""
    items: list[str | list[Branch]] = []
    token = ""
    for token in tokens:
        if token in "|)":
            break
        if token[0] == "(":
            inner = _alternatives(tokens)
            items.append([] if token[-1] in "=!" else inner)
        elif _QUANTIFIER.match(token):
            items[-1] = []
        elif len(token) == 1:
            items.append([] if token in ".^$" else token)
        else:
            items.append(token[1] if token[0] == "\\" and not token[1].isalnum() else [])
    runs = squeeze("".join(item if isinstance(item, str) else "\n" for item in items)).split()
    literals = sorted((run for run in runs if len(run) >= _SHORTEST_LITERAL), key=len, reverse=True)
    return Branch(literals, [item for item in items if item and not isinstance(item, str)]), token == "|"
