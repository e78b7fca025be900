"""Packages that need each other, or the same dependency, when only some of them change."""

import shutil
import subprocess

import pytest

from support.projects import c_module, pure_wheel


@pytest.fixture
def wheel(env, tmp_path, monkeypatch):
    """Makes one with a compiled module. Dependencies come from the folder `links` alone."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    include = env.value("sysconfig", "sysconfig.get_path('include')")
    command = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", tmp_path / "one.so"]
    subprocess.run(command, input=c_module("one"), text=True, check=True)

    def make(name, version="1", requires=(), init=""):
        files = {f"{name}/__init__.py": init, f"{name}/one.so": (tmp_path / "one.so").read_bytes()}
        return pure_wheel(tmp_path / "wheels", name, version, requires, files)

    return make


@pytest.mark.parametrize("requires", [["base"], []])
def test_a_package_that_stays_must_work_with_the_ones_that_change(env, wheel, requires):
    top = wheel("top", requires=requires, init="from base import old")
    env.extinstall(wheel("base", init="old = 1"), top).expect(0)
    before = env.snapshot()

    env.extinstall(top, wheel("base", "2")).expect(5, "import-failed")

    assert env.snapshot() == before


def test_a_package_that_stays_gets_its_dependency_from_the_same_command(env, wheel):
    base, top = wheel("base"), wheel("top", requires=["base"], init="import base.one")
    env.extinstall(top, base).expect(0)
    for folder in env.site.glob("base*"):
        shutil.rmtree(folder)

    run = env.extinstall(top, base).expect(0)

    assert "Installing base 1\n" in run.stderr and env.value("top", "top.base.one.answer") == "42"


def test_a_shared_dependency_suits_every_package(env, wheel, tmp_path):
    for version in "12":
        pure_wheel(tmp_path / "links", "shared", version)

    env.extinstall(wheel("strict", requires=["shared<2"]), wheel("lax", requires=["shared"])).expect(0)

    assert env.value("shared", "shared.version") == "1"


def test_a_package_is_repaired_with_the_broken_one_that_it_needs(env, wheel):
    env.extinstall(wheel("above", requires=["base"], init="import base.one"), wheel("base")).expect(0)
    (env.site / "base" / "one.so").write_text("broken")

    env.extinstall("repair").expect(0)

    assert env.value("above", "above.base.one.answer") == "42"


def test_the_command_that_repairs_the_rest_names_the_same_place(env, wheel, tmp_path):
    prefix, lost = tmp_path / "prefix", wheel("lost")
    env.extinstall(wheel("base"), lost, "--prefix", prefix).expect(0)
    for module in prefix.rglob("one.so"):
        module.unlink()
    lost.unlink()

    fix = env.extinstall("repair", "--prefix", prefix).expect(3, "source-changed").cause["fix"]

    assert fix.endswith(f"extinstall repair base --prefix {prefix} --python {env.python}")
