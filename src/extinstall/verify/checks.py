"""Run every check on one package. docs/development.md says how to add one."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from extinstall.environment.model import Environment
from extinstall.model.binary import Binary
from extinstall.model.request import CheckOptions
from extinstall.verify.device_code import check_device_code, runs_on
from extinstall.verify.files import check_files, read_binaries, shadow_markers
from extinstall.verify.imports import check_import
from extinstall.verify.load import load_all
from extinstall.verify.model import Report, VerifySpec
from extinstall.verify.run import check_run, ran_on_gpu
from extinstall.verify.symbols import check_symbols, find_unresolved


def verify(
    spec: VerifySpec, target: Environment, options: CheckOptions, work: Path, earlier: Report | None = None
) -> Report:
    """Check a package. `earlier` is the report of the same files before they were installed; its `run` is reused."""
    begun = time.time_ns()
    binaries, invalid = read_binaries(spec)
    report = Report(spec.recipe.name, spec.distribution.version, {}, binaries, _own_files(spec, binaries), begun)
    if not binaries:
        return replace(report, outcomes={"files": check_files(spec, binaries, invalid)})

    device_code = check_device_code(spec, binaries, () if options.portable else target.gpus, options.archs)
    # Smoke tests use the first GPU, and only for the modules whose device code can run on it.
    gpu = target.gpus[0].capability if target.gpus and device_code.status != "failed" else None
    gpu_for = {item.module for item in binaries if gpu and (not item.archs or runs_on(item, gpu))}
    with ThreadPoolExecutor(1) as pool:  # The files are read while torch is being imported.
        files = pool.submit(check_files, spec, binaries, invalid)
        loaded = load_all(spec, binaries, target, None if earlier else gpu_for, options.timeout, work)
    # The real import decides whether a module loads. The ELF files are read only to say why it did not.
    failures = loaded.import_failures
    unresolved = find_unresolved(
        spec, {item: failures[item.module] for item in binaries if item.module in failures}, target
    )
    symbols = check_symbols(spec, binaries, target.torch, unresolved)
    imports = check_import(failures, unresolved, symbols)
    outcomes = {"files": files.result(), "symbols": symbols, "device_code": device_code, "import": imports}
    report = replace(report, consulted=report.consulted | loaded.files)
    if any(outcome.status == "failed" for outcome in outcomes.values()):
        return replace(report, outcomes=outcomes)
    if earlier:
        lasting = frozenset(path for path in earlier.consulted if work not in path.parents)
        outcomes["run"] = earlier.outcome("run")
        return replace(report, outcomes=outcomes, consulted=report.consulted | lasting, ran_on_gpu=earlier.ran_on_gpu)
    why = "they were built for other GPUs than this one" if target.gpus else "no GPU is visible"
    outcomes["run"] = check_run(spec, loaded.stages, options.require_gpu, why)
    return replace(report, outcomes=outcomes, ran_on_gpu=ran_on_gpu(loaded.stages))


def _own_files(spec: VerifySpec, binaries: Sequence[Binary]) -> frozenset[Path]:
    """The files of the package and of its recipe on which the verdict rests."""
    own = spec.distribution
    paths = {own.info, own.info / "RECORD", *spec.libraries.values(), *shadow_markers(spec, binaries)}
    paths.update(own.root / name for name in own.files if not name.endswith(".pyc"))
    paths.update(filter(None, [spec.recipe.file, spec.recipe.smoke]))
    return frozenset(paths)
