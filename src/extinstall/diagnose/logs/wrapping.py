"""Where a message begins and ends, when it may have been wrapped."""

from __future__ import annotations

import re

from extinstall.diagnose.logs.lines import Block

_BEFORE, _AFTER = 320, 640  # Characters; enough for a pattern's longest repeat.
_MOST_LINES = 16
_WIDTHS = range(30, 260)
_NEW_MESSAGE = re.compile(
    r"$|File \"|Traceback |During handling|In file included|\[\d+/\d+\] |\$ |>>> |\d+ +\||[-=_~^*]{4}|FAILED: "
    r"|[\w.]{0,80}(?:Error|Exception|Warning)\b ?:|ERROR:|(?i:warning|note):"
    r"|\S{1,300}(?::\d+:|\(\d+\) ?:) "
)


def message_around(block: Block, line: int) -> range:
    """Too much rather than too little: nothing marks a line that was broken between two words."""
    first, size = line, 0
    while first > max(0, line - _MOST_LINES) and size < _BEFORE and _may_continue(block, first):
        first -= 1
        size += len(block.lines[first])
    stop, size = line + 1, 0
    while stop < min(len(block.lines), line + _MOST_LINES) and size < _AFTER and _may_continue(block, stop):
        size += len(block.lines[stop])
        stop += 1
    return range(first, stop)


def unwrapped(block: Block, lines: range) -> range:
    """These lines, and those that a terminal plainly broke off from them."""
    first, stop = lines.start, lines.stop
    while first > max(0, lines.start - _MOST_LINES) and _is_full(block, first - 1):
        first -= 1
    while stop < min(len(block.lines), lines.stop + _MOST_LINES) and _is_full(block, stop - 1):
        stop += 1
    return range(first, stop)


def _may_continue(block: Block, line: int) -> bool:
    return bool(block.lines[line - 1]) and (not _NEW_MESSAGE.match(block.lines[line]) or _is_full(block, line - 1))


def _is_full(block: Block, line: int) -> bool:
    """It reaches a column that other lines reach too, and that none passes."""
    width = block.widths[line]
    if width not in _WIDTHS:
        return False
    nearby = block.widths[max(0, line - _MOST_LINES) : line + _MOST_LINES]
    widest = max(nearby)
    return width >= widest - 1 and nearby.count(widest) + nearby.count(widest - 1) > 1
