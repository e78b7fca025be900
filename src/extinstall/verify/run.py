"""Check 5, `run`: the smoke tests give the right answers. A feature counts as run only if all its tests ran."""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

from extinstall.reporting import Finding, Severity
from extinstall.verify.load import Stage
from extinstall.verify.model import Outcome, VerifySpec


def check_run(
    spec: VerifySpec, loaded: Mapping[str, Mapping[str, Stage]], require_gpu: bool, why_no_gpu: str
) -> Outcome:
    """Judge the smoke tests that `load_all` ran. `loaded` has each module's stages, as in `Loaded.stages`."""
    tests = [stage for stages in loaded.values() for name, stage in stages.items() if name in ("cpu", "cuda")]
    failures = [stage.finding for stage in tests if stage.finding]
    if failures:
        return Outcome.of(failures)

    name = spec.recipe.name
    held_back = [stage.reason for stage in tests if stage.status == "skipped" and stage.reason != "no-test"]
    untested, untested_cuda, untested_cpu = [], False, False
    for feature in (item for item in spec.features if item.modules or not item.imports):
        stages = [loaded.get(module, {}).get("cuda" if feature.cuda else "cpu") for module in feature.modules]
        if not stages or any(stage is None or stage.reason == "no-test" for stage in stages):
            untested.append(f"--{feature.name}")
            untested_cuda |= feature.cuda
            untested_cpu |= not feature.cuda

    findings = []
    if held_back:
        reason = why_no_gpu if held_back[0] == "no-gpu" else held_back[0].splitlines()[0]
        severity: Severity = "error" if require_gpu else "note" if held_back[0] == "no-gpu" else "warning"
        fix = f"Finish the proof on a working GPU with `extinstall verify {name} --require-gpu`."
        findings.append(Finding("no-gpu", f"The CUDA kernels of {name} were not run: {reason}.", fix, (), severity))
    unmet = require_gpu and not held_back and (untested_cuda or not ran_on_gpu(loaded))
    if spec.unused_recipe:
        message = f"{name} was built without the recipe {spec.unused_recipe}, so none of that recipe's checks ran."
        fix = "Install it again from its source."
        findings.append(Finding("not-run", message, fix, severity="error" if unmet else "warning"))
    elif (untested and (spec.demanded or not spec.recipe.generic)) or unmet:
        what = "it" if spec.recipe.generic else ", ".join(untested) or "a GPU, as it has no CUDA feature"
        message = f"{name} loads, but there is no smoke test for {what}."
        fix = "Leave --require-gpu out, and run the package's own tests." if unmet else ""
        findings.append(Finding("not-run", message, fix, severity="error" if unmet else "note"))
    outcome = Outcome.of(findings, ran=bool(tests) and not held_back and not untested)
    if outcome.status == "passed":
        return outcome
    # No test failed. The status says whether all that was asked for ran, and the summary says what did.
    if not any(stage.status == "passed" for stage in tests):
        return replace(outcome, summary="skipped")
    is_partial = untested_cpu or ran_on_gpu(loaded)
    return replace(outcome, summary="passed in part" if is_partial else "passed on the CPU only")


def ran_on_gpu(loaded: Mapping[str, Mapping[str, Stage]]) -> bool:
    return any("cuda" in stages and stages["cuda"].status == "passed" for stages in loaded.values())
