"""`run` is passed only if every requested feature ran."""

from dataclasses import replace

import pytest

from extinstall.cli.output import Output
from extinstall.model.recipe import with_needs
from extinstall.model.recipe_lookup import recipe_named
from extinstall.model.results import PackageResult
from extinstall.reporting import Finding
from extinstall.verify.load import Stage
from extinstall.verify.model import Report, VerifySpec
from extinstall.verify.run import check_run

RAN, NO_GPU, NO_TEST = Stage("passed"), Stage("skipped", "no-gpu"), Stage("skipped", "no-test")


@pytest.mark.parametrize(
    ("features", "kernel", "require_gpu", "status", "codes"),
    [
        (["cuda-ext"], RAN, True, "passed", []),
        (["cuda-ext"], NO_GPU, False, "skipped", ["no-gpu"]),
        (["cuda-ext"], NO_GPU, True, "failed", ["no-gpu"]),
        (["cuda-ext"], Stage("skipped", "torch cannot use the GPU"), True, "failed", ["no-gpu"]),
        (["cuda-ext", "bnp"], RAN, False, "skipped", ["not-run"]),
        (["cuda-ext", "bnp"], RAN, True, "failed", ["not-run"]),
        (["cpp-ext"], NO_TEST, False, "passed", []),
        (["cpp-ext"], NO_TEST, True, "failed", ["not-run"]),
    ],
)
def test_verdicts(features, kernel, require_gpu, status, codes):
    recipe = recipe_named("apex")
    spec = VerifySpec(recipe, None, {}, with_needs(features, recipe.features), {}, "")
    loaded = {
        "apex_C": {"cpu": RAN, "cuda": NO_TEST},
        "amp_C": {"cpu": NO_TEST, "cuda": kernel},
        "fused_layer_norm_cuda": {"cpu": NO_TEST, "cuda": kernel},
        "bnp": {"cpu": NO_TEST, "cuda": NO_TEST},
    }

    outcome = check_run(spec, loaded, require_gpu, "no GPU is visible")

    assert (outcome.status, [finding.code for finding in outcome.findings]) == (status, codes)


@pytest.mark.parametrize("require_gpu", [False, True])
@pytest.mark.parametrize(
    ("cpu", "kernel", "other", "shown"),
    [
        (RAN, NO_GPU, NO_GPU, "passed on the CPU only"),
        (RAN, NO_TEST, NO_TEST, "passed on the CPU only"),
        (RAN, RAN, NO_TEST, "passed in part"),
        (NO_TEST, NO_GPU, NO_GPU, "skipped"),
        (RAN, RAN, RAN, "passed"),
        (RAN, Stage("failed", finding=Finding("wrong-result", "It differs.")), RAN, "failed"),
    ],
)
def test_the_report_says_what_ran(cpu, kernel, other, shown, require_gpu, capsys):
    recipe = recipe_named("apex")
    spec = VerifySpec(recipe, None, {}, with_needs(["cuda-ext"], recipe.features), {}, "")
    loaded = {"apex_C": {"cpu": cpu}, "amp_C": {"cuda": kernel}, "fused_layer_norm_cuda": {"cuda": other}}
    outcome = check_run(spec, loaded, require_gpu, "no GPU is visible")
    result = Report("apex", "0.1", {"run": outcome}).result

    for item in (result, PackageResult.from_cached(result.to_cached())):
        Output(as_json=False).report(item)
        assert capsys.readouterr().out.replace(" (cached)", "").endswith(f"run {shown}\n")
        assert item.to_json()["checks"]["run"] == outcome.status


@pytest.mark.parametrize(("shipped", "words"), [(True, "another revision"), (False, "apex_smoke.py")])
def test_a_wrong_result_is_not_mended_by_the_same_build(shipped, words):
    spec = VerifySpec(replace(recipe_named("apex"), shipped=shipped), None, {}, (), {}, "extinstall repair apex")

    ours = replace(spec, receipt=object())
    assert words in ours.fix_for("wrong-result") and "repair" not in ours.fix_for("wrong-result")
    assert ours.fix_for("torch-mismatch") == spec.fix_for("wrong-result") == spec.rebuild
