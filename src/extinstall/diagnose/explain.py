"""The causes that a log shows, root first."""

from __future__ import annotations

import shlex
from typing import BinaryIO, Iterable, Mapping

from extinstall.diagnose.logs.decoding import CHUNK, decode
from extinstall.diagnose.logs.evidence import shown
from extinstall.diagnose.logs.lines import blocks
from extinstall.diagnose.logs.ranking import ranked
from extinstall.diagnose.logs.scan import Hit, scan
from extinstall.diagnose.signatures import catalogue
from extinstall.reporting.findings import Finding

_MOST_EVIDENCE = 6


def explain(stream: BinaryIO, own: bool = False) -> list[Finding]:
    """`own` says that extinstall ran this build or import itself, so that using extinstall is no fix."""
    return _explain(decode(stream), own)


def explain_text(text: str, own: bool = False) -> list[Finding]:
    return _explain((text[at : at + CHUNK] for at in range(0, len(text), CHUNK)), own)


def _explain(pieces: Iterable[str], own: bool) -> list[Finding]:
    hits = scan(blocks(pieces))
    facts = {hit.signature.code: hit.evidence for hit in hits if not hit.signature.message}
    if own:
        facts["own"] = ()
    return [_finding(hit, facts, own) for hit in ranked([hit for hit in hits if hit.signature.message], set(facts))]


def _finding(hit: Hit, facts: Mapping[str, tuple[str, ...]], own: bool) -> Finding:
    signature, known = hit.signature, catalogue()
    package = hit.package or next(item for item in known.packages if item.name in facts or not item.name)
    values = {name: shown(value) for name, value in hit.values.items()}
    if "module" in values:
        top = values["module"].partition(".")[0]
        values["distribution"] = known.distributions.get(top, top)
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
