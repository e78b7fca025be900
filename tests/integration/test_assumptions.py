"""Corners of pip, setuptools and conda."""

import os

import pytest

from extinstall._util.storage import cache_dir
from extinstall.toolchain.conda import channel
from support.environments import TARGET_PYTHON, Environment, version_of
from support.projects import PYPROJECT, TWO_FLAGS, project, pure_wheel, write


@pytest.mark.matrix
def test_a_single_flag_reaches_setuptools_59(tmp_path):
    if version_of(TARGET_PYTHON) >= (3, 12):
        pytest.skip("setuptools 59 needs Python 3.11 or older; set EXTINSTALL_TEST_PYTHON")
    env = Environment(tmp_path / "env", "pip", "setuptools==59.6.0", "wheel")
    source = project(tmp_path / "demo", TWO_FLAGS, files={"pyproject.toml": PYPROJECT})

    env.extinstall(source, "--build-option=--cpp_ext").expect(0)

    assert env.value("demo.one", "demo.one.answer") == "42"


@pytest.mark.parametrize("mirror", ["https://example.invalid/b", "https://example.invalid/b/conda-forge"])
def test_a_custom_channel_comes_before_the_alias(tmp_path, monkeypatch, mirror):
    text = f"channel_alias: https://example.invalid/a\ncustom_channels:\n  other: x\n  conda-forge: {mirror}\n"
    monkeypatch.setenv("CONDARC", str(write(tmp_path, {"condarc": text}) / "condarc"))

    assert channel() == "https://example.invalid/b/conda-forge"


def test_dependencies_come_from_where_pip_install_would_look(env, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    pure_wheel(tmp_path / "wheels", "private", "1")
    write(tmp_path, {"pip.conf": f"[global]\nno-index = 1\n[install]\nfind-links = {tmp_path}/wheels\n"})
    source = project(tmp_path / "demo", arguments="install_requires=['private']")

    env.extinstall("fetch", source, env={"PIP_CONFIG_FILE": tmp_path / "pip.conf"}).expect(0)

    assert list(cache_dir("downloads").glob("private-1-*.whl"))
