"""`run` is passed only if every requested feature ran."""

import pytest

from extinstall.model.recipe import with_needs
from extinstall.model.recipe_lookup import recipe_named
from extinstall.verify.load import Stage
from extinstall.verify.model import VerifySpec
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
