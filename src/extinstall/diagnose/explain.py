"""Find the causes of failure that a log shows, root cause first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import BinaryIO, Collection, Mapping, Sequence

from extinstall.diagnose.advice import reader_of
from extinstall.diagnose.logs.lines import CHUNK, blocks, read_text
from extinstall.diagnose.logs.scan import Hit, Scan, scan, shown
from extinstall.diagnose.logs.signatures import catalogue
from extinstall.diagnose.projects import project_named
from extinstall.diagnose.subject import checkout_of, find_subject, project_near
from extinstall.reporting import Finding

#: From this rank on, a signature is a symptom with many causes: it is reported only if nothing else is.
_LAST_RESORT = 60
_MOST_EVIDENCE = 6


@dataclass(frozen=True)
class Explanation:
    #: The known causes, root first.
    findings: list[Finding]
    #: The lines of the first error that is not an echo of another. Empty if the log has no error.
    first_error: list[str]
    last_lines: list[str]


def explain(log: BinaryIO | str, known: Collection[str] = ()) -> list[Finding]:
    """The causes in a saved log or in a text, root first."""
    return read_log(log, known).findings


def read_log(log: BinaryIO | str, known: Collection[str] = ()) -> Explanation:
    """The causes in a saved log or in a text, and what to show if there is none.

    `known` are facts that the log need not show, for the signatures' conditions: "own" if extinstall itself ran the
    build or the import, so that using extinstall is no fix; and "verifying" if it is an exception from `verify`.
    """
    found = _scan(log)
    findings = [_finding(hit, found, known) for hit in _causes(found, known)]
    return Explanation(findings, list(map(shown, found.errors.lines)), list(map(shown, found.errors.tail)))


def cause_of(error: str) -> str | None:
    """The cause code for a module's exception in `verify`, written as a traceback ends with it; None if unknown."""
    codes = (hit.signature.code for hit in _causes(_scan(error), ("own", "verifying")))
    return next((code for code in codes if code in catalogue().verify_fixes), None)


def _scan(log: BinaryIO | str) -> Scan:
    pieces = (log[at : at + CHUNK] for at in range(0, len(log), CHUNK)) if isinstance(log, str) else read_text(log)
    return scan(blocks(pieces))


def _facts(found: Scan) -> Mapping[str, Hit]:
    return {hit.signature.code: hit for hit in found.hits if not hit.signature.message}


def _causes(found: Scan, known: Collection[str]) -> list[Hit]:
    return _ranked([hit for hit in found.hits if hit.signature.message], {*_facts(found), *known})


def _finding(hit: Hit, found: Scan, known: Collection[str]) -> Finding:
    signature, facts = hit.signature, _facts(found)
    is_building = signature.build or "failed" in facts or ("building" in facts and "succeeded" not in facts)
    reader = reader_of(hit, find_subject(hit, found.mentions, is_building), facts, known)
    lines = [*hit.evidence, *(line for fact in signature.when if fact in facts for line in facts[fact].evidence)]
    evidence = tuple(dict.fromkeys(filter(None, lines)))[:_MOST_EVIDENCE]
    return Finding(signature.code, reader.message(signature.message), reader.fix(signature.fix_for(known)), evidence)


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
    if "extension" in (*hit.signature.when, *hit.signature.unless):
        named = hit.values.get("package") or hit.values.get("module")
        if project_named(named) if named else project_near(hit):
            facts = facts | {"extension"}
    if "checkout" in hit.signature.when and checkout_of(hit.values.get("package", ""), hit.nearby):
        facts = facts | {"checkout"}
    return facts.issuperset(hit.signature.when) and facts.isdisjoint(hit.signature.unless)
