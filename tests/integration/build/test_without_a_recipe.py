"""What a source without a recipe is given, and what its refusal says."""

import pytest

from support import fakes
from support.projects import project, write


def test_a_refusal_names_the_variable_that_would_build_the_module(env, tmp_path):
    body = """
        # os.getenv("DEMO_GONE") is no longer read.
        if os.environ.get("DEMO_LEGACY") == "1" and os.getenv("CC") != "none":
            modules.append(Extension("demo.one", ["one.c"]))
    """

    fix = env.extinstall(project(tmp_path / "demo", body)).expect(5, "python-only").cause["fix"]

    assert "reads DEMO_LEGACY:" in fix and "--env" in fix


def test_setup_requires_goes_into_the_build_layer(env, tmp_path):
    source = project(tmp_path / "demo", arguments='setup_requires=["demo_helper"]')

    plan = env.extinstall("plan", source).expect(0).plan

    assert plan["build_requires"] == ["demo_helper"]


def test_a_setup_py_that_needs_to_see_a_gpu_is_warned_of_only_if_it_will_be_shown_none(env, tmp_path):
    fakes.vendor_torch(env.site, "2.9.0", "13.7")
    body = "import torch\nkind = 'CUDAExtension' if torch.cuda.is_available() else 'CppExtension'"
    source = project(tmp_path / "demo", body, files={"kernel.cu": ""})
    command = ("plan", source, "--cuda-home", fakes.toolkit(tmp_path / "cuda", "13.7"))

    assert "no-gpu" in env.extinstall(*command, "--stock").expect(0).codes
    assert "no-gpu" not in env.extinstall(*command).expect(0).codes


@pytest.mark.parametrize(
    ("dependency", "cmake", "archs"),
    [
        ("torch", "FIND_PACKAGE ( Torch CONFIG REQUIRED )", ["9.0"]),
        ("torch; sys_platform == 'linux'", "find_package(Torch)", ["9.0"]),
        ("torch", "# find_package(Torch)", []),
        ("torch; extra == 'torch'", "find_package(Torch QUIET)", []),
    ],
)
def test_a_cmake_project_that_builds_against_torch_is_given_its_toolkit(env, tmp_path, dependency, cmake, archs):
    fakes.vendor_torch(env.site, "2.9.0", "13.7")
    pyproject = f'[project]\nname = "demo"\nversion = "1"\ndependencies = ["{dependency}"]\n'
    source = write(tmp_path / "demo", {"pyproject.toml": pyproject, "CMakeLists.txt": cmake, "kernel.cu": ""})
    toolkit = fakes.toolkit(tmp_path / "cuda", "13.7")

    plan = env.extinstall("plan", source, "--cuda-home", toolkit, "--arch", "9.0").expect(0).plan

    assert plan["archs"] == archs
