"""`doctor`: what this machine has, and whether it can build for the target. It uses no network and changes nothing."""

from __future__ import annotations

import contextlib
import json
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.__about__ import __version__
from extinstall._util import process
from extinstall._util.storage import cache_root, scratch
from extinstall.environment.model import READ_ONLY, Environment
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.torch_import import checking_torch
from extinstall.model.request import RunOptions
from extinstall.pipeline.context import Context, read_environment
from extinstall.reporting import CannotBuild, Finding, Reporter
from extinstall.toolchain.choose_archs import choose_archs
from extinstall.toolchain.choose_toolkit import candidate_toolkits, require_torch_headers
from extinstall.toolchain.choose_tools import choose_tools
from extinstall.toolchain.facts import probe_facts
from extinstall.toolchain.headers import require_python_header
from extinstall.toolchain.model import Facts, Toolchain, Toolkit
from extinstall.toolchain.prove import prove, until_one_passes


@dataclass(frozen=True)
class Diagnosis:
    #: What the machine has, by label.
    facts: dict[str, list[str]]
    findings: list[Finding]


@dataclass(frozen=True)
class Drift:
    """How much TF32 rounds one kind of operation on this GPU."""

    operation: str
    #: The relative error with TF32 allowed, and without.
    on: float
    off: float
    #: Whether torch allows TF32 for it by default.
    default: bool


def diagnose(options: RunOptions, reporter: Reporter) -> Diagnosis:
    with scratch() as work:
        return _diagnose(read_environment(options, work, reporter))


def _diagnose(context: Context) -> Diagnosis:
    """Run the checks of a real plan, but so that one fault does not hide the next."""
    target, torch, facts = context.target, context.target.torch, probe_facts(context.target, context.options)
    findings: list[Finding] = []
    toolkits: list[Toolkit] = []
    drifts = []

    @contextlib.contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except CannotBuild as refusal:
            findings.append(refusal.finding)

    with going_on():
        target.require_torch("An extension")
        with checking_torch(target, context.work):
            pass
    with going_on():
        if torch and torch.cuda:
            toolkits = candidate_toolkits(torch.cuda, facts, context.options)
        elif torch and torch.hip:
            target.require_cuda("a GPU extension")
        elif torch:
            message = f"torch {torch.version} has no CUDA, so only C++ modules can be built."
            findings.append(Finding("torch-cpu-only", message, "Install a CUDA build of torch.", severity="warning"))
    with going_on():
        toolchain = _proven_tools(toolkits, facts, context.work)
        findings += [*toolchain.findings, *_download_notes(toolchain)]
        if toolchain.toolkit:
            require_torch_headers(toolchain.toolkit, facts)
    with going_on():
        if toolkits:
            choose_archs(toolkits[0], context.options, facts)
    with going_on():
        require_python_header(facts)
    if target.torch_cuda and target.gpus and not {"torch-missing", "driver-too-old"} & {x.code for x in findings}:
        with going_on():
            drifts = _measure_drift(target, context.work)
    rows = {label: lines or ["none"] for label, lines in _rows(facts)}
    if drifts:
        rows["TF32"] = [f"{item.operation}: off by {item.on:.1e} with it, {item.off:.1e} without" for item in drifts]
    return Diagnosis(rows, [*findings, *_drift_note(drifts)])


def _proven_tools(toolkits: Sequence[Toolkit], facts: Facts, work: Path) -> Toolchain:
    """The tools that a build would use. Each pair is tried afresh, and no verdict is cached."""

    def choose(known: Facts) -> Toolchain:
        return choose_tools(toolkits, facts.target.torch, known, compiles_cuda=True)

    return choose(until_one_passes(facts, choose, lambda toolchain: prove(toolchain, facts, work)))


def _download_notes(toolchain: Toolchain) -> Iterator[Finding]:
    """A note on each missing tool but the compiler, which has one already."""
    codes = {
        "nvcc-missing": toolchain.toolkit,
        "missing-cuda-header": toolchain.library_headers,
        "missing-python-header": toolchain.python_headers,
    }
    for code, tool in codes.items():
        if tool in toolchain.missing:
            message = f"This machine lacks {tool}, which the first build will fetch."
            yield Finding(code, message, "To fetch that now: extinstall env", severity="note")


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


def _measure_drift(target: Environment, work: Path) -> list[Drift]:
    answer = work / "drift.json"
    result = process.run([target.python, SCRIPTS / "drift.py", answer], env=READ_ONLY, cwd=work, timeout=120)
    if not result.ok:
        fix = "Check `nvidia-smi`, and that this torch supports this GPU."
        raise CannotBuild("no-gpu", "A GPU is visible, but torch cannot compute on it.", fix, result.tail(2))
    return [Drift(name, **values) for name, values in json.loads(answer.read_text(encoding="utf-8")).items()]
