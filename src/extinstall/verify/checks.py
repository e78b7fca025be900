"""Run the five checks on one package."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.environment.model import Environment
from extinstall.model.binary import Binary
from extinstall.model.request import CheckOptions
from extinstall.verify.device_code import check_device_code, runs_on
from extinstall.verify.files import check_files, read_binaries, shadow_markers
from extinstall.verify.load import Loaded, load_all
from extinstall.verify.model import Outcome, Report, VerifySpec
from extinstall.verify.run import judge_run
from extinstall.verify.symbols import find_unresolved, other_torch, symbol_findings

#: Packages ship back ends for libraries that few machines have, such as one for each FFmpeg.
_MAY_BE_OPTIONAL = ("missing-system-library", "missing-cuda-library", "no-gpu")


def verify(
    spec: VerifySpec, target: Environment, options: CheckOptions, work: Path, staged: Report | None = None
) -> Report:
    """`staged` is a pass of these very files before they were installed. Its smoke tests are not run again."""
    begun, (binaries, invalid) = time.time_ns(), read_binaries(spec)
    report = Report(spec.recipe.name, spec.distribution.version, {}, binaries, _own_files(spec, binaries), begun)
    if not binaries:
        return replace(report, outcomes={"files": check_files(spec, binaries, invalid)})

    device_code = check_device_code(spec, binaries, () if options.portable else target.gpus, options.archs)
    # A kernel is launched only where it can run.
    first = target.gpus[0].capability if target.gpus and device_code.status != "failed" else None
    gpu_for = {item.module for item in binaries if first and (not item.archs or runs_on(item, first))}
    with ThreadPoolExecutor(1) as pool:  # The files are read while torch is being imported.
        files = pool.submit(check_files, spec, binaries, invalid)
        loaded = load_all(spec, binaries, target, None if staged else gpu_for, options.timeout, work)
    symbols, imports = _judge_loading(spec, binaries, target, loaded)
    outcomes = {"files": files.result(), "symbols": symbols, "device_code": device_code, "import": imports}
    report = replace(report, consulted=report.consulted | loaded.files)
    if any(outcome.status == "failed" for outcome in outcomes.values()):
        return replace(report, outcomes=outcomes)
    if staged:
        lasting = frozenset(path for path in staged.consulted if work not in path.parents)
        outcomes["run"] = staged.outcome("run")
        return replace(report, outcomes=outcomes, consulted=report.consulted | lasting, ran_on_gpu=staged.ran_on_gpu)
    why = "they were built for other GPUs than this one" if target.gpus else "no GPU is visible"
    outcomes["run"] = judge_run(spec, loaded.stages, options.require_gpu, why)
    ran_on_gpu = any("cuda" in stages and stages["cuda"].status == "passed" for stages in loaded.stages.values())
    return replace(report, outcomes=outcomes, ran_on_gpu=ran_on_gpu)


def _judge_loading(
    spec: VerifySpec, binaries: Sequence[Binary], target: Environment, loaded: Loaded
) -> tuple[Outcome, Outcome]:
    """The `symbols` and `import` checks. The loader has the last word on whether, and the ELF files say why."""
    failures = loaded.import_failures
    unresolved = find_unresolved(spec, [item for item in binaries if item.module in failures], target)
    findings = list(symbol_findings(spec, unresolved))
    if not spec.demanded and spec.recipe.generic and len(unresolved) < len(binaries):
        findings = [replace(item, severity="note") if item.code in _MAY_BE_OPTIONAL else item for item in findings]
    changed = other_torch(spec, binaries, target.torch)
    if changed and findings:
        seen = (findings[0].message, *findings[0].evidence)
        changed = replace(changed, evidence=(*changed.evidence, *seen), severity="error")
    could_resolve = target.torch is not None or not any(item.uses_torch for item in binaries)
    symbols = Outcome.of([changed] if changed else findings, ran=could_resolve and not unresolved)

    unexplained = dict.fromkeys(finding for module, finding in failures.items() if module not in unresolved)
    if unresolved and symbols.status == "failed":  # Its packages and other modules fail along with it.
        return symbols, Outcome("failed", tuple(item for item in unexplained if item.code in ("shadowed", "crash")))
    return symbols, Outcome.of(unexplained, ran=not unresolved)


def _own_files(spec: VerifySpec, binaries: Sequence[Binary]) -> frozenset[Path]:
    def paths() -> Iterator[Path]:
        own = spec.distribution
        yield from (own.info, own.info / "RECORD", *spec.libraries.values(), *shadow_markers(spec, binaries))
        yield from (own.root / name for name in own.files if not name.endswith(".pyc"))
        yield from filter(None, [spec.recipe.file, spec.recipe.smoke])

    return frozenset(paths())
