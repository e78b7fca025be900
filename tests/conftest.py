import os
import sys

import pytest

from support.environments import TORCH, Environment

_INHERITED = ("CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "MAX_JOBS", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH")


@pytest.fixture(autouse=True)
def _clean_shell(tmp_path_factory, monkeypatch):
    for name in (*_INHERITED, *(name for name in os.environ if name.startswith("EXTINSTALL_"))):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EXTINSTALL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def env(tmp_path):
    """A venv with no torch, of the Python that runs the tests."""
    return Environment(tmp_path / "env", "pip", "setuptools", "wheel", python=sys.executable)


@pytest.fixture
def torch_env(tmp_path):
    """A venv with a real CUDA build of torch."""
    return Environment(tmp_path / "env", TORCH, "pip")


def pytest_collection_modifyitems(items):
    for item in items:
        if "torch_env" in item.fixturenames:
            item.add_marker(pytest.mark.torch)
