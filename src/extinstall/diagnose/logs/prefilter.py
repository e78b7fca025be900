"""Find the lines of a block that could match a pattern, far faster than by running its regex."""

from __future__ import annotations

import re
import string
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, takewhile
from typing import Iterator

from extinstall.diagnose.logs.lines import Block
from extinstall.diagnose.logs.signatures import Pattern

_SHORTEST_LITERAL = 3


_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


_QUANTIFIER = re.compile(r"[*+?{]")


_WORD = 4
#: How far beyond its line the rest of a wrapped match is looked for.
_REACH = 400
_SAMPLE = 1 << 14


@dataclass(frozen=True)
class Branch:
    """The literals that a text must contain for one alternative of a pattern to match."""

    #: Squeezed, and longest first.
    literals: list[bytes]
    #: The nested groups. The text must also satisfy one branch of each.
    groups: list[list[Branch]]


class Prefilter:
    """Searches a block for literals. Line ends are squeezed out too, so a literal is found however it was wrapped."""

    def __init__(self, block: Block) -> None:
        self._own = block.own
        self._lined = _squeeze("\n".join(block.lines))
        self._text = self._lined.replace(b"\n", b"")
        self._words = _words(self._text)
        self._counts: dict[bytes, int] = {}

    def candidates(self, pattern: Pattern) -> Iterator[int]:
        for literal in self._rarest(branches_of(pattern)):
            at = self._text.find(literal, self._starts[self._own.start])
            while 0 <= at < self._starts[self._own.stop]:
                line = bisect_right(self._starts, at) - 1
                if _holds(branches_of(pattern), self._text[max(0, at - _REACH) : self._starts[line + 1] + _REACH]):
                    yield line
                at = self._text.find(literal, self._starts[line + 1])

    def _rarest(self, branches: list[Branch]) -> list[bytes]:
        """The rarest literals such that every match contains one of them; empty if nothing here can match."""
        rarest = []
        for branch in branches:
            if not all(map(self._count, branch.literals)):
                continue
            inner = list(takewhile(bool, map(self._rarest, branch.groups)))
            if len(inner) == len(branch.groups):
                choices = [*([literal] for literal in branch.literals), *inner]
                rarest += min(choices, key=lambda choice: sum(map(self._count, choice)))
        return rarest

    def _count(self, literal: bytes) -> int:
        """Estimate how often `literal` occurs in the block. Zero only if it is absent."""
        if literal not in self._counts:
            # One pass over the text made the set of words; a search for each of a thousand literals would be slow.
            possible = any(map(self._words.issuperset, _alignments(literal)))
            at = self._text.find(literal) if possible else -1
            self._counts[literal] = 0 if at < 0 else self._text.count(literal, at, at + _SAMPLE)
        return self._counts[literal]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self._lined.split(b"\n")), initial=0))


@lru_cache(maxsize=None)
def branches_of(pattern: Pattern) -> list[Branch]:
    """One branch for each alternative. Empty if the pattern can match without any literal."""
    return _alternatives(iter(pattern.tokens))


def _holds(branches: list[Branch], text: bytes) -> bool:
    for branch in branches:
        if all(map(text.__contains__, branch.literals)) and all(_holds(group, text) for group in branch.groups):
            return True
    return False


def _words(data: bytes) -> frozenset[int]:
    """The aligned four-byte words of `data`, as integers."""
    return frozenset(memoryview(data)[: len(data) - len(data) % _WORD].cast("I"))


@lru_cache(maxsize=None)
def _alignments(literal: bytes) -> tuple[frozenset[int], ...]:
    """The literal's words at each alignment. A text that contains the literal has all the words of one of them."""
    return tuple(_words(literal[skip:]) for skip in range(_WORD))


def _squeeze(text: str) -> bytes:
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
    runs = _squeeze("".join(item if isinstance(item, str) else "\n" for item in items)).split()
    literals = sorted((run for run in runs if len(run) >= _SHORTEST_LITERAL), key=len, reverse=True)
    return Branch(literals, [item for item in items if item and not isinstance(item, str)]), token == "|"
