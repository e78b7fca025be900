"""Read the porting rules as signatures, so that `explain` knows every API change that a build can port."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterator, Sequence

from extinstall.diagnose.complaints import Complaints
from extinstall.diagnose.logs.lines import Block, unwrapped
from extinstall.diagnose.logs.matching import Match
from extinstall.diagnose.logs.signatures import Signature, catalogue
from extinstall.model.ports import RULES, Rule

_MOST_IN_A_BLOCK = 50
_FILE = re.compile(r"(\S.*?)(?::\d+:|\(\d+[,)])")
_COMPLAINT = re.compile(r"\berror(?: [#A-Z]{0,3}[\d-]{1,8}D?)? ?:")


def port_matches(block: Block, errors: Sequence[int]) -> Iterator[tuple[Signature, Match]]:
    """The porting rules that the compiler errors on the lines `errors` call for."""
    indexes = [index for index in errors if _COMPLAINT.search(block.lines[index])][:_MOST_IN_A_BLOCK]
    if not indexes:
        return
    spans = [unwrapped(block, range(index, index + 1)) for index in indexes]
    places = {"".join(block.lines[span.start : span.stop]).strip(): span for span in spans}
    complaints = Complaints.read("\n".join(places))
    for rule, signature in _signatures():
        if line := complaints.sign_of(rule):
            file = _FILE.match(line)
            yield signature, Match(places.get(line, spans[0]), line, {"file": file[1]} if file else {})


@lru_cache(maxsize=None)
def _signatures() -> list[tuple[Rule, Signature]]:
    parts = ((rule, part) for rule in RULES.values() for part in rule.parts())
    return [(part, _signature(part, is_include=bool(rule.includes))) for rule, part in parts]


def _signature(rule: Rule, is_include: bool) -> Signature:
    """A rule's signature. A build of extinstall's own has no use for it: build/failure.py knows the versions there."""
    why, edit = _literal(rule.why), _edit(rule)
    message = f"The source was written for an older torch, CUDA or compiler: {why}."
    fix = {"jit": (edit,), "extinstall": (f"{edit} Or have it ported as it is built: extinstall {{target}}",)}
    # What cannot be ported comes first. A lacking #include is last, as other errors can cause its signs.
    rank = 29 if rule.instead else 34 if is_include else 30
    hipified = f"{edit} If hipify generated that file, edit the CUDA file that it came from."
    fixes = {"rocm": (hipified,), **({} if rule.instead else fix), "any": (edit,)}
    return Signature("source-version-mismatch", (), message, fixes, rank=rank, build=True, unless=("own",))


def _edit(rule: Rule) -> str:
    """The change to the source that does by hand what the rule does."""
    if rule.name in catalogue().edits:
        return catalogue().edits[rule.name]
    if rule.instead:
        return f"Change {{file}}. {_literal(rule.instead)}"
    if rule.nvcc_flags:
        return f"Add {' '.join(rule.nvcc_flags)} to nvcc's flags in setup.py."
    if rule.prelude and "\n" not in rule.prelude:
        return f"Add `{_literal(rule.prelude)}` at the top of {{file}}."
    return "Change {file} to do without it, or use the older version that the project names."


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
