"""torch is imported ahead of the checks, and that import is mark_used only while it is as good as a new one."""

import time

import pytest

from extinstall.verify.forkserver import forkserver
from support.by_hand import USES_TORCH, Site, codes
from support.projects import write

TORCH = """
import os, torch.part
try:
    import optional
except ImportError:
    pass
with open({log!r}, "a") as stream:
    stream.write("imported\\n")
"""


@pytest.fixture
def site(tmp_path):
    """torch has been imported, and only then was the package installed."""
    site = Site(tmp_path)
    site.log = tmp_path / "imports"
    site.torch(TORCH.format(log=str(site.log)))
    write(site.path, {"torch/part/__init__.py": ""})
    with forkserver(site.python, 60, tmp_path):
        deadline = time.monotonic() + 60
        while not site.log.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        site.module("one", USES_TORCH)
        yield site


def test_torch_is_imported_once_and_a_crash_is_still_pinned_on_its_module(site):
    site.module("two", USES_TORCH, "raise(SIGSEGV)")

    report = site.verify()

    assert [item.message for item in report.errors] == ["Importing two crashed with SIGSEGV."]
    assert site.log.read_text().count("imported") == 1


@pytest.mark.parametrize(
    "files",
    [
        {"optional.py": "raise RuntimeError"},
        {"torch/part/__init__.py": "raise RuntimeError"},
        {"hook.pth": "import sys; sys.modules['torch'] = None"},
    ],
)
def test_a_change_that_breaks_torch_in_the_meantime_is_seen(site, files):
    write(site.path, files)

    assert codes(site.verify()) == ["torch-missing"]


@pytest.mark.parametrize(
    "files", [{"other-1.dist-info/METADATA": ""}, {"demo-1.0.dist-info/entry_points.txt": "[torch.backends]"}]
)
def test_torch_is_imported_anew_after_a_new_dependency_or_plug_in(site, files):
    write(site.path, files)

    assert site.verify().ok
    assert site.log.read_text().count("imported") == 2


def test_packages_share_the_import_and_nothing_else(tmp_path):
    site, log = Site(tmp_path), tmp_path / "imports"
    site.torch(TORCH.format(log=str(log)))
    write(site.path, {"torch/part/__init__.py": ""})
    site.module("first", USES_TORCH, 'setenv("POLLUTED", "", 1)')
    first = site.record("first")
    site.module("second", USES_TORCH, 'if (getenv("POLLUTED")) abort()')
    second = site.record("second")

    with forkserver(site.python, 60, tmp_path):
        assert site.verify(first).ok and site.verify(second).ok

    assert log.read_text().count("imported") == 1
