"""Choose which of upstream's compiler flags and hard-coded archs to replace."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator, Mapping

from extinstall.model.archs import Arch, ArchChoice, Device
from extinstall.model.recipe import ReplacedFlag
from extinstall.plan.speed import SpeedUps
from extinstall.reporting import Finding
from extinstall.source.model import Source
from extinstall.toolchain.model import Facts, Toolchain, Toolkit
from extinstall.toolchain.usable_archs import compiles

_CXX_STANDARD = re.compile(r"(--?std=(?:c|gnu)\+\+)(\d\d)")
#: The default archs may reach back further, but a list that ends before this one serves few of today's machines.
_VOLTA = Arch((7, 0))


@dataclass(frozen=True)
class Replacements:
    #: Upstream's compiler flags, each with its replacement. An empty string drops the flag.
    flags: Mapping[str, str] = field(default_factory=dict)
    #: Upstream hard-codes its archs, and the plan's take their place.
    archs: bool = False
    findings: tuple[Finding, ...] = ()


def choose_replacements(source: Source, facts: Facts, toolchain: Toolchain, speed_ups: SpeedUps) -> Replacements:
    """Upstream's flags and archs to replace. The job pool does that, so without it there are only findings."""
    if toolchain.compiler is None:
        return Replacements()
    changes = {item.old: item for item in _flags_to_replace(source, facts)}
    own, toolkit, ours = _archs_in(source), toolchain.toolkit, toolchain.arch_choice
    replaces_archs = toolkit is not None and speed_ups.pools_nvcc and _should_replace_archs(source, toolkit, ours, own)
    findings = [_flag_finding(item, speed_ups.pooled) for item in changes.values()]
    if toolkit:
        findings += _arch_findings(source, ours, own, replaces_archs)
    flags = {old: item.new for old, item in changes.items() if speed_ups.pooled}
    return Replacements(flags, replaces_archs, tuple(findings))


def hard_coded_archs(source: Source) -> tuple[str, ...]:
    """A line of evidence that names the archs in setup.py. Empty if it names none."""
    own = _archs_in(source)
    return (f"setup.py names {' '.join(map(str, own))}",) if own else ()


def _archs_in(source: Source) -> list[Arch]:
    """The archs that setup.py spells out, whether or not it will use them."""
    found = re.findall(r"arch=(?:compute|sm)_(\d+)(\d)([af]?)\b", " ".join(source.project.setup.words))
    return sorted({Arch((int(major), int(minor)), suffix) for major, minor, suffix in found})


def _should_replace_archs(source: Source, toolkit: Toolkit, ours: ArchChoice, own: list[Arch]) -> bool:
    """Without a recipe, setup.py's `own` archs stay wherever they can work: its code may suit just those GPUs."""
    if not source.recipe.generic:
        return source.recipe.replace_archs
    oldest = max(min(ours.archs), _VOLTA) if ours.is_default else min(ours.archs)
    older = [arch for arch in own if arch.capability < oldest.capability]
    is_reached = all(any(item.runs_on(Device(arch.capability, toolkit.version)) for item in own) for arch in ours.archs)
    return any(not compiles(toolkit, arch) for arch in older) or (bool(own) and own == older and not is_reached)


def _flags_to_replace(source: Source, facts: Facts) -> Iterator[ReplacedFlag]:
    least = facts.target.torch.cxx_standard if facts.target.torch and source.project.uses_torch else None
    for match in filter(None, map(_CXX_STANDARD.fullmatch, sorted(source.project.setup.words))):
        if least and (int(match[2]) < least or match[2] == "98"):
            yield ReplacedFlag(old=match[0], new=f"{match[1]}{least}", why=f"this torch's headers need C++{least}")
    yield from filter(facts.target.meets, source.recipe.replace_flags)


def _flag_finding(flag: ReplacedFlag, is_replaced: bool) -> Finding:
    if is_replaced:
        what = f"is replaced by {flag.new}" if flag.new else "is left out"
        return Finding("flag-replaced", f"Any {flag.old} of upstream's {what}: {flag.why}.", severity="note")
    message = f"With --stock, any {flag.old} of upstream's is kept, although {flag.why}."
    return Finding("flag-replaced", message, "If the build fails, leave --stock out.", severity="warning")


def _arch_findings(source: Source, ours: ArchChoice, own: list[Arch], is_replaced: bool) -> Iterator[Finding]:
    if is_replaced:
        message = f"Any archs that its setup.py sets are replaced by {ours}."
        yield Finding("flag-replaced", message, evidence=hard_coded_archs(source), severity="note")
    elif source.recipe.replace_archs or (own and source.recipe.generic):
        message = f"Its setup.py sets archs of its own, which may replace {ours}."
        yield Finding("fixed-archs", message, evidence=hard_coded_archs(source), severity="note")
