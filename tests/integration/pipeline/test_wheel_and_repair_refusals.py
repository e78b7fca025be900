"""Each refusal on the way from a wheel to a repaired install. Most need no build."""

import json
import os
from dataclasses import asdict, replace

import pytest

from extinstall.environment.probe import probe_environment
from extinstall.environment.staging import stage_wheel
from extinstall.model.receipt import FORMAT
from extinstall.model.request import CheckOptions, PackageRequest, RunOptions
from extinstall.operations.repair import repair
from extinstall.pipeline.main import install
from extinstall.reporting import ExtinstallError, Reporter
from support.by_hand import USES_TORCH, Site, device_code, library, module_code
from support.projects import pure_wheel, write


class Case(Reporter):
    def __init__(self, folder):
        self.folder, self.site, self.findings = folder, Site(folder), []

    def finding(self, finding):
        self.findings.append(finding)

    def wheel(self, name="demo", extra="", on_import="", requires=(), receipt=None):
        files = {f"{name}.so": library(self.folder / "built.so", module_code(name, extra, on_import)).read_bytes()}
        if receipt is not None:
            files[f"{name}-1.0.dist-info/extinstall.json"] = receipt
        return pure_wheel(self.folder / "wheels", name, "1.0", requires, files)

    def install(self, *wheels, **options):
        requests = [PackageRequest(str(wheel)) for wheel in wheels]
        return install(requests, RunOptions(str(self.site.python), offline=True, **options), self)

    def repair(self, *names, **options):
        return repair(names, RunOptions(str(self.site.python), offline=True, **options), False, self)

    def make_externally_managed(self, monkeypatch):
        def probe(*arguments):
            return replace(probe_environment(*arguments), externally_managed=True)

        monkeypatch.setattr("extinstall.pipeline.context.probe_environment", probe)

    def edit_receipt(self, **changes):
        file = self.site.path / "demo-1.0.dist-info" / "extinstall.json"
        file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Case(tmp_path)


def refusal(action, *arguments, **options):
    with pytest.raises(ExtinstallError) as caught:
        action(*arguments, **options)
    return caught.value.exit_code, caught.value.finding.code


@pytest.mark.parametrize("name", ["demo.whl", "demo-1.0-cp27-cp27mu-linux_x86_64.whl"])
def test_a_wheels_name(case, name):
    assert refusal(case.install, case.wheel().rename(case.folder / name)) == (3, "wheel-mismatch")


def test_what_a_wheel_holds(case):
    assert refusal(case.install, case.wheel(receipt="[]")) == (3, "bad-receipt")
    assert refusal(case.install, case.wheel(extra=USES_TORCH)) == (3, "torch-missing")
    assert refusal(case.install, case.wheel(extra=device_code(80)), arch="9.0") == (3, "no-kernel-image")


def test_a_wheel_that_fails_is_refused_before_the_environment_is_touched(case, monkeypatch):
    monkeypatch.delattr("extinstall.pipeline.main.commit")

    assert refusal(case.install, case.wheel(on_import="abort()")) == (5, "crash")


def test_a_wheel_that_fails_only_once_it_is_installed(case):
    wheel = case.wheel(on_import=f'if (access("{case.site.path}/demo.so", F_OK) == 0) abort()')

    assert refusal(case.install, wheel) == (5, "crash")
    assert not list(case.site.path.glob("demo*"))


@pytest.mark.parametrize("built", [{"version": "2.4.0"}, {"version": "2.5.0", "cuda": "12.1"}])
def test_a_wheel_for_another_torch(case, built):
    case.site.torch()
    receipt = json.dumps({"format": FORMAT, **asdict(case.site.receipt(torch=built))})

    assert refusal(case.install, case.wheel(receipt=receipt)) == (3, "torch-mismatch")


def test_a_member_that_leads_out_of_its_folder_is_not_staged(case):
    wheel = pure_wheel(case.folder, "demo", "1.0", files={"demo/../other.py": ""})

    assert refusal(stage_wheel, wheel, case.site.target, case.folder) == (4, "install-failed")


def test_targets_that_do_not_go_together(case):
    assert refusal(case.install, case.wheel(), case.wheel()) == (2, "bad-usage")
    assert refusal(case.install, case.wheel(requires=["base>=2"]), case.wheel("base")) == (3, "dependency-conflict")


def test_what_is_in_place_already_is_still_judged(case, monkeypatch):
    wheel = case.wheel()
    case.install(wheel)
    write(case.site.path, {"demo-0.1.dist-info/METADATA": "Name: demo\nVersion: 0.1\n"})
    with monkeypatch.context() as patches:
        case.make_externally_managed(patches)
        assert refusal(case.install, wheel) == (3, "externally-managed")

    case.install(wheel)
    assert [path.name for path in case.site.path.glob("demo-*")] == ["demo-1.0.dist-info"]

    write(case.site.path, {"other.pth": "import sys; sys.modules['demo'] = sys"})
    assert refusal(case.install, wheel) == (5, "shadowed")


def test_a_module_that_the_old_copy_had_is_reported(case):
    case.site.module("more")
    case.site.record()

    case.install(case.wheel())

    assert "feature-dropped" in [finding.code for finding in case.findings]


def test_a_prefix_that_python_does_not_look_in(case):
    case.install(case.wheel(), prefix=str(case.folder / "prefix"))

    assert "export PYTHONPATH" in case.findings[-1].fix
    assert refusal(case.repair, prefix=str(case.folder / "typo")) == (2, "bad-usage")


def test_a_receipt_that_cannot_be_read(case):
    case.install(case.wheel())
    case.edit_receipt(modules=7)

    assert refusal(case.repair) == (3, "bad-receipt")


def test_a_namesake_is_not_repaired(case):
    write(case.site.path, {"apex-0.9.dist-info/METADATA": "Name: apex\nVersion: 0.9\nRequires-Dist: pyramid\n"})

    assert refusal(case.repair, "apex") == (3, "wrong-package")


@pytest.fixture
def damaged(case):
    case.install(case.wheel())
    (case.site.path / "demo.so").unlink()
    return case


def test_repair_leaves_a_managed_python_alone(damaged, monkeypatch):
    damaged.make_externally_managed(monkeypatch)
    damaged.wheel(extra="int changed;")  # That would be refused too, but only after its source had been read.

    assert refusal(damaged.repair) == (3, "externally-managed")


def test_repair_takes_no_other_source(damaged):
    wheel = damaged.wheel(extra="int changed;")
    assert refusal(damaged.repair) == (3, "source-changed")

    wheel.unlink()
    assert refusal(damaged.repair) == (3, "source-changed")


@pytest.mark.parametrize(
    "changes",
    [
        {"env": {"DEMO_TOKEN": "****"}},
        {"build_options": ["--password=****"]},
        {"source": {"kind": "wheel", "location": "demo.whl?token=****"}},
    ],
)
def test_repair_lacks_a_secret(damaged, changes):
    damaged.edit_receipt(**changes)

    with pytest.raises(ExtinstallError, match="built with secrets"):
        damaged.repair()


def test_repair_cannot_rebuild_a_wheel(damaged):
    damaged.site.torch()
    damaged.edit_receipt(torch={"version": "2.4.0"})

    assert refusal(damaged.repair) == (3, "torch-mismatch")


@pytest.mark.parametrize(("module", "when"), [("more", 0), ("demo", 2**32)])
def test_repair_keeps_a_copy_that_has_more_or_came_later(case, module, when):
    case.install(case.wheel())
    info = write(case.site.path / "demo-0.1.dist-info", {"METADATA": "Name: demo\n", "RECORD": f"{module}.so,,\n"})
    (case.site.path / f"{module}.so").touch()
    os.utime(info, (when, when))

    assert refusal(case.repair) == (3, "duplicate-install")


def test_repair_names_every_package_that_it_cannot_mend(case):
    assert refusal(case.repair, "one", "two") == (3, "not-installed")
    assert [finding.code for finding in case.findings] == ["not-installed"]
    assert refusal(case.repair, checks=CheckOptions(require_gpu=True)) == (3, "not-run")
