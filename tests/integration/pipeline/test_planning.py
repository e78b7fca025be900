"""Refusals that come from fetching a source, probing the machine or looking at the place to install into."""

from dataclasses import replace
from pathlib import Path

import pytest

from extinstall.model.request import PackageRequest, RunOptions
from extinstall.operations.prepare import plan_packages
from extinstall.pipeline.context import Context
from extinstall.pipeline.installable import require_installable
from extinstall.pipeline.planning import plan_package
from extinstall.pipeline.request_checks import check_requests
from extinstall.reporting import ExtinstallError, Reporter
from support import fakes
from support.by_hand import Site
from support.projects import project, write

HEADERS = {f"include/{name}.h": "" for name in ("cuda_runtime_api", "cusparse", "cublas_v2", "cusolverDn")}
RECIPE = """
format = 1
source.folder = "../../demo"
switch-files = ["ops/*.py"]

[features]
cpp-ext = { flag = "--cpp_ext", modules = ["demo.one"] }
cuda-ext = { flag = "--cuda_ext", modules = ["demo.two"], cuda = true }
header = { flag = "--cpp_ext", modules = ["demo.one"], headers = ["extra/extra.h"] }
library = { flag = "--cuda_ext", modules = ["demo.two"], cuda = true, libraries.cuextra = ">=2" }
"""


class Case(Reporter):
    """A project with a recipe, a CUDA torch and its toolkit. A test spoils one thing."""

    def __init__(self, folder):
        self.folder, self.site, self.findings = folder, Site(folder), []
        fakes.vendor_torch(self.site.path, "2.9.0", "13.7")
        self.toolkit = write(fakes.toolkit(folder / "cuda", "13.7"), HEADERS)
        self.source = project(folder / "demo", 'import torch\nwanted("--cpp_ext"), wanted("--cuda_ext")')
        write(folder, {".extinstall/recipes/demo.toml": RECIPE})

    def finding(self, finding):
        self.findings.append(finding)

    def installable_plan(self, *features, spec="demo", **asked):
        request = PackageRequest(spec, features=features, **asked)
        context = Context(RunOptions(cuda_home=str(self.toolkit), offline=True), self.site.target, self.folder, self)
        check_requests([request], context.options)
        plan = plan_package(request, context)
        require_installable(plan, context)
        return plan

    def refusal(self, *features, **asked):
        with pytest.raises(ExtinstallError) as caught:
            self.installable_plan(*features, **asked)
        return caught.value.finding.code


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EXTINSTALL_CUDA_SEARCH", "")
    return Case(tmp_path)


def test_only_a_folder_that_the_user_names_can_be_editable(case):
    assert case.refusal("cpp-ext", spec="demo>=1", editable=True) == "bad-usage"


def test_a_checkout_that_no_pth_file_can_name(case):
    folder = case.source.rename(case.folder / "two\nlines")
    case.source.mkdir()

    assert case.refusal("cpp-ext", spec=str(folder), editable=True) == "bad-usage"


def test_a_source_that_is_not_the_pinned_one(case):
    assert case.refusal("cpp-ext", digest="0" * 64) == "source-changed"


def test_an_unfit_torch_is_refused_before_the_source_is_read(case):
    case.site.target = replace(case.site.target, torch=None)
    (case.source / "setup.py").unlink()

    assert case.refusal("cuda-ext") == "torch-missing"


@pytest.mark.parametrize(
    ("facts", "code"),
    [({"include": Path("/absent")}, "missing-python-header"), ({"externally_managed": True}, "externally-managed")],
)
def test_an_unfit_python(case, facts, code):
    case.site.target = replace(case.site.target, **facts)

    assert case.refusal("cpp-ext") == code


def test_a_librarys_version_is_read_from_its_header(case):
    write(case.toolkit, {"include/cuextra.h": "#define CUEXTRA_MAJOR 1\n"})
    assert case.refusal("library") == "missing-cuda-library"

    write(case.toolkit, {"include/cuextra_version.h": "#define CUEXTRA_MAJOR 2\n#define CUEXTRA_MINOR 4\n"})
    assert "2.4" in case.installable_plan("library").facts.headers.values()


def test_a_header_is_looked_for_where_the_compiler_would(case):
    folder = write(case.folder / "include", {"extra/extra.h": ""})

    assert case.refusal("header") == "missing-system-library"
    assert list(case.installable_plan("header", env={"CFLAGS": f"-I {folder}"}).facts.headers) == [
        folder / "extra/extra.h"
    ]


def test_a_plan_whose_toolkit_cannot_be_had_is_shown_with_a_warning(case, server, hidden, monkeypatch):
    for name, value in {**hidden, "EXTINSTALL_CONDA_CHANNEL": server.url}.items():
        monkeypatch.setenv(name, str(value))

    plan_packages([PackageRequest("demo", features=("cuda-ext",))], RunOptions(str(case.site.python)), case)

    assert [(item.code, item.severity) for item in case.findings][-2:] == [
        ("usage", "note"),
        ("fetch-failed", "warning"),
    ]
