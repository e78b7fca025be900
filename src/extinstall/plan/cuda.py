"""The CUDA side of a plan: the toolkit, what it lacks, and the archs."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.environment.model import release
from extinstall.model.archs import NAMED, Arch, carried_over, choose_archs, merged, parse_archs, recorded_archs
from extinstall.model.recipe import Feature
from extinstall.model.request import Request
from extinstall.plan.model import TO_FETCH, Cuda, Facts
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.findings import Finding
from extinstall.toolchain.choose import choose_toolkit
from extinstall.toolchain.toolkits import Parts, Toolkit

# ATen/cuda/CUDAContext.h includes these, and nearly every extension includes that.
_TORCH_HEADERS = ("cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h")


def choose_cuda(version: str, request: Request, facts: Facts, strict: bool) -> Cuda:
    """With `strict`, refuse if a header that torch's own include is nowhere."""
    toolkit = choose_toolkit(version, facts, request)
    filling = Parts(
        {name: path for name, path in facts.wheel_parts.headers.items() if name not in toolkit.parts.headers},
        {name: path for name, path in facts.wheel_parts.libraries.items() if name not in toolkit.parts.libraries},
    )
    if strict and toolkit.origin != TO_FETCH:
        _require_headers(toolkit, filling)
    archs, why = choose_archs(request.arch, facts.environ.get("TORCH_CUDA_ARCH_LIST"), facts.target.gpus, toolkit)
    kept = carried_over(recorded_archs(request.earlier_archs), toolkit)
    if kept and (facts.target.gpus or why.startswith(NAMED)):
        archs, why = merged([*archs, *kept]), f"{why}, and those that it had"
    elif kept:
        archs, why = kept, "those that it had"
    return Cuda(toolkit, filling, archs, why)


def within_reach(cuda: Cuda, features: Sequence[Feature], facts: Facts) -> Cuda:
    """Without the archs that are too old for a feature. Images name long lists, so only a GPU here must be met."""
    for feature in (item for item in features if item.min_arch):
        least = parse_archs(str(feature.min_arch), "min-arch")[0]
        kept = tuple(arch for arch in cuda.archs if arch.capability >= least.capability)
        old = [Arch(gpu.capability) for gpu in facts.target.gpus if gpu.capability < least.capability]
        if not kept or (old and not cuda.archs_named):
            raise CannotBuild(
                "unsupported-arch",
                f"--{feature.name} needs a GPU of arch {least} or newer, "
                f"and not {' '.join(map(str, old if kept else cuda.archs))} ({cuda.archs_why}).",
                "Leave the feature out, or build for newer GPUs with --arch.",
            )
        if kept != cuda.archs:
            cuda = replace(cuda, archs=kept, archs_why=f"{cuda.archs_why}; --{feature.name} needs {least} or newer")
    return cuda


def cuda_findings(cuda: Cuda, facts: Facts) -> Iterator[Finding]:
    toolkit, torch = cuda.toolkit, facts.target.torch
    if torch and torch.cuda and release(toolkit.version).release[:2] != release(torch.cuda).release[:2]:
        yield Finding(
            "cuda-mismatch",
            f"Building with nvcc {toolkit.version}, while torch was built with CUDA {torch.cuda}.",
            f"Install the CUDA {torch.cuda} toolkit for an exact match.",
            severity="warning",
        )
    driver = facts.target.driver
    if driver and release(driver).major < release(toolkit.version).major:
        yield Finding(
            "driver-too-old",
            f"The driver supports CUDA {driver}, so torch cannot run CUDA {toolkit.version} code on this machine.",
            f"Update the NVIDIA driver, or install a torch built for CUDA {release(driver).major}.",
            severity="warning",
        )
    inherited = facts.environ.get("CUDA_HOME")
    if inherited and toolkit.origin != "CUDA_HOME" and Path(os.path.realpath(inherited)) != toolkit.root:
        yield Finding(
            "cuda-home-wrong",
            f"CUDA_HOME is '{inherited}'; this build uses the CUDA {toolkit.version} in {toolkit.root} instead.",
            severity="note",
        )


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
