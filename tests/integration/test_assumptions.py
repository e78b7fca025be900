"""Corners of pip, setuptools and git, each against the real program."""

import pytest

from support.environments import TARGET_PYTHON, Environment, version_of
from support.projects import PYPROJECT, TWO_FLAGS, project


@pytest.mark.matrix
def test_a_single_flag_reaches_setuptools_59(tmp_path):
    if version_of(TARGET_PYTHON) >= (3, 12):
        pytest.skip("setuptools 59 needs Python 3.11 or older; set EXTINSTALL_TEST_PYTHON")
    env = Environment(tmp_path / "env", "pip", "setuptools==59.6.0", "wheel")
    source = project(tmp_path / "demo", TWO_FLAGS, files={"pyproject.toml": PYPROJECT})

    env.extinstall(source, "--build-option=--cpp_ext").expect(0)

    assert env.value("demo.one", "demo.one.answer") == "42"
