"""Several targets in one command: in dependency order, and all or none."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.environments import Environment
from support.projects import project


@pytest.fixture(autouse=True)
def _no_index(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")


def named(tmp_path, name, body="", **options):
    return project(tmp_path / name, f'{body}\nmodules.append(Extension("{name}.one", ["one.c"]))', name=name, **options)


def test_a_package_is_built_after_the_one_that_it_imports(env, tmp_path):
    base = named(tmp_path, "base")
    top = named(
        tmp_path,
        "top",
        "import base.one",
        arguments='install_requires=["base>=1"]',
        files={"top/__init__.py": "import base.one"},
    )

    run = env.extinstall(top, base).expect(0)

    assert [plan["name"] for plan in run.json["plans"]] == ["base", "top"]
    assert env.value("top.one", "top.one.answer + top.base.one.answer") == "84"
    assert not env.extinstall(top, base).expect(0).json["changed"]


def test_none_is_installed_if_the_last_is_refused(env, tmp_path):
    good, bad = named(tmp_path, "good"), named(tmp_path, "bad", on_import="defined_nowhere();")
    before = env.snapshot()

    env.extinstall(good, bad).expect(5)

    assert env.snapshot() == before
    assert "Building" not in env.extinstall(good).expect(0).stderr  # Its build was not lost.


def test_nothing_is_compiled_if_one_cannot_be_planned(env, tmp_path):
    run = env.extinstall(named(tmp_path, "good"), "apex")

    assert "Building" not in run.expect(3, "torch-missing").stderr


def test_versions_that_do_not_go_together_are_refused(env, tmp_path):
    top = named(tmp_path, "top", arguments='install_requires=["base>=2"]')
    before = env.snapshot()

    env.extinstall(top, named(tmp_path, "base")).expect(3, "dependency-conflict")

    assert env.snapshot() == before


def test_ambiguous_commands_are_usage_errors(env, tmp_path):
    first, second = named(tmp_path, "one"), named(tmp_path / "copy", "one")

    assert "both one" in env.extinstall(first, second).expect(2, "bad-usage").cause["message"]
    assert "--ref" in env.extinstall(first, "apex", "--ref", "x").expect(2, "bad-usage").cause["message"]
    env.extinstall("apex", "monai", "--feature", "mmcv:cuda-ext").expect(2, "unknown-feature")
    env.extinstall("apex", "monai", "--no-such-kernel").expect(2, "unknown-feature")


def test_environments_that_start_the_same_build_together_compile_it_once(env, tmp_path):
    source = named(tmp_path, "demo")
    other = Environment(tmp_path / "other", "pip", "setuptools", "wheel", python=env.python.resolve())

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda each: each.extinstall(source).expect(0), (env, other)))

    assert sorted("Building" in run.stderr for run in runs) == [False, True]
    assert other.value("demo.one", "demo.one.answer") == env.value("demo.one", "demo.one.answer") == "42"
