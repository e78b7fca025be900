"""A user's recipe applies to the source that it is meant for, or they are told why not."""

import pytest

from extinstall.model.request import PackageRequest, RunOptions
from extinstall.pipeline.context import Context
from extinstall.pipeline.planning import plan_package
from extinstall.reporting import CannotBuild, Reporter
from support import fakes
from support.by_hand import Site
from support.projects import c_module, project, write

UNREAD = 'env = { FORCE_CUDA = "1" }'


def recipe(home, switch="", name="demo", folder="kernels"):
    feature = f'[features.core]\nmodules = ["demo.one"]\ndefault = true\n{switch}'
    return write(home, {f".extinstall/recipes/{name}.toml": f'format = 1\nsource.folder = "../../{folder}"\n{feature}'})


@pytest.fixture
def home(tmp_path, monkeypatch):
    project(tmp_path / "home/kernels")
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path / "home"


@pytest.fixture
def plan(tmp_path):
    site = Site(tmp_path)
    site.torch()
    context = Context(RunOptions(offline=True), site.target, tmp_path, Reporter())
    return lambda spec, **asked: plan_package(PackageRequest(spec, **asked), context)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")


def warning(plan):
    (found,) = (item for item in plan.findings if item.severity == "warning")
    assert plan.source.recipe.generic and "is not used" in found.message
    return found


def test_a_switch_that_the_recipes_own_folder_does_not_read_is_refused(home, plan):
    recipe(home, UNREAD)
    (home / "link").symlink_to("kernels")

    for spec in ("./kernels", "./link", "demo", "demo @ ./kernels"):
        with pytest.raises(CannotBuild) as caught:
            plan(spec)
        cause = caught.value.finding
        assert cause.code == "source-version-mismatch" and "does not read FORCE_CUDA" in cause.message
        assert str(home / ".extinstall/recipes/demo.toml") in cause.fix


def test_a_namesake_is_built_without_the_recipe_and_with_a_warning(home, plan):
    recipe(home, UNREAD, folder="ours")
    project(home / "ours")

    assert "reads none of FORCE_CUDA" in warning(plan("./kernels")).message


def test_a_recipe_with_another_name_than_its_folders_package(home, plan):
    recipe(home, name="kernels")

    assert 'distributions = ["demo"]' in warning(plan("./kernels")).fix
    with pytest.raises(CannotBuild) as caught:
        plan("kernels")
    assert 'distributions = ["demo"]' in caught.value.finding.fix


def test_a_computed_name_gets_the_recipe_of_its_folder(home, plan):
    setup = home / "kernels/setup.py"
    setup.write_text(setup.read_text().replace("name='demo'", "name='omed'[::-1]"))
    recipe(home)

    assert plan("./kernels").expects == ("demo.one",)


def test_a_recipe_of_the_project_around_the_source(home, plan, monkeypatch):
    recipe(home)
    monkeypatch.chdir(write(home / "kernels", {"pyproject.toml": ""}))

    assert warning(plan(".")).fix == f"Run extinstall in {home}."


def test_a_repair_of_a_build_from_before_the_recipe_gets_the_defaults(home, plan):
    recipe(home)

    made = plan("./kernels", features=("auto",), exact=True, is_repair=True)

    assert [item.name for item in made.features] == ["core"]


def test_a_recipe_that_comes_after_the_first_install_and_then_an_edit(home, env):
    fakes.vendor_torch(env.site, "2.9.0", None)
    assert "The installed" not in env.extinstall("-e", "./kernels").expect(0).stderr
    env.extinstall("verify", "demo").expect(0)
    recipe(home)
    assert "was built without the recipe" in env.extinstall("verify", "demo").expect(0, "not-run").cause["message"]

    with_recipe = env.extinstall("-e", "./kernels").expect(0)
    assert [item for item in with_recipe.json["findings"] if item["severity"] != "note"] == []
    assert "is out of date: it was built without its recipe" in with_recipe.stderr

    write(home, {"kernels/one.c": c_module("one", answer=7)})
    edited = env.extinstall("-e", "./kernels").expect(0)
    assert edited.stderr.count(f"is out of date: it was not built from {home / 'kernels'} as that is now") == 1
