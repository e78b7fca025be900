"""Find the causes of failure that a log shows, root cause first."""

from __future__ import annotations

import shlex
from typing import BinaryIO, Collection, Mapping, Sequence

from extinstall.diagnose.logs.lines import CHUNK, blocks, read_text
from extinstall.diagnose.logs.scan import Hit, scan, shown
from extinstall.diagnose.logs.signatures import catalogue
from extinstall.reporting import Finding

#: From this rank on, a signature is a symptom with many causes: it is reported only if nothing else is.
_LAST_RESORT = 60
_MOST_EVIDENCE = 6


def explain(log: BinaryIO | str, known: Collection[str] = ()) -> list[Finding]:
    """The causes in a saved log or in a text, root first.

    `known` are facts that the log need not show, for the signatures' conditions: "own" if extinstall itself ran the
    build or the import, so that using extinstall is no fix; and "verifying" if it is an exception from `verify`.
    """
    pieces = (log[at : at + CHUNK] for at in range(0, len(log), CHUNK)) if isinstance(log, str) else read_text(log)
    hits = scan(blocks(pieces))
    facts = {hit.signature.code: hit.evidence for hit in hits if not hit.signature.message}
    causes = _ranked([hit for hit in hits if hit.signature.message], {*facts, *known})
    return [_finding(hit, facts, "own" in known) for hit in causes]


def cause_of(error: str) -> str | None:
    """The cause code for a module's exception in `verify`, written as a traceback ends with it; None if unknown."""
    codes = (item.code for item in explain(error, known=("own", "verifying")))
    return next((code for code in codes if code in catalogue().verify_fixes), None)


def _finding(hit: Hit, facts: Mapping[str, tuple[str, ...]], own: bool) -> Finding:
    signature = hit.signature
    package = hit.package or next(item for item in catalogue().packages if item.name in facts or not item.name)
    values = {name: shown(value) for name, value in hit.values.items()}
    if "module" in values:
        top = values["module"].partition(".")[0]
        values["distribution"] = catalogue().distributions.get(top, top)
    fix = (own and signature.own_fix) or signature.fix
    quoted = {name: shlex.quote(value) for name, value in values.items()}
    names = {"name": package.name, "target": package.target, "revision": package.revision}
    lines = [*hit.evidence, *(line for fact in signature.when for line in facts.get(fact, ()))]
    return Finding(
        signature.code,
        signature.message.format_map(values),
        fix.format(**quoted, **names).strip(),
        tuple(dict.fromkeys(filter(None, lines)))[:_MOST_EVIDENCE],
    )


def _ranked(hits: Sequence[Hit], facts: set[str]) -> list[Hit]:
    """The hits to report, best rank first: those whose conditions hold, at most one for each line and cause."""
    # A condition may name a cause as well as a fact.
    known = facts | {hit.signature.code for hit in hits if _conditions_hold(hit, facts)}
    possible = [hit for hit in hits if _conditions_hold(hit, known)]
    chosen: list[Hit] = []
    for hit in sorted(possible, key=lambda hit: (hit.signature.rank, hit.lines.start)):
        if chosen and hit.signature.rank >= _LAST_RESORT:
            break
        if not any(set(hit.lines) & set(other.lines) for other in chosen):  # One line has one best reading.
            chosen.append(hit)
    codes = [hit.signature.code for hit in chosen]
    return [hit for place, hit in enumerate(chosen) if hit.signature.code not in codes[:place]]


def _conditions_hold(hit: Hit, facts: set[str]) -> bool:
    return facts.issuperset(hit.signature.when) and facts.isdisjoint(hit.signature.unless)
