"""Give up the oldest of the default archs when a source does not compile for them. Nobody asked for those by name."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Callable

from extinstall.pipeline.context import Context
from extinstall.pipeline.overlay import StagedPackage
from extinstall.pipeline.planning import with_fresh_source
from extinstall.pipeline.summary import report_plan
from extinstall.plan.model import Plan
from extinstall.plan.planner import make_plan
from extinstall.reporting import Finding, StepFailed

#: Where the default starts on each retry. 6.0 brought half arithmetic and atomicAdd on a double, and 7.0 tensor cores.
_FLOORS = ((6, 0), (7, 0))
#: An error in device code. nvcc does not say for which arch it was compiling.
_NVCC_ERROR = re.compile(r"\(\d+\): (catastrophic )?error|\bptxas\b")


def retrying_with_newer_archs(build: Callable[[Plan], StagedPackage], plan: Plan, context: Context) -> StagedPackage:
    """Call `build`, and again without the oldest archs if nvcc fails. A warning names those that were given up."""
    try:
        return build(plan)
    except StepFailed as failure:
        error = failure.finding
        may_retry = plan.toolchain.arch_choice.is_default and _is_of_device_code(error)
        newer = _with_higher_floor(plan) if may_retry else None
        if newer is None:
            raise
    dropped = " ".join(str(arch) for arch in plan.archs if arch not in newer.archs)
    context.reporter.step(f"Starting again, without the archs {dropped}")
    newer = with_fresh_source(newer, context)
    report_plan(newer, context)
    package = retrying_with_newer_archs(build, newer, context)
    message = f"{plan.name} did not compile with the archs {dropped}, so it will not run on those GPUs."
    fix = "To skip the failed attempt next time, name your GPUs with --arch."
    context.reporter.finding(Finding("arch-dropped", message, fix, error.evidence, "warning"))
    return package


def _is_of_device_code(error: Finding) -> bool:
    """Whether nvcc rejected the device code. A ptxas that ran out of memory or space must not cost any GPU its code."""
    if error.code in ("compiler-killed", "disk-full"):
        return False
    return error.code == "unsupported-arch" or any(map(_NVCC_ERROR.search, error.evidence))


def _with_higher_floor(plan: Plan) -> Plan | None:
    """The plan without its oldest archs; None if it has none that are old, or the installed copy has those too."""
    for floor in (item for item in _FLOORS if item > plan.request.oldest_default_arch):
        request = replace(plan.request, oldest_default_arch=floor)
        newer = make_plan(request, plan.options, plan.source, plan.facts, plan.installed)
        if newer.archs != plan.archs:
            return newer
    return None
