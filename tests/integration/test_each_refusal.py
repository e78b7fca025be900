"""Each refusal and warning of a plan, in this process. Nothing is compiled or fetched."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from extinstall.environment.model import Gpu
from extinstall.model.request import CheckOptions, Request
from extinstall.pipeline.old_pipeline import Pipeline
from extinstall.plan.requirements import runtime_requirements
from extinstall.reporting.errors import ExtinstallError
from extinstall.reporting.reporter import Reporter
from support import fakes
from support.by_hand import Site, library, module_code
from support.projects import project, write

HEADERS = {f"include/{name}.h": "" for name in ("cuda_runtime_api", "cusparse", "cublas_v2", "cusolverDn")}
RECIPE = """
format = 1
summary = "a package with a feature for each need"
memory-per-job-gb = 4
unset = ["DEMO_ALL"]
{top}
source.folder = "../../demo"
known-failures = [{{ feature = "broken", torch = ">=2", why = "it never worked" }}]

[features]
cpp-ext = {{ summary = "-", flag = "--cpp_ext", modules = ["demo.one"] }}
cuda-ext = {{ summary = "-", flag = "--cuda_ext", modules = ["demo.two"], cuda = true }}
broken = {{ summary = "-", flag = "--cpp_ext", modules = ["demo.one"] }}
gone = {{ summary = "-", flag = "--gone", modules = ["demo.one"] }}
by-env = {{ summary = "-", env = {{ DEMO_BY_ENV = "1" }}, modules = ["demo.one"] }}
linked = {{ summary = "-", flag = "--cpp_ext", modules = ["demo.one"], needs-installed = ["absent"] }}
header = {{ summary = "-", flag = "--cpp_ext", modules = ["demo.one"], headers = ["absent_header.h"] }}
library = {{ summary = "-", flag = "--cuda_ext", modules = ["demo.two"], cuda = true, libraries.cuabsent = ">=2" }}
modern = {{ summary = "-", flag = "--cuda_ext", modules = ["demo.two"], cuda = true, min-arch = "9.0" }}
fixed = {{ summary = "-", flag = "--cuda_ext", modules = ["demo.two"], cuda = true, fixed-archs = ["demo.two"] }}
"""
BODY = 'import torch\nwords = [wanted("--cpp_ext"), wanted("--cuda_ext"), "DEMO_BY_ENV", {}]'
AMPERE = (Gpu("Test GPU", (8, 0)),)
ON_GPU = CheckOptions(require_gpu=True)


class Case(Reporter):
    """A project with a recipe, a CUDA torch and its toolkit. A test spoils one thing."""

    def __init__(self, folder):
        self.folder, self.site, self.findings = folder, Site(folder), []
        fakes.vendor_torch(self.site.path, "2.9.0", "13.7")
        self.toolkit = write(fakes.toolkit(folder / "cuda", "13.7"), HEADERS)
        self.source = project(folder / "demo", BODY.format(""), files={"kernel.cu": ""})
        self.recipe()

    def finding(self, finding):
        self.findings.append(finding)

    def recipe(self, top=""):
        write(self.folder, {".extinstall/recipes/demo.toml": RECIPE.format(top=top)})

    def other(self, words="", **options):
        """A source that has no recipe."""
        return str(project(self.folder / "other", BODY.format(words), name="other", files={"k.cu": ""}, **options))

    def change(self, **facts):
        self.site.target = replace(self.site.target, **facts)

    def pipeline(self, *features, target="demo", **options):
        request = Request(target, features=features, **{"cuda_home": str(self.toolkit), "offline": True, **options})
        return Pipeline(request, Path(tempfile.mkdtemp(dir=self.folder)), self, self.site.target)

    def refusal(self, *features, **options):
        with pytest.raises(ExtinstallError) as caught:
            self.pipeline(*features, **options).equip_to_install()
        return caught.value.finding.code

    def warnings(self, *features, **options):
        plan = self.pipeline(*features, **options).plan
        return [finding.code for finding in (*plan.toolchain.findings, *plan.findings)]


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXTINSTALL_CUDA_SEARCH", "")
    return Case(tmp_path)


def test_the_unspoilt_case_is_planned_with_only_a_note_on_its_recipe(case):
    assert case.warnings("cuda-ext", jobs=1) == ["usage"]


@pytest.mark.parametrize(
    ("features", "options", "code"),
    [
        ([], {}, "bad-usage"),
        (["absent"], {}, "unknown-feature"),
        (["other:cpp-ext"], {}, "unknown-feature"),
        (["cpp-ext"], {"editable": True}, "bad-usage"),
        (["cpp-ext"], {"digest": "0" * 64}, "source-changed"),
        (["cpp-ext"], {"target": "demo==2"}, "source-version-mismatch"),
        (["cpp-ext"], {"via": "env"}, "flags-dropped"),
        (["cpp-ext"], {"via": "global-option"}, "option-removed"),
        (["by-env"], {"via": "config-settings"}, "flags-dropped"),
        (["broken"], {}, "source-version-mismatch"),
        (["gone"], {}, "source-version-mismatch"),
        (["linked"], {}, "missing-build-requirement"),
        (["header"], {}, "missing-system-library"),
        (["library"], {}, "missing-cuda-library"),
        (["modern"], {"arch": "8.0"}, "unsupported-arch"),
        (["cuda-ext"], {"cuda_home": "."}, "cuda-home-wrong"),
        (["cuda-ext"], {"checks": ON_GPU}, "no-gpu"),
    ],
)
def test_a_request_that_cannot_be_met(case, features, options, code):
    assert case.refusal(*features, **options) == code


@pytest.mark.parametrize(
    ("feature", "options", "code"),
    [
        ("modern", {}, "unsupported-arch"),
        ("cuda-ext", {"arch": "9.0"}, "no-kernel-image"),
        ("cuda-ext", {"checks": ON_GPU}, "not-run"),
        ("cpp-ext", {"checks": ON_GPU}, "not-run"),
    ],
)
def test_a_request_that_these_gpus_cannot_meet(case, feature, options, code):
    case.change(gpus=(*AMPERE, Gpu("Newer GPU", (9, 0))))

    assert case.refusal(feature, **options) == code


@pytest.mark.parametrize(
    ("torch", "code"),
    [(None, "torch-missing"), ({"cuda": None}, "torch-cpu-only"), ({"hip": "6.0"}, "unsupported-platform")],
)
def test_an_unfit_torch_is_refused_before_the_source_is_read(case, torch, code):
    case.change(torch=torch and replace(case.site.target.torch, **torch))
    (case.source / "setup.py").unlink()

    assert case.refusal("cuda-ext") == code


def test_a_source_that_uses_torch_needs_one(case):
    case.change(torch=None)

    assert case.refusal(target=case.other()) == "torch-missing"


@pytest.mark.parametrize(
    ("facts", "code"),
    [({"include": Path("/absent")}, "missing-python-header"), ({"externally_managed": True}, "externally-managed")],
)
def test_an_unfit_python(case, facts, code):
    case.change(**facts)

    assert case.refusal("cpp-ext") == code


def test_a_checkout_that_no_pth_file_can_name(case):
    folder = Path(case.other()).rename(case.folder / "two\nlines")

    assert case.refusal(target=str(folder), editable=True) == "bad-usage"


@pytest.mark.parametrize(
    ("target", "arguments", "code"),
    [
        ("{}", "python_requires='<3'", "source-version-mismatch"),
        ("{}", "install_requires=['torch<2']", "source-version-mismatch"),
        ("{}[absent]", "extras_require={'some': []}", "bad-usage"),
    ],
)
def test_metadata_that_does_not_fit(case, target, arguments, code):
    assert case.refusal(target=target.format(case.other(arguments=arguments))) == code


def test_a_toolkit_that_does_not_fit(case, monkeypatch, tmp_path):
    near = write(fakes.toolkit(tmp_path / "near", "13.6"), HEADERS)
    assert case.refusal("cuda-ext", cuda_home=str(near)) == "cuda-mismatch"
    assert "cuda-mismatch" in case.warnings("cuda-ext", cuda_home=str(near), allow_minor_mismatch=True)
    assert "cuda-home-wrong" in case.warnings("cuda-ext", env={"CUDA_HOME": str(near)})

    write(case.toolkit, {"include/cuabsent.h": "#define CUABSENT_MAJOR 1\n"})
    assert case.refusal("library") == "missing-cuda-library"

    monkeypatch.setattr("extinstall.plan.cuda._TORCH_HEADERS", ["absent.h"])  # A machine may have the real ones.
    assert case.refusal("cuda-ext") == "missing-cuda-header"


def test_no_toolkit(case, hidden, monkeypatch):
    for name, value in hidden.items():
        monkeypatch.setenv(name, str(value))

    assert case.refusal("cuda-ext", cuda_home=None) == "nvcc-missing"
    assert "nvcc-missing" in case.warnings(target=case.other(), cuda_home=None, build_options=("--fast",))


def test_a_plan_whose_toolkit_cannot_be_had(case, server, hidden, monkeypatch):
    for name, value in {**hidden, "EXTINSTALL_CONDA_CHANNEL": server.url}.items():
        monkeypatch.setenv(name, str(value))

    case.pipeline("cuda-ext", cuda_home=None, offline=False).describe()

    assert [(item.code, item.severity) for item in case.findings] == [("fetch-failed", "warning")]


@pytest.mark.parametrize(
    ("feature", "options", "code"),
    [
        ("fixed", {}, "fixed-archs"),
        ("cpp-ext", {"jobs": 100_000}, "compiler-killed"),
        ("cpp-ext", {"assumed": {"DEMO_ALL": "1"}}, "variable-overridden"),
    ],
)
def test_a_warning(case, feature, options, code):
    assert code in case.warnings(feature, **options)


def test_an_old_driver(case):
    case.change(driver="12.2")

    assert "driver-too-old" in case.warnings("cuda-ext")


def test_archs_that_upstream_sets(case):
    case.recipe("replace-archs = true")

    assert "flag-replaced" in case.warnings("cuda-ext")
    assert "fixed-archs" in case.warnings("cuda-ext", stock=True)
    assert "fixed-archs" in case.warnings("cuda-ext", target=case.other('"arch=compute_90"'), arch="9.0")


def test_what_an_earlier_build_leaves_or_had(case):
    case.site.module("demo.two")
    case.site.record()
    library(case.source / "demo" / "one.so", module_code("one"))
    (case.source / "setup.py").write_text((case.source / "setup.py").read_text().replace("--cuda_ext", "--other"))

    assert {"stale-build", "feature-dropped"} <= set(case.warnings("cpp-ext"))


def test_a_flag_that_is_replaced(case):
    case.recipe('replace-flags = [{ old = "-O9", new = "-O2", why = "there is no such level" }]')

    (note,) = (item for item in case.pipeline("cpp-ext").plan.findings if item.code == "flag-replaced")

    assert note.severity == "note" and "is replaced by -O2" in note.message


def test_a_name_that_is_known_only_once_setup_py_has_run(case):
    plan = case.pipeline("cpp-ext").plan

    with pytest.raises(ExtinstallError, match="This source is not demo"):
        runtime_requirements(replace(plan.source.project.metadata, name="other"), plan.wanted, plan.source, plan.target)


def test_a_setup_py_that_builds_cuda_only_beside_a_gpu(case):
    assert "no-gpu" in case.warnings(target=case.other('"CUDAExtension", torch.cuda.is_available()'))
