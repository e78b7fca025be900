"""A recipe's variables in the shell, through install, sync and repair."""

import pytest

from support import fakes
from support.projects import c_module, project, write

SETUP = """
for name, variable in (("one", "DEMO_ONE"), ("two", "DEMO_TWO"), ("three", "DEMO_THREE")):
    if "1" in (os.environ.get(variable), os.environ.get("DEMO_ALL")):
        modules.append(Extension(f"demo.{name}", [f"{name}.c"]))
"""
RECIPE = """\
format = 1
[source]
folder = "../../demo"
[features.one]
env = { DEMO_ONE = "1" }
modules = ["demo.one"]
default = true
[features.two]
env = { DEMO_TWO = "1" }
modules = ["demo.two"]
[features.three]
env = { DEMO_THREE = "1" }
modules = ["demo.three"]
headers = ["three.h"]
[features.all]
needs = ["one"]
includes = ["two", "three"]
selected-by = ["DEMO_ALL"]
modules = []
"""


@pytest.fixture
def target(env, tmp_path, monkeypatch):
    """Commands run in a project that declares demo, whose third module needs a header that is not there yet."""
    fakes.vendor_torch(env.site, "2.9.0", "13.7")
    home = write(tmp_path / "home", {".extinstall/recipes/demo.toml": RECIPE, "include/keep": ""})
    project(home / "demo", SETUP, files={"three.c": "#include <three.h>\n" + c_module("three")})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("CPATH", str(home / "include"))
    monkeypatch.chdir(write(home, {"pyproject.toml": "[tool.extinstall.packages.demo]\n"}))
    return env


def modules(run):
    return sorted(run.expect(0).json["packages"][0]["modules"])


def test_a_switch_rebuilds_a_copy_that_lacks_its_feature(target):
    assert modules(target.extinstall("./demo")) == ["demo.one"]
    assert modules(target.extinstall("./demo")) == ["demo.one"]

    assert modules(target.extinstall("./demo", env={"DEMO_TWO": "1"})) == ["demo.one", "demo.two"]


def test_a_refusal_names_the_variable_behind_it(target):
    cause = target.extinstall("demo", env={"DEMO_THREE": "1"}).expect(3, "missing-system-library").cause

    assert "DEMO_THREE=1 selects --three of demo." in cause["evidence"]


def test_sync_and_its_check_take_a_switch_and_repair_does_not(target):
    shell = {"DEMO_TWO": "1"}
    target.extinstall("sync").expect(0)
    next(target.site.glob("demo/one*.so")).write_text("damaged")
    assert modules(target.extinstall("repair", env=shell)) == ["demo.one"]

    target.extinstall("sync", "--check", env=shell).expect(1, "out-of-sync")
    assert modules(target.extinstall("sync", env=shell)) == ["demo.one", "demo.two"]
    target.extinstall("sync", "--check", env=shell).expect(0)


def test_a_group_is_installed_once_and_grows_when_the_machine_can_build_more(target, tmp_path):
    first, second = (target.extinstall("demo", "--env", "DEMO_ALL=1") for _ in range(2))

    assert modules(first) == ["demo.one", "demo.two"]
    assert "already in place" in second.stderr.lower()
    assert "three.h" in second.expect(0, "feature-dropped").cause["evidence"][0]
    write(tmp_path, {"home/include/three.h": ""})
    assert "demo.three" in modules(target.extinstall("demo", "--env", "DEMO_ALL=1"))


def test_sync_and_its_check_agree_on_a_group_and_on_an_edit_to_its_variables(target, tmp_path):
    write(tmp_path, {"home/pyproject.toml": '[tool.extinstall.packages.demo]\nfeatures = ["all"]'})
    assert modules(target.extinstall("sync")) == ["demo.one", "demo.two"]
    target.extinstall("sync", "--check").expect(0)
    target.extinstall("sync", "--check", env={"DEMO_TWO": "0"}).expect(1, "out-of-sync")

    write(tmp_path, {"home/include/three.h": ""})

    assert "three" in target.extinstall("sync", "--check").expect(1, "out-of-sync").cause["evidence"][0]
    assert "demo.three" in modules(target.extinstall("sync"))
    target.extinstall("sync", "--check").expect(0)
    write(tmp_path, {"home/.extinstall/recipes/demo.toml": RECIPE.replace('["DEMO_ALL"]', '["DEMO_ALL", "DEMO_MOST"]')})
    assert "its recipe has changed" in target.extinstall("sync", "--check").expect(1, "out-of-sync").cause["evidence"]
