"""Which builds get trimmed headers, and which a single run of setup.py."""

from dataclasses import replace
from pathlib import Path

import pytest

from extinstall.model.recipe import Feature, Recipe
from support.planning import facts, plan, source

CORE = Feature("cpp-ext", flag="--cpp_ext", modules=("demo.one",), default=True)
EXTRA = replace(CORE, name="extra", flag="--extra", default=False)
WHOLE = replace(EXTRA, name="whole", flag="--whole", trim_headers=False)
RECIPE = Recipe("demo", distributions=("demo",), features={item.name: item for item in (CORE, EXTRA, WHOLE)})


def test_a_project_without_a_recipe_is_trimmed_unless_it_is_built_stock():
    assert plan(source(), facts()).speed_ups.trim_headers
    assert not plan(source(), facts(), stock=True).speed_ups.trim_headers


@pytest.mark.parametrize(("feature", "is_trimmed"), [("extra", True), ("whole", False)])
def test_only_a_feature_that_says_so_turns_trimming_off(feature, is_trimmed):
    project = source(RECIPE, ["--cpp_ext", "--extra", "--whole"])

    assert plan(project, facts(), features=("cpp-ext", feature)).speed_ups.trim_headers == is_trimmed


@pytest.mark.parametrize(
    ("shipped", "backend", "stock", "expected"),
    [
        (True, "setuptools.build_meta", False, True),
        (True, "setuptools.build_meta:__legacy__", False, True),
        (True, "setuptools.build_meta", True, False),
        (True, "own_backend", False, False),
        (False, "setuptools.build_meta", False, False),
    ],
)
def test_setup_py_is_run_once_only_for_a_shipped_recipe_that_setuptools_builds(shipped, backend, stock, expected):
    made = source(replace(RECIPE, shipped=shipped), ["--cpp_ext"])
    made = replace(made, project=replace(made.project, backend=backend))

    assert plan(made, facts(), stock=stock).speed_ups.one_run == expected


def test_setup_py_is_run_twice_where_pip_would_take_the_scratch_folder_for_a_glob():
    made = source(replace(RECIPE, shipped=True), ["--cpp_ext"], work=Path("/jobs[1]/work"))

    assert not plan(made, facts()).speed_ups.one_run
