"""The compiler flags of upstream's that give way to others."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator, Mapping

from extinstall.model.archs import Arch, compiles
from extinstall.plan.model import Cuda, Facts
from extinstall.reporting.findings import Finding
from extinstall.source.fetch import Source

_STANDARD = re.compile(r"(--?std=(?:c|gnu)\+\+)(\d\d)")


@dataclass(frozen=True)
class Replacements:
    flags: Mapping[str, str] = field(default_factory=dict)
    archs: bool = False
    findings: tuple[Finding, ...] = ()


def choose_replacements(source: Source, facts: Facts, cuda: Cuda | None, pooled: bool, with_nvcc: bool) -> Replacements:
    """They are made in the job pool, so the build must be `pooled`, and for the archs `with_nvcc`."""
    if source.wheel is not None:
        return Replacements()
    due = {old: (new, why) for old, new, why in _due_flags(source, facts)}
    own = _archs_in(source)
    replaces_archs = cuda is not None and with_nvcc and _wants_other_archs(source, cuda, own)
    findings = [_flag_finding(old, new, why, pooled) for old, (new, why) in due.items()]
    if cuda:
        findings += _arch_findings(source, cuda, own, replaces_archs)
    return Replacements({old: new for old, (new, _) in due.items() if pooled}, replaces_archs, tuple(findings))


def named_archs(source: Source) -> tuple[str, ...]:
    """As evidence for a finding."""
    own = _archs_in(source)
    return (f"setup.py names {' '.join(map(str, own))}",) if own else ()


def _archs_in(source: Source) -> list[Arch]:
    """Those that its setup.py spells out, whether or not it will use them."""
    found = re.findall(r"arch=(?:compute|sm)_(\d+)(\d)([af]?)\b", " ".join(source.project.setup.words))
    return sorted({Arch((int(major), int(minor)), suffix) for major, minor, suffix in found})


def _wants_other_archs(source: Source, cuda: Cuda, own: list[Arch]) -> bool:
    """Without a recipe, its own list stands wherever it can work: the code may be written for just those GPUs."""
    if not source.recipe.generic:
        return source.recipe.replace_archs
    older = [arch for arch in own if arch.capability < min(cuda.archs).capability]
    is_reached = all(any(item.runs_on(arch.capability) for item in own) for arch in cuda.archs)
    return any(not compiles(cuda.toolkit, arch) for arch in older) or (bool(own) and own == older and not is_reached)


def _due_flags(source: Source, facts: Facts) -> Iterator[tuple[str, str, str]]:
    least = facts.torch_cxx_standard if source.project.uses_torch else None
    for match in filter(None, map(_STANDARD.fullmatch, sorted(source.project.setup.words))):
        if least and (int(match[2]) < least or match[2] == "98"):
            yield match[0], f"{match[1]}{least}", f"this torch's headers need C++{least}"
    for item in source.recipe.replace_flags:
        if item.hold_for(facts.target):
            yield item.old, item.new, item.why


def _flag_finding(old: str, new: str, why: str, is_done: bool) -> Finding:
    if is_done:
        what = f"is replaced by {new}" if new else "is left out"
        return Finding("flag-replaced", f"Any {old} of upstream's {what}: {why}.", severity="note")
    message = f"With --stock, any {old} of upstream's is kept, although {why}."
    return Finding("flag-replaced", message, "If the build fails, leave --stock out.", severity="warning")


def _arch_findings(source: Source, cuda: Cuda, own: list[Arch], is_replaced: bool) -> Iterator[Finding]:
    ours = " ".join(map(str, cuda.archs))
    if is_replaced:
        message = f"The archs that its setup.py sets are replaced by {ours}."
        yield Finding("flag-replaced", message, evidence=named_archs(source), severity="note")
    elif source.recipe.replace_archs or (own and source.recipe.generic):
        message = f"Its setup.py sets archs of its own, which may replace {ours}."
        yield Finding("fixed-archs", message, evidence=named_archs(source), severity="note")
