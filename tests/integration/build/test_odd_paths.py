"""Folders whose names a shell, ninja or nvcc would read as more than text."""

import shlex
import shutil
import subprocess
import sys

import pytest

from support.command import extinstall
from support.environments import TORCH, Environment, shared
from support.projects import c_module, commit, project, sdist, write

ODD = "a b'c\"d$e `é, [red]#%41"

SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="demo", version="1", ext_modules=[CUDAExtension("one", ["one.cpp", "kernel.cu"])],
      cmdclass={"build_ext": BuildExtension})
"""
KERNEL = "#include <Python.h>\n#include <torch/version.h>\n__global__ void twice(float *x) { *x *= 2; }\n"


@pytest.fixture
def odd(tmp_path, monkeypatch):
    folder = tmp_path / ODD
    (folder / "tmp").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    monkeypatch.setenv("EXTINSTALL_CACHE_DIR", str(folder / "cache"))
    return folder


def odd_torch(odd):
    (odd / "packages").symlink_to(shared(TORCH))
    env = Environment(odd / "env", "pip")
    env.inherit(odd / "packages")
    return env


def test_a_source_an_environment_and_a_cache(odd):
    env = Environment(odd / "env", "pip", "setuptools", "wheel", python=sys.executable)
    source = project(odd / "c++ & more")
    commit(source)

    env.extinstall(f"git+{source.as_uri()}").expect(0)
    next(env.site.glob("demo/one*.so")).unlink()
    fix = env.extinstall("verify", "demo").expect(1).cause["fix"]
    assert fix.startswith("extinstall ")
    subprocess.run(["sh", "-c", f'"$0" -m {fix}', sys.executable], check=True)

    assert env.value("demo.one", "demo.one.answer") == "42"
    for other in (source, sdist(source, odd / "demo-1.0.tar.gz")):
        assert env.extinstall("plan", other).expect(0).plan["source"]["location"] == str(other)


@pytest.fixture
def cuda_source(odd):
    files = {"setup.py": SETUP, "kernel.cu": KERNEL, "one.cpp": "#include <torch/version.h>\n" + c_module("one")}
    return write(odd / "demo", files)


@pytest.mark.torch
def test_torch_ninja_and_nvcc(odd, cuda_source):
    env = odd_torch(odd)
    (odd / "gcc").symlink_to(shutil.which("gcc"))

    run = env.extinstall(cuda_source, "--arch", "9.0", env={"CC": shlex.join([str(odd / "gcc"), "-pipe"])}).expect(0)

    assert (run.checks["device_code"], run.checks["import"]) == ("passed", "passed")


@pytest.mark.torch
@pytest.mark.slow
def test_a_toolkit_for_a_stock_build_and_for_run(odd, cuda_source):
    env = odd_torch(odd)
    env.extinstall("fetch", cuda_source).expect(0)
    shutil.copytree(env.extinstall("plan", cuda_source).expect(0).plan["toolkit"], odd / "cuda", symlinks=True)
    options = ["--cuda-home", odd / "cuda", "--arch", "9.0"]

    assert env.extinstall(cuda_source, "--stock", *options).expect(0).checks["device_code"] == "passed"

    unquoted = "$CUDA_HOME/bin/nvcc -E -x cu /dev/null"  # As torch writes it.
    run = extinstall("run", "--python", env.folder, *options, "--", "sh", "-c", unquoted, as_json=False)
    assert run.code == 0, run.stderr
