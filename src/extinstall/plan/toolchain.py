"""The toolkit, the archs and the host compiler, chosen together."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Sequence

from extinstall.environment.model import Torch
from extinstall.model.recipe import Feature
from extinstall.model.request import Request
from extinstall.plan.compiler import choose_compiler
from extinstall.plan.cuda import choose_cuda, cuda_findings, within_reach
from extinstall.plan.features import AUTO
from extinstall.plan.flags import named_archs
from extinstall.plan.libraries import require_headers, require_libraries
from extinstall.plan.model import Cuda, Facts, Toolchain
from extinstall.plan.requirements import require_torch
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.findings import Finding
from extinstall.source.fetch import Source
from extinstall.toolchain.choose import require_cuda_torch


def toolchain_for_build(request: Request, facts: Facts, source: Source, features: Sequence[Feature]) -> Toolchain:
    recipe, project, torch = source.recipe, source.project, facts.target.torch
    if recipe.allow_minor_mismatch:
        request = replace(request, allow_minor_mismatch=True)
    needing = [item for item in features if item.cuda or (item.runs_nvcc and "CUDA_HOME" in project.setup.words)]
    # What flags of its own make setup.py compile is unknown, so a toolkit is offered where one can be had.
    own_switches = request.build_options or any(item.name not in recipe.features for item in features)
    cuda: Cuda | None = None
    warnings: list[Finding] = []
    if needing:
        needed_by = recipe.name if needing[-1].name == AUTO else f"{recipe.name} --{needing[-1].name}"
        version = require_cuda_torch(require_torch(facts.target, recipe.name), needed_by, needing[0].runs_nvcc)
        cuda = choose_cuda(version, request, facts, strict=not recipe.generic and needing[-1].cuda)
        cuda = within_reach(cuda, features, facts)
        require_libraries(features, cuda, facts)
        warnings += _fixed_archs(features, source, cuda)
    elif torch and torch.cuda and project.uses_torch and project.has_cuda_sources and own_switches:
        try:
            cuda = choose_cuda(torch.cuda, request, facts, strict=False)
        except CannotBuild as refusal:
            if request.cuda_home is not None or request.arch is not None:
                raise
            message = f"{refusal.finding.message} The build goes on without CUDA."
            warnings.append(replace(refusal.finding, message=message, severity="warning"))
    require_headers(features, cuda, facts)
    return _with_compiler(cuda, torch if project.uses_torch else None, facts, warnings)


def toolchain_for_torch(request: Request, facts: Facts) -> Toolchain:
    """For builds that are not ours: all that this torch can use."""
    torch = require_torch(facts.target, "An extension")
    cuda = choose_cuda(torch.cuda, request, facts, strict=False) if torch.cuda else None
    return _with_compiler(cuda, torch, facts, [])


def _fixed_archs(features: Sequence[Feature], source: Source, cuda: Cuda) -> Iterator[Finding]:
    modules = ", ".join(name for item in features for name in item.fixed_archs)
    if modules:
        ours = " ".join(map(str, cuda.archs))
        message = f"Its setup.py sets archs of its own for {modules}, which may replace {ours}."
        yield Finding("fixed-archs", message, evidence=named_archs(source), severity="note")


def _with_compiler(cuda: Cuda | None, torch: Torch | None, facts: Facts, warnings: list[Finding]) -> Toolchain:
    compiler, notes = choose_compiler(facts, torch, cuda.toolkit if cuda else None)
    return Toolchain(cuda, compiler, (*warnings, *(cuda_findings(cuda, facts) if cuda else ()), *notes))
