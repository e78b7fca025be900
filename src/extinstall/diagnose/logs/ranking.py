"""Which hits are causes, and which is the root."""

from __future__ import annotations

from typing import Sequence

from extinstall.diagnose.logs.scan import Hit

#: From this rank on, a signature is a symptom with many causes: it is reported only if nothing else is.
_LAST_RESORT = 60


def ranked(hits: Sequence[Hit], facts: set[str]) -> list[Hit]:
    # A condition may name a cause as well as a fact.
    known = facts | {hit.signature.code for hit in hits if _holds(hit, facts)}
    chosen: list[Hit] = []
    for hit in sorted((hit for hit in hits if _holds(hit, known)), key=_order):
        if chosen and hit.signature.rank >= _LAST_RESORT:
            break
        if not any(set(hit.lines) & set(other.lines) for other in chosen):  # One line has one best reading.
            chosen.append(hit)
    codes = [hit.signature.code for hit in chosen]
    return [hit for place, hit in enumerate(chosen) if hit.signature.code not in codes[:place]]


def _holds(hit: Hit, facts: set[str]) -> bool:
    return facts.issuperset(hit.signature.when) and facts.isdisjoint(hit.signature.unless)


def _order(hit: Hit) -> tuple[int, int]:
    return hit.signature.rank, hit.lines.start
