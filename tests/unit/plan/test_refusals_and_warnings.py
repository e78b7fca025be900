"""Each refusal and warning of the planner. Every test spoils one thing about a package and a machine that can build."""

from dataclasses import replace
from pathlib import Path

import pytest

from extinstall.environment.installed import InstalledCopy
from extinstall.environment.model import Gpu
from extinstall.model.recipe import Feature, KnownFailure, Recipe, ReplacedFlag
from extinstall.model.request import CheckOptions, PackageRequest
from extinstall.model.spec import Location
from extinstall.plan.preconditions import require_runnable_archs
from extinstall.plan.requirements import runtime_requirements
from extinstall.plan.upstream import choose_upstream
from extinstall.reporting import CannotBuild, ExtinstallError
from extinstall.source.project import Metadata
from support.planning import TORCH, facts, installed, plan, source, target, toolkit

CPP = Feature("cpp-ext", flag="--cpp_ext", modules=("demo.one",))
CUDA = Feature("cuda-ext", flag="--cuda_ext", modules=("demo.two",), cuda=True, kernels=True)
FEATURES = (
    CPP,
    CUDA,
    replace(CPP, name="broken"),
    replace(CPP, name="gone", flag="--gone"),
    replace(CPP, name="by-env", flag=None, env={"DEMO_BY_ENV": "1"}),
    replace(CPP, name="linked", needs_installed=("absent",)),
    replace(CPP, name="header", headers=("absent.h",)),
    replace(CUDA, name="library", libraries={"cuabsent": ">=2"}),
    replace(CUDA, name="modern", min_arch="9.0"),
    replace(CUDA, name="fixed", fixed_archs=("demo.two",)),
)
RECIPE = Recipe(
    "demo",
    distributions=("demo",),
    folder=Path("/demo"),
    features={item.name: item for item in FEATURES},
    known_failures=(KnownFailure(feature="broken", torch=">=2", why="it never worked"),),
    unset=("DEMO_ALL",),
    memory_per_job_gb=4,
)
WORDS = ("--cpp_ext", "--cuda_ext", "DEMO_BY_ENV")
DEMO, MACHINE = source(RECIPE, WORDS), facts()
ON_GPU = CheckOptions(require_gpu=True)


def refusal(*features, package=DEMO, machine=MACHINE, **asked):
    with pytest.raises(ExtinstallError) as caught:
        require_runnable_archs(plan(package, machine, features=features, **asked))
    return caught.value.finding.code


def findings(*features, package=DEMO, machine=MACHINE, **asked):
    made = plan(package, machine, features=features, **asked)
    return {finding.code: finding for finding in (*made.toolchain.findings, *made.findings)}


def test_the_unspoilt_case_is_planned_with_only_a_note_on_its_recipe():
    assert list(findings("cuda-ext")) == ["usage"]


@pytest.mark.parametrize(
    ("features", "asked", "code"),
    [
        ([], {}, "bad-usage"),
        (["absent"], {}, "unknown-feature"),
        (["other:cpp-ext"], {}, "unknown-feature"),
        (["cpp-ext"], {"package": source(RECIPE, WORDS, spec="demo==2")}, "source-version-mismatch"),
        (["cpp-ext"], {"via": "env"}, "flags-dropped"),
        (["cpp-ext"], {"via": "global-option"}, "option-removed"),
        (["by-env"], {"via": "config-settings"}, "flags-dropped"),
        (["broken"], {}, "source-version-mismatch"),
        (["gone"], {}, "source-version-mismatch"),
        (["linked"], {}, "missing-build-requirement"),
        (["header"], {}, "missing-system-library"),
        (["library"], {}, "missing-cuda-library"),
        (["modern"], {"arch": "8.0"}, "unsupported-arch"),
        (["cuda-ext"], {"cuda_home": ".", "machine": facts(toolkits=())}, "cuda-home-wrong"),
        (["cuda-ext"], {"checks": ON_GPU}, "no-gpu"),
    ],
)
def test_a_request_that_cannot_be_met(features, asked, code):
    assert refusal(*features, **asked) == code


def test_a_fork_is_tried_where_upstream_is_known_to_fail():
    fork = replace(DEMO, location=Location("folder", "/fork"))

    assert [item.name for item in plan(fork, MACHINE, features=("broken",)).features] == ["broken"]


@pytest.mark.parametrize(
    ("feature", "asked", "code"),
    [
        ("modern", {}, "unsupported-arch"),
        ("cuda-ext", {"arch": "9.0"}, "no-kernel-image"),
        ("cuda-ext", {"checks": ON_GPU}, "not-run"),
        ("cpp-ext", {"checks": ON_GPU}, "not-run"),
    ],
)
def test_a_request_that_these_gpus_cannot_meet(feature, asked, code):
    machine = facts(target=target(gpus=(Gpu("Test GPU", (8, 0)), Gpu("Newer GPU", (9, 0)))))

    assert refusal(feature, machine=machine, **asked) == code


@pytest.mark.parametrize(
    ("torch", "code"),
    [
        (None, "torch-missing"),
        (replace(TORCH, cuda=None), "torch-cpu-only"),
        (replace(TORCH, hip="6.0"), "unsupported-platform"),
    ],
)
def test_an_unfit_torch_is_refused_even_before_there_is_a_source(torch, code):
    with pytest.raises(CannotBuild) as caught:
        choose_upstream(PackageRequest("demo", features=("cuda-ext",)), DEMO.spec, None, target(torch), {}, force=False)

    assert caught.value.finding.code == refusal("cuda-ext", machine=facts(target=target(torch))) == code


def test_a_python_without_headers():
    assert (
        refusal("cpp-ext", machine=facts(machine=replace(MACHINE.machine, python_header=False)))
        == "missing-python-header"
    )


@pytest.mark.parametrize(
    ("spec", "stated", "code"),
    [
        ("demo", {"requires_python": "<3"}, "source-version-mismatch"),
        ("demo", {"requires": ("torch<2",)}, "source-version-mismatch"),
        ("demo[absent]", {"extras": ("some",)}, "bad-usage"),
    ],
)
def test_metadata_that_does_not_fit(spec, stated, code):
    assert refusal(package=source(spec=spec, metadata=Metadata("demo", **stated))) == code


def test_a_pin_of_torch_may_name_the_version_in_its_metadata():
    pinned = Metadata("demo", requires=("torch==2.9.0+vendor",))

    assert runtime_requirements(pinned, DEMO, target(packages=[installed("torch", "2.9.0+vendor")])) == []


def test_a_name_that_is_known_only_once_setup_py_has_run():
    with pytest.raises(ExtinstallError, match="This source is not demo"):
        runtime_requirements(Metadata("other"), DEMO, target())


def test_a_toolkit_of_another_minor_version():
    near = facts(toolkits=(toolkit("13.1"),))

    assert refusal("cuda-ext", machine=near) == "cuda-mismatch"
    assert "cuda-mismatch" in findings("cuda-ext", machine=near, allow_minor_mismatch=True)


def test_a_cuda_home_that_is_not_used():
    assert "cuda-home-wrong" in findings("cuda-ext", machine=facts(cuda_home=Path("/old")), env={"CUDA_HOME": "/old"})


def test_a_library_must_be_new_enough():
    header = Path("/usr/include/cuabsent.h")

    assert refusal("library", machine=facts(headers={header: "1"})) == "missing-cuda-library"
    assert list(findings("library", machine=facts(headers={header: "2.1"}))) == ["usage"]


def test_a_toolkit_without_the_headers_that_torch_includes():
    assert refusal("cuda-ext", machine=facts(toolkits=(toolkit(system_headers=frozenset()),))) == "missing-cuda-header"


def test_no_toolkit_is_only_a_warning_where_cuda_may_not_be_needed():
    bare = facts(toolkits=())

    assert refusal("cuda-ext", machine=bare) == "nvcc-missing"
    assert findings(package=source(), machine=bare, build_options=("--fast",))["nvcc-missing"].severity == "warning"


@pytest.mark.parametrize(
    ("feature", "asked", "code"),
    [
        ("fixed", {}, "fixed-archs"),
        ("cpp-ext", {"jobs": 100_000}, "compiler-killed"),
        ("cpp-ext", {"machine": facts(environ={"DEMO_ALL": "1"})}, "variable-overridden"),
        ("cuda-ext", {"machine": facts(target=target(driver="12.2"))}, "driver-too-old"),
        ("cpp-ext", {"package": replace(DEMO, left_out=("demo/one.so",))}, "stale-build"),
        ("cpp-ext", {"installed": InstalledCopy(None, None, ("gone",), ())}, "feature-dropped"),
    ],
)
def test_a_warning(feature, asked, code):
    assert code in findings(feature, **asked)


def test_archs_that_upstream_sets():
    package = source(replace(RECIPE, replace_archs=True), WORDS)

    assert "flag-replaced" in findings("cuda-ext", package=package)
    assert "fixed-archs" in findings("cuda-ext", package=package, stock=True)
    assert "fixed-archs" in findings("cuda-ext", package=source(words=["arch=compute_90"]), arch="9.0")


@pytest.mark.parametrize(
    ("recipe", "settings", "is_supplied"),
    [(None, {}, True), (None, {"no-build-isolation": "1"}, False), (RECIPE, {"no-build-isolation": "1"}, True)],
)
def test_no_build_isolation_leaves_the_build_requirements_to_the_user(recipe, settings, is_supplied):
    package = source(recipe, WORDS)
    package = replace(package, project=replace(package.project, build_requires=("jax>=0.5", "setuptools>=99")))

    made = plan(package, MACHINE, features=("cpp-ext",), pip_settings=settings)

    names = {item.name for item in made.build_requires}
    assert "setuptools" in names and ("jax" in names) == is_supplied
    assert any("goes without jax>=0.5," in item.message for item in made.findings) != is_supplied


def test_a_flag_that_is_replaced():
    flag = ReplacedFlag(old="-O9", new="-O2", why="there is no such level")

    note = findings("cpp-ext", package=source(replace(RECIPE, replace_flags=(flag,)), WORDS))["flag-replaced"]

    assert note.severity == "note" and "is replaced by -O2" in note.message


def test_a_setup_py_that_builds_cuda_only_beside_a_gpu_is_shown_one_unless_the_build_is_stock():
    package = source(words=["CUDAExtension", "is_available"])

    assert plan(package, MACHINE).pretends_gpus and "no-gpu" not in findings(package=package)
    assert "no-gpu" in findings(package=package, stock=True)


def test_a_machine_that_cannot_compile_is_not_refused_while_upstreams_wheel_may_do():
    recipe = replace(RECIPE, features={"cuda-ext": replace(CUDA, default=True)}, wheel="file:///demo-{version}.whl")
    package, bare = source(recipe, WORDS, location=Location("index", "demo")), facts(toolkits=(), compilers=())

    made = plan(package, bare, arch="8.0")

    assert (made.upstream_wheel, made.toolchain.tools) == ("file:///demo-1.0.whl", [])
    assert list(map(str, made.identity.named_archs)) == ["8.0"]
    assert refusal(package=package, machine=bare, no_binary=True) == "nvcc-missing"
    assert refusal(package=package, machine=bare, arch="3.5") == "unsupported-arch"
