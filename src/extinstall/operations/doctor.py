"""Can this machine build for this target? Uses no network and changes nothing."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

from extinstall import __version__
from extinstall._util.storage import cache_root
from extinstall.environment.drift import Drift, measure_drift
from extinstall.environment.model import Environment, checking_torch
from extinstall.model.request import Request
from extinstall.plan.compiler import choose_compiler
from extinstall.plan.cuda import choose_cuda, cuda_findings
from extinstall.plan.model import TO_FETCH, Facts
from extinstall.plan.preconditions import require_python_header
from extinstall.plan.requirements import require_torch
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.findings import Finding
from extinstall.toolchain.choose import require_cuda_torch
from extinstall.toolchain.facts import probe_facts


@dataclass(frozen=True)
class Diagnosis:
    #: What the machine has, by label.
    facts: dict[str, list[str]]
    findings: list[Finding]


def diagnose(request: Request, target: Environment, work: Path) -> Diagnosis:
    """The checks are those of a real plan, but one fault does not hide the next."""
    facts, torch = probe_facts(request, target, can_fetch=True), target.torch
    findings: list[Finding] = []
    toolkit = None

    def check(action: Callable[[], object]) -> None:
        try:
            action()
        except CannotBuild as refusal:
            findings.append(refusal.finding)

    def check_cuda() -> None:
        nonlocal toolkit
        if torch and torch.cuda:
            cuda = choose_cuda(torch.cuda, request, facts, strict=True)
            toolkit = cuda.toolkit
            findings.extend(cuda_findings(cuda, facts))
            if toolkit.origin == TO_FETCH:
                message = f"No toolkit here has CUDA {torch.cuda}, so the first build will fetch one."
                findings.append(Finding("nvcc-missing", message, "To fetch it now: extinstall env", severity="note"))
        elif torch and torch.hip:
            require_cuda_torch(torch, "a GPU extension")
        elif torch:
            message = f"torch {torch.version} has no CUDA, so only C++ modules can be built."
            findings.append(Finding("torch-cpu-only", message, "Install a CUDA build of torch.", severity="warning"))

    def check_torch() -> None:
        require_torch(target, "An extension")
        with checking_torch(target, work):
            pass

    check(check_torch)
    check(check_cuda)
    check(lambda: findings.extend(choose_compiler(facts, torch, toolkit)[1]))
    check(lambda: require_python_header(facts))
    drifts: list[Drift] = []
    if torch and torch.cuda and target.gpus and not {"torch-missing", "driver-too-old"} & {x.code for x in findings}:
        check(lambda: drifts.extend(measure_drift(target, work)))
    rows = {label: lines or ["none"] for label, lines in _rows(facts)}
    if drifts:
        rows["TF32"] = [f"{item.operation}: off by {item.on:.1e} with it, {item.off:.1e} without" for item in drifts]
    return Diagnosis(rows, [*findings, *_drift_note(drifts)])


def _drift_note(drifts: Sequence[Drift]) -> Iterator[Finding]:
    active = [f"{item.operation} ({item.on:.0e})" for item in drifts if item.default and item.on > 10 * item.off]
    if active:
        message = f"TF32 rounds float32 {' and '.join(active)} on this GPU, which can fail a strict test."
        fix = "That is no fault of an install. To rule it out, run the test with NVIDIA_TF32_OVERRIDE=0."
        yield Finding("numeric-drift", message, fix, severity="note")


def _rows(facts: Facts) -> Iterator[tuple[str, list[str]]]:
    target, machine, torch = facts.target, facts.machine, facts.target.torch
    memory = f", {machine.memory / (1 << 30):.0f} GB free" if machine.memory else ""
    yield "extinstall", [__version__]
    yield "system", [f"Linux {os.uname().machine}, {' '.join(platform.libc_ver())}, {machine.cores} cores{memory}"]
    yield "python", [f"{target.python_version} at {target.python}"]
    yield "packaging", [f"{target.versions('pip', 'setuptools', 'wheel')}, ninja {machine.ninja or 'absent'}"]
    abi = {True: ", C++11 ABI", False: ", pre-C++11 ABI", None: ""}[torch.cxx11_abi if torch else None]
    yield "torch", [f"{torch.version}, CUDA {torch.cuda or 'none'}{abi}"] if torch else []
    yield "toolkits", [f"CUDA {item.version} in {item.root} (found through {item.origin})" for item in facts.toolkits]
    yield "compilers", [f"{item} as {' '.join(item.cxx)} ({item.origin})" for item in facts.compilers]
    yield "GPUs", ["{} ({}.{})".format(gpu.name, *gpu.capability) for gpu in target.gpus]
    yield "driver", [f"supports CUDA {target.driver}"] if target.driver else []
    yield "cache", [str(cache_root())]
