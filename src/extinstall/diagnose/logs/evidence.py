"""The lines that are shown for a match."""

from __future__ import annotations

import re

from extinstall._util.mangling import demangle
from extinstall.diagnose.logs.lines import Block
from extinstall.diagnose.logs.wrapping import message_around, unwrapped
from extinstall.reporting.redaction import redact

_LONGEST = 400
_MOST_LINES = 4
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SYMBOL = re.compile(r"(?<![A-Za-z0-9])_?(_Z\w+)|(?<=symbol)(_Z\w+)")


def shown(line: str, focus: str = "") -> str:
    """Safe to print, and cut down to the part around `focus`."""
    line = redact(_CONTROL.sub("", line))  # Before cutting, which could leave half a password unrecognised.
    start = max(0, min(line.find(focus[:40]) - _LONGEST // 3, len(line) - _LONGEST))
    return f"{'...' if start else ''}{line[start : start + _LONGEST]}{'...' if start + _LONGEST < len(line) else ''}"


def quote(block: Block, lines: range, focus: str) -> list[str]:
    whole = unwrapped(block, lines)
    if whole == lines and len(lines) <= _MOST_LINES:
        return [shown(block.lines[line], focus) for line in lines]
    widest = max(block.widths[line] for line in whole)
    text = "".join(block.lines[line] + " " * (block.widths[line] < widest) for line in whole)
    return [shown(text.rstrip(), focus)]


def demangled(block: Block, lines: range) -> list[str]:
    """A symbol may go on in the next lines. The first reading that demangles is taken."""
    for stop in (unwrapped(block, lines).stop, *range(lines.stop, message_around(block, lines.start).stop + 1)):
        match = _SYMBOL.search("".join(block.lines[lines.start : stop]))
        if match and match.start() < sum(len(block.lines[line]) for line in lines):
            symbol = match[1] or match[2]
            if (name := demangle(symbol)) != symbol:
                return [shown(f"demangled: {name}")]
    return []
