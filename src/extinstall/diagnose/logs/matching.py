"""Find where a signature matches in a block of lines."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Iterator, Mapping, Sequence

from extinstall.diagnose.logs.lines import CONTEXT, Block, message_around, unwrapped
from extinstall.diagnose.logs.prefilter import Prefilter
from extinstall.diagnose.logs.signatures import Pattern, Signature

_NEAR_AFTER = 6
#: The most matches of one pattern to examine. More only repeat a message, and reading their surroundings is slow.
_MOST_IN_A_BLOCK = 50
_WARNING = re.compile(r"warn(?:ing)?(?: ?#?[A-Z]?[\d-]{1,8}D?)? {0,3}[:\]]|\b(?:note|remark):|^warning\b|: W ", re.I)
# Compilers, pytest and notebooks list the code around a fault, with the messages that it did not raise.
# gcc lists an #error only if it was reached.
_SOURCE = re.compile(r"(?:\d+ +)?(?:raise \w|(?:warnings\.warn|print)\()|\d+ +(?:\|(?! *# *error)|f?[\"'])|\"#")


@dataclass(frozen=True)
class Match:
    lines: range
    text: str
    #: The text of each named group that matched.
    values: Mapping[str, str]
    #: What `near` matched.
    support: Match | None = None


def matches(signature: Signature, block: Block, prefilter: Prefilter) -> Iterator[Match]:
    for pattern in signature.patterns:
        found = (_match_at(signature, pattern, block, line) for line in prefilter.candidates(pattern))
        for match in islice(filter(None, found), _MOST_IN_A_BLOCK):
            if confirmed := _in_context(signature, block, match):
                yield confirmed


def _match_at(signature: Signature, pattern: Pattern, block: Block, line: int) -> Match | None:
    readings = [range(line, line + 1), message_around(block, line)]
    # On the line alone, a number or a wrapped name may have lost its end. A whole name would gain the next line.
    if pattern.regex.groupindex and (signature.miss or unwrapped(block, readings[0]) != readings[0]):
        readings.reverse()
    for lines in dict.fromkeys(readings):
        for match, column in _search(pattern, block, lines):
            if line in match.lines and not _is_harmless(block, match.lines.start, column, signature.in_warnings):
                return match
    return None


def _search(pattern: Pattern, block: Block, lines: range) -> Iterator[tuple[Match, int]]:
    """Search `lines`, joined into one string. Yields each match, with the column at which it starts."""
    parts = block.lines[lines.start : lines.stop]
    for found in pattern.regex.finditer("".join(parts)):
        starts = list(accumulate(map(len, parts), initial=0))
        first, last = (bisect_right(starts, at) - 1 for at in (found.start(), found.end() - 1))
        values = {name: value for name, value in found.groupdict().items() if value}
        yield Match(lines[first : last + 1], found[0], values), found.start() - starts[first]


def _is_harmless(block: Block, line: int, column: int, in_warnings: bool) -> bool:
    """Whether a match is only in quoted source code, or in a warning that its signature does not count."""
    was_raised = block.lines[line].startswith("raise ") and (line == 0 or block.lines[line - 1].startswith('File "'))
    if _SOURCE.match(block.lines[line]) and not was_raised:  # A log can be cut to a traceback's last frame.
        return True
    if in_warnings:
        return False
    first = unwrapped(block, range(line, line + 1)).start
    return bool(_WARNING.search("".join([*block.lines[first:line], block.lines[line][:column]])))


def _in_context(signature: Signature, block: Block, match: Match) -> Match | None:
    """Apply the signature's `miss`, `not_near` and `near` conditions to a match. None if one of them fails."""
    if signature.miss:
        size = _size_of_miss(match.values)
        if size is None or not signature.miss[0] <= size <= signature.miss[1]:
            return None
    if _nearby(signature.not_near, block, match):
        return None
    if not signature.near:
        return match
    support = _nearby(signature.near, block, match)
    return Match(match.lines, match.text, {**support.values, **match.values}, support) if support else None


def _nearby(patterns: Sequence[Pattern], block: Block, match: Match) -> Match | None:
    lines = range(max(0, match.lines.start - CONTEXT), min(len(block.lines), match.lines.stop + _NEAR_AFTER))
    return next((found for pattern in patterns for found, _ in _search(pattern, block, lines)), None)


def _size_of_miss(values: Mapping[str, str]) -> float | None:
    """The lesser of the absolute and the relative difference, since rounding can make either one large."""
    try:
        numbers = {name: float(values[name]) for name in ("abs", "rel", "got", "want") if name in values}
    except ValueError:
        return None
    if "got" in numbers and "want" in numbers:
        numbers["abs"] = abs(numbers["got"] - numbers["want"])
        numbers["rel"] = numbers["abs"] / abs(numbers["want"]) if numbers["want"] else math.inf
    sizes = [abs(numbers[name]) for name in ("abs", "rel") if name in numbers]
    return min((math.inf if math.isnan(size) else size for size in sizes), default=None)
