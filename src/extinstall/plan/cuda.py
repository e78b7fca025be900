"""The CUDA side of a plan: whether a toolkit is needed, which, and what it lacks."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.errors import CannotBuild
from extinstall.findings import Finding
from extinstall.plan.archs import choose_archs
from extinstall.plan.features import AUTO
from extinstall.plan.model import Cuda, Facts
from extinstall.plan.requirements import require_torch
from extinstall.plan.toolkit import choose_toolkit, require_cuda_torch
from extinstall.probe.target import release
from extinstall.probe.toolkits import Parts, Toolkit
from extinstall.recipe.model import Feature
from extinstall.request import Request
from extinstall.source.acquire import Source

# ATen/cuda/CUDAContext.h includes these, and nearly every extension includes that.
_TORCH_HEADERS = ("cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h")


def plan_cuda(
    request: Request, facts: Facts, source: Source, features: Sequence[Feature]
) -> tuple[Cuda | None, list[Finding]]:
    """The toolkit and archs, if the build gets any, with the warnings and notes on that choice."""
    recipe, project, torch = source.recipe, source.project, facts.target.torch
    needing = [item for item in features if item.cuda or (item.runs_nvcc and "CUDA_HOME" in project.setup.words)]
    # What flags of its own make setup.py compile is unknown, so a toolkit is offered where there is one.
    own_switches = request.build_options or any(item.name not in recipe.features for item in features)
    if needing:
        needed_by = recipe.name if needing[-1].name == AUTO else f"{recipe.name} --{needing[-1].name}"
        version = require_cuda_torch(require_torch(facts.target, recipe.name), needed_by, needing[0].runs_nvcc)
        cuda = _with_toolkit(version, request, facts, strict=not recipe.generic and needing[-1].cuda)
    elif torch and torch.cuda and project.uses_torch and project.has_cuda_sources and own_switches:
        try:
            cuda = _with_toolkit(torch.cuda, request, facts, strict=False)
        except CannotBuild as refusal:
            if request.cuda_home is not None or request.arch is not None:
                raise
            message = f"{refusal.finding.message} The build goes on without CUDA."
            return None, [replace(refusal.finding, message=message, severity="warning")]
    else:
        return None, []
    return cuda, list(_findings(cuda, facts))


def _findings(cuda: Cuda, facts: Facts) -> Iterator[Finding]:
    toolkit, torch = cuda.toolkit, facts.target.torch
    if torch and torch.cuda and release(toolkit.version).release[:2] != release(torch.cuda).release[:2]:
        yield Finding(
            "cuda-mismatch",
            f"Building with nvcc {toolkit.version}, while torch was built with CUDA {torch.cuda}.",
            f"Install the CUDA {torch.cuda} toolkit for an exact match.",
            severity="warning",
        )
    inherited = facts.environ.get("CUDA_HOME")
    if inherited and toolkit.origin != "CUDA_HOME" and Path(os.path.realpath(inherited)) != toolkit.root:
        yield Finding(
            "cuda-home-wrong",
            f"CUDA_HOME is '{inherited}'; this build uses the CUDA {toolkit.version} in {toolkit.root} instead.",
            severity="note",
        )


def _with_toolkit(cuda: str, request: Request, facts: Facts, strict: bool) -> Cuda:
    toolkit = choose_toolkit(cuda, facts.toolkits, request.cuda_home, request.allow_minor_mismatch)
    filling = Parts(
        {name: path for name, path in facts.wheel_parts.headers.items() if name not in toolkit.parts.headers},
        {name: path for name, path in facts.wheel_parts.libraries.items() if name not in toolkit.parts.libraries},
    )
    if strict:
        _require_headers(toolkit, filling)
    archs, why = choose_archs(request.arch, facts.environ.get("TORCH_CUDA_ARCH_LIST"), facts.target.gpus, toolkit)
    return Cuda(toolkit, filling, archs, why)


def _require_headers(toolkit: Toolkit, filling: Parts) -> None:
    present = {*toolkit.parts.headers, *filling.headers, *toolkit.system_headers}
    missing = [name for name in _TORCH_HEADERS if name not in present]
    if missing:
        raise CannotBuild(
            "missing-cuda-header",
            f"Neither the toolkit in {toolkit.root} nor torch's wheels have {', '.join(missing)}.",
            f"Install the development packages of the CUDA {toolkit.version} libraries (cuda-libraries-dev), "
            "or name a whole toolkit with --cuda-home PATH.",
        )
