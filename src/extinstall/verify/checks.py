"""Run the checks in order, cheapest first."""

from __future__ import annotations

from pathlib import Path

from extinstall.probe.target import Target
from extinstall.request import CheckOptions
from extinstall.verify.device_code import check_device_code, runs_on
from extinstall.verify.files import check_files
from extinstall.verify.load import load_all
from extinstall.verify.model import Outcome, Report, Subject
from extinstall.verify.run import judge_run


def verify(subject: Subject, target: Target, options: CheckOptions, work: Path) -> Report:
    outcomes: dict[str, Outcome] = {}
    outcomes["files"], binaries = check_files(subject)
    if binaries:
        gpus = () if options.portable else target.gpus
        outcomes["device_code"] = check_device_code(subject, binaries, gpus)

        # A kernel is launched only where it can run.
        first = target.gpus[0].capability if target.gpus else None
        usable = first is not None and outcomes["device_code"].status != "failed"
        gpu_for = {item.module for item in binaries if first and usable and (not item.archs or runs_on(item, first))}
        loaded = load_all(subject, binaries, target, gpu_for, options.timeout, work)
        faults = (stages[name].finding for stages in loaded.values() for name in ("torch", "import") if name in stages)
        outcomes["import"] = Outcome.of(dict.fromkeys(filter(None, faults)))
        if all(outcome.status != "failed" for outcome in outcomes.values()):
            why = "they were built for other GPUs than this one" if target.gpus else "no GPU is visible"
            outcomes["run"] = judge_run(subject, loaded, options.require_gpu, why)
    return Report(subject.recipe.name, subject.distribution.version, outcomes, binaries)
