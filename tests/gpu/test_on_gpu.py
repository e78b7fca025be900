"""Kernels that really run. These use the torch of EXTINSTALL_TEST_GPU_PYTHON, and install nothing into it."""

import os
import shutil

import pytest

from support.command import extinstall

PYTHON = os.environ.get("EXTINSTALL_TEST_GPU_PYTHON")
VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
pytestmark = pytest.mark.skipif(not PYTHON, reason="set EXTINSTALL_TEST_GPU_PYTHON to a Python with torch and a GPU")


def sample(command, *options):
    return extinstall(
        command, "sample", "--require-gpu", "--python", PYTHON, *options, env={"CUDA_VISIBLE_DEVICES": VISIBLE}
    )


def test_the_kernel_runs(tmp_path):
    run = sample("build", "-o", tmp_path).expect(0)

    assert run.checks["run"] == "passed"
    assert run.plan["archs"] == sorted({gpu["arch"] for gpu in run.plan["gpus"]})


def test_a_kernel_that_computes_wrongly_is_refused(tmp_path):
    shutil.copytree(sample("plan").expect(0).plan["source"]["location"], tmp_path / "patched")
    kernel = tmp_path / "patched" / "csrc" / "kernel.cu"
    kernel.write_text(kernel.read_text().replace("+ y[index]", "- y[index]"))

    sample("build", "--source", tmp_path / "patched", "-o", tmp_path / "out").expect(5, "wrong-result")

    assert not (tmp_path / "out").exists()
