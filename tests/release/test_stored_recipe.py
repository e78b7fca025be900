"""A user's recipe that each release accepted, given/config/extinstall/recipes/ops.toml, still means what it did."""

import platform
import re
import sys

import pytest

from release.compare import losses
from release.stored import STORED_ANSWER, compiled
from support import fakes
from support.command import extinstall
from support.projects import pure_wheel, write


@pytest.fixture
def env(scene):
    scene.add_torch()
    return scene.env


@pytest.fixture
def recipe(scene):
    return scene.tmp / "config" / "extinstall" / "recipes" / "ops.toml"


def said(run, code):
    return " ".join(item["message"] for item in run.json["findings"] if item["code"] == code)


def install_by_hand(site, files, name="ops", requires=""):
    metadata = f"Name: {name}\nVersion: 1.0\n" + (requires and f"Requires-Dist: {requires}\n")
    record = "".join(f"{file},,\n" for file in files)
    info = f"{name.replace('-', '_')}-1.0.dist-info"
    write(site, {**files, f"{info}/METADATA": metadata, f"{info}/RECORD": record})


def test_it_is_listed_with_its_descriptions(scene, recipe):
    (listed,) = extinstall("recipes", "ops").expect(0).json["recipes"]

    expected = {
        "summary": "Our fused operators",
        "file": str(recipe),
        "notes": ["Mind the gap."],
        "needs": ["kit; extra == 'kit'"],
        "source": {"index": "ops", "git": f"file://{scene.tmp}/ops"},
    }
    trial = {"result": "built", "torch": "2.9.0", "features": ["cuda-ext"], "note": "without a GPU"}
    feature = {"name": "cuda-ext", "summary": "the kernels", "needs": ["cpp-ext"], "cuda": True, "default": False}
    assert losses(expected, listed) + losses(trial, listed["tested"][0]) + losses(feature, listed["features"][1]) == []


def test_its_default_feature_is_planned_with_its_variables_flags_and_speed_ups(scene, env):
    run = env.extinstall("plan", "ops[kit]", env={"OPS_SKIP": "1"}).expect(0)

    needed, plan = run.json["plans"]
    assert (needed["name"], plan["source"]["location"]) == ("kit", str(scene.tmp / "ops"))
    assert (plan["features"], plan["expects"]) == (["cpp-ext"], ["ops.one", "ops.later"])
    assert (plan["nvcc"], plan["jobs"]) == ("13.7", 1) and "generator>=1" in plan["build_requires"]
    reasons = " ".join(plan["reasons"].values())
    for words in ("--cpp_ext", "OPS_BUILD=always", "OPS_MODE=cuda", "side by side", "trimmed"):
        assert words in reasons
    assert "OPS_SKIP" in said(run, "variable-overridden") and "Mind the gap." in said(run, "usage")
    assert "-O2" in said(run, "flag-replaced") and "-Wall" not in said(run, "flag-replaced")


def test_its_cuda_feature_is_planned_with_its_library_archs_and_another_minor_toolkit(scene, env):
    toolkit = fakes.toolkit(scene.tmp / "cuda", "13.6")
    words = ["plan", "ops", "--cuda-ext", "--arch", "7.5,9.0", "--cuda-home", toolkit]
    write(toolkit, {"include/cudnn_version.h": "#define CUDNN_MAJOR 8\n#define CUDNN_MINOR 4\n"})
    env.extinstall(*words).expect(3, "missing-cuda-library")
    write(toolkit, {"include/cudnn_version.h": "#define CUDNN_MAJOR 8\n#define CUDNN_MINOR 5\n"})

    run = env.extinstall(*words).expect(0)

    assert (run.plan["features"], run.plan["archs"], run.plan["nvcc"]) == (["cpp-ext", "cuda-ext"], ["9.0"], "13.6")
    assert "OPS_CUDA=1" in " ".join(run.plan["reasons"].values())
    assert "ops.kernels" in said(run, "fixed-archs") and "9.0" in said(run, "flag-replaced")


def test_features_that_cannot_be_built_are_refused(scene, env):
    write(scene.tmp / "ops", {".gitmodules": '[submodule "c"]\npath = third_party/cutlass\nurl = ../cutlass\n'})

    env.extinstall("plan", "ops", "--aio").expect(3, "missing-system-library")
    env.extinstall("plan", "ops", "--linked").expect(3, "missing-build-requirement")
    env.extinstall("fetch", "ops", "--cutlass").expect(3, "missing-submodule")
    assert "no texture references" in env.extinstall("plan", "ops", "--textures").expect(3).cause["message"]
    assert "never committed" in env.extinstall("plan", "ops", "--ref", "broken").expect(3).cause["message"]


def test_without_its_folder_the_revision_that_suits_is_chosen(scene, env, recipe):
    recipe.write_text(re.sub(r"(?m)^folder = .*\n", "", recipe.read_text()))  # A folder wins over every other source.
    source, setup = scene.tmp / "ops", (scene.tmp / "ops" / "setup.py").read_text()
    for version in ("1.0", "2.0"):
        scene.publish(write(source, {"setup.py": setup.replace('"1.0"', f'"{version}"')}), version)
    scene.commit(write(source, {"setup.py": setup.replace('"1.0"', '"0.4.0"')}), "stable", "0.4.0")

    released = env.extinstall("plan", "ops").expect(0).plan
    fused = env.extinstall("plan", "ops", "--cpp-ext", "--fused").expect(0).plan
    early = env.extinstall("plan", "ops==0.4.0").expect(0).plan

    assert (released["source"]["kind"], released["source"]["version"]) == ("index", "1.0")
    tags = "cp{}{}-{}".format(*sys.version_info[:2], platform.machine())
    assert released["upstream_wheel"] == f"file://{scene.tmp}/ops-1.0+2.9.0.2.9.13.7.TRUE-{tags}.whl"
    assert (fused["source"]["ref"], fused["features"]) == ("stable", ["fused"])
    assert (early["source"]["kind"], early["source"]["ref"]) == ("git", "0.4.0")


def test_fetch_gets_the_requirements_that_only_the_recipe_names(scene, env):
    wheels = [pure_wheel(scene.index.root / "simple" / name, name, "1.0") for name in ("generator", "scaler", "tables")]

    env.extinstall("fetch", "ops").expect(0)

    assert {wheel.name for wheel in wheels} <= {path.rpartition("/")[2] for path in scene.index.requests}


def test_verify_finds_it_under_its_other_name_and_runs_its_imports_and_smoke_test(env):
    install_by_hand(env.site, {"ops/__init__.py": "", "ops/one.so": ""}, "ops-nightly")
    (env.site / "ops" / "one.so").write_bytes(compiled("one"))

    for package in ("core", "amp"):
        assert f"ops.{package}" in str(env.extinstall("verify", "ops").expect(1).cause)
        write(env.site, {f"ops/{package}.py": ""})
    run = env.extinstall("verify", "ops").expect(1)

    assert run.checks["run"] == "failed" and f"the smoke test got {STORED_ANSWER} on the cpu" in str(run.cause)


def test_verify_warns_of_an_unrelated_project_of_the_same_name(env):
    install_by_hand(env.site, {"ops/__init__.py": ""}, requires="pyramid")

    findings = env.extinstall("verify").expect(0).json["findings"]

    assert ("wrong-package", "warning") in [(item["code"], item["severity"]) for item in findings]
