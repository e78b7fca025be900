"""One pass over a log, which keeps at most one hit for each signature."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Mapping

from extinstall.diagnose.logs import evidence
from extinstall.diagnose.logs.lines import CONTEXT, Block
from extinstall.diagnose.logs.matching import Match, matches
from extinstall.diagnose.logs.prefilter import Index
from extinstall.diagnose.signatures import Package, Signature, catalogue

#: The two facts that end a build. Errors in one that then succeeded were only probes of the system.
_FAILED, _SUCCEEDED = "failed", "succeeded"


@dataclass(frozen=True)
class Hit:
    signature: Signature
    #: Counted from the start of the log.
    lines: range
    values: Mapping[str, str]
    evidence: tuple[str, ...]
    package: Package | None


def scan(blocks: Iterable[Block]) -> list[Hit]:
    signatures = (*catalogue().signatures, *catalogue().facts)
    kept: dict[Signature, Hit] = {}
    pending: dict[Signature, Hit] = {}
    for block in blocks:
        index = Index(block)
        found = [
            (signature, match)
            for signature in signatures
            if signature not in kept or signature.code in (_FAILED, _SUCCEEDED)
            for match in matches(signature, block, index)
        ]
        for signature, match in sorted(found, key=lambda item: item[1].lines.start):
            if signature not in kept and signature not in pending:
                (pending if signature.build else kept)[signature] = _hit(signature, block, match)
            if signature.code == _FAILED:
                kept.update(pending)
            if signature.code in (_FAILED, _SUCCEEDED):
                pending.clear()
    return [*kept.values(), *pending.values()]


def _hit(signature: Signature, block: Block, match: Match) -> Hit:
    lines = [*evidence.quote(block, match.lines, match.text), *evidence.demangled(block, match.lines)]
    if match.support:
        lines += evidence.quote(block, match.support.lines, match.support.text)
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
