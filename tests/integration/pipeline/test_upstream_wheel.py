"""A wheel that upstream publishes for the target stands in for the build, if it passes the same checks."""

import os
import shutil
import subprocess
import sys

import pytest

from support import fakes
from support.projects import c_module, project, pure_wheel, sdist, write

PYTHON = "cp{}{}".format(*sys.version_info)
NAME = f"demo-1.0+cu13torch2.9cxx11abiTRUE-{PYTHON}-{PYTHON}-linux_{os.uname().machine}.whl"
RECIPE = """
format = 1
[source]
index = "demo"
wheel = "URL/v{version}/demo-{version}+cu{cuda_major}torch{torch_major}.{torch_minor}cxx11abi{cxx11_abi}-\
{python}-{python}-linux_{machine}.whl"
[features.core]
modules = ["demo.one"]
default = true
"""
BUILT, PUBLISHED = "42", "7"


@pytest.fixture
def target(env, server, tmp_path, monkeypatch):
    """demo's sdist is on the index."""
    with_torch(env, "2.9.0+cu137")
    sdist(project(tmp_path / "demo"), server.root / "simple" / "demo" / "demo-1.0.tar.gz")
    write(tmp_path, {"config/extinstall/recipes/demo.toml": RECIPE.replace("URL", server.url)})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return env


def with_torch(env, version):
    fakes.vendor_torch(env.site, version, "13.7")
    write(env.site, {"torch/lib/libc10.so": "14SourceLocationENSt7__cxx11"})


def publish(folder, env, tmp_path, **module):
    """As upstream's are: only the file's name has the local version."""
    include = env.value("sysconfig", "sysconfig.get_path('include')")
    command = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", tmp_path / "one.so"]
    subprocess.run(command, input=c_module("one", PUBLISHED, **module), text=True, check=True)
    files = {"demo/__init__.py": "", "demo/one.so": (tmp_path / "one.so").read_bytes()}
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(pure_wheel(tmp_path, "demo", "1.0", files=files), folder / NAME)


def answer(env):
    return env.value("demo.one", "demo.one.answer")


def test_it_is_used_until_a_build_is_asked_for(target, server, tmp_path):
    publish(server.root / "v1.0", target, tmp_path)
    target.extinstall("fetch", "demo").expect(0)

    run = target.extinstall("demo", "--offline").expect(0)

    assert answer(target) == PUBLISHED and run.checks["import"] == "passed" and "Building" not in run.stderr
    assert NAME in next(target.site.glob("demo-*.dist-info/extinstall*")).read_text()
    target.extinstall("demo", "--no-binary").expect(0)
    assert answer(target) == BUILT


def test_sync_builds_what_it_pins_and_repair_builds_it_again(target, server, tmp_path):
    publish(server.root / "v1.0", target, tmp_path)
    app = write(tmp_path / "app", {"pyproject.toml": "[tool.extinstall.packages.demo]\n"})
    target.extinstall("demo").expect(0)

    target.extinstall("sync", cwd=app).expect(0)
    assert answer(target) == BUILT

    (target.site / "demo" / "__init__.py").unlink()
    target.extinstall("repair", cwd=app).expect(0)
    assert answer(target) == BUILT


def test_a_copy_on_the_users_index_spares_the_download_from_upstream(target, server, tmp_path):
    publish(server.root / "simple" / "demo", target, tmp_path)

    target.extinstall("demo").expect(0)

    assert answer(target) == PUBLISHED and not any(path.startswith("/v1.0") for path in server.requests)


@pytest.mark.parametrize("fault", ["missing", "broken", "garbage"])
def test_it_is_built_if_that_wheel_is(target, server, tmp_path, fault):
    if fault != "missing":
        publish(server.root / "v1.0", target, tmp_path, on_import="defined_nowhere();")
    server.faults = {".whl": ["garbage"]} if fault == "garbage" else {}

    run = target.extinstall("demo").expect(0)

    assert answer(target) == BUILT and run.codes.count("no-upstream-wheel") == 1


def test_a_vendors_torch_never_gets_the_wheel_of_the_release(target, server, tmp_path):
    with_torch(target, "2.9.0a0+145a3a7.nv25.10")
    publish(server.root / "v1.0", target, tmp_path)

    target.extinstall("fetch", "demo").expect(0)

    assert not any(path.endswith(".whl") for path in server.requests)


@pytest.mark.parametrize("shell", [{}, {"CXX": "absent-c++", "CC": "absent-cc"}], ids=["fetchable", "refused"])
def test_it_installs_on_a_machine_that_cannot_compile(target, server, hidden, tmp_path, shell):
    publish(server.root / "v1.0", target, tmp_path)
    for name in ("c++", "cc", "gcc", "g++"):
        (hidden["PATH"] / name).unlink()
    machine = {**hidden, **shell, "EXTINSTALL_CONDA_CHANNEL": f"{server.url}/conda"}

    run = target.extinstall("demo", env=machine).expect(0)

    assert answer(target) == PUBLISHED and "Fetching" not in run.stderr
    assert not target.extinstall("demo", "--no-cache", env=machine).expect(0).json["changed"]


def test_without_it_a_machine_that_cannot_compile_is_refused(target):
    run = target.extinstall("demo", env={"CC": "absent-cc"}).expect(3, "compiler-missing")

    assert "no-upstream-wheel" in run.codes
