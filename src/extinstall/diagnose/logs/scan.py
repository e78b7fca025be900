"""Scan a log in one pass, keeping at most one hit for each signature."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Mapping

from extinstall._util.mangling import demangle
from extinstall.diagnose.logs.lines import CONTEXT, Block, message_around, unwrapped
from extinstall.diagnose.logs.matching import Match, matches
from extinstall.diagnose.logs.prefilter import Prefilter
from extinstall.diagnose.logs.signatures import Package, Signature, catalogue
from extinstall.reporting import redact

_LONGEST = 400
_MOST_LINES = 4
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SYMBOL = re.compile(r"(?<![A-Za-z0-9])_?(_Z\w+)|(?<=symbol)(_Z\w+)")
#: The two facts that end a build. The errors in a build that then succeeded were only probes of the system.
_FAILED, _SUCCEEDED = "failed", "succeeded"


@dataclass(frozen=True)
class Hit:
    signature: Signature
    #: Line numbers, counted from the start of the log.
    lines: range
    values: Mapping[str, str]
    evidence: tuple[str, ...]
    package: Package | None


def scan(blocks: Iterable[Block]) -> list[Hit]:
    """The first hit of each signature. A hit of a `build` signature is dropped if its build then succeeds."""
    signatures = (*catalogue().signatures, *catalogue().facts)
    kept: dict[Signature, Hit] = {}
    pending: dict[Signature, Hit] = {}
    for block in blocks:
        prefilter = Prefilter(block)
        found = [
            (signature, match)
            for signature in signatures
            if signature not in kept or signature.code in (_FAILED, _SUCCEEDED)
            for match in matches(signature, block, prefilter)
        ]
        for signature, match in sorted(found, key=lambda item: item[1].lines.start):
            if signature not in kept and signature not in pending:
                (pending if signature.build else kept)[signature] = _hit(signature, block, match)
            if signature.code == _FAILED:
                kept.update(pending)
            if signature.code in (_FAILED, _SUCCEEDED):
                pending.clear()
    return [*kept.values(), *pending.values()]


def shown(line: str, focus: str = "") -> str:
    """Make a log line safe to print: without control characters or secrets, and cut to the part around `focus`."""
    line = redact(_CONTROL.sub("", line))  # Before cutting, which could leave half a password unrecognised.
    start = max(0, min(line.find(focus[:40]) - _LONGEST // 3, len(line) - _LONGEST))
    return f"{'...' if start else ''}{line[start : start + _LONGEST]}{'...' if start + _LONGEST < len(line) else ''}"


def _hit(signature: Signature, block: Block, match: Match) -> Hit:
    lines = [*_quote(block, match.lines, match.text), *_demangled(block, match.lines)]
    if match.support:
        lines += _quote(block, match.support.lines, match.support.text)
    where = range(block.offset + match.lines.start, block.offset + match.lines.stop)
    return Hit(signature, where, match.values, tuple(lines), _package(block, match) if signature.message else None)


def _package(block: Block, match: Match) -> Package | None:
    """The project that the nearest line names: in a traceback, that of the innermost frame."""
    last = match.lines[-1]
    before, after = block.lines[max(0, last - CONTEXT) : last + 1], block.lines[last + 1 : last + CONTEXT]
    for line in (*reversed(before), *after):
        for package in catalogue().packages:
            if any(pattern.regex.search(line) for pattern in package.patterns):
                return package
    return None


def _quote(block: Block, lines: range, focus: str) -> list[str]:
    whole = unwrapped(block, lines)
    if whole == lines and len(lines) <= _MOST_LINES:
        return [shown(block.lines[line], focus) for line in lines]
    widest = max(block.widths[line] for line in whole)
    text = "".join(block.lines[line] + " " * (block.widths[line] < widest) for line in whole)
    return [shown(text.rstrip(), focus)]


def _demangled(block: Block, lines: range) -> list[str]:
    """An evidence line with the demangled C++ symbol in `lines`, if any. The symbol may wrap onto the next lines."""
    for stop in (unwrapped(block, lines).stop, *range(lines.stop, message_around(block, lines.start).stop + 1)):
        match = _SYMBOL.search("".join(block.lines[lines.start : stop]))
        if match and match.start() < sum(len(block.lines[line]) for line in lines):
            symbol = match[1] or match[2]
            if (name := demangle(symbol)) != symbol:
                return [shown(f"demangled: {name}")]
    return []
