"""`import demo` in a Python that has not imported torch gets the package's native code, or there is a warning."""

import pytest

from support.by_hand import Site, library

TORCH = """
import ctypes
ctypes.CDLL(__path__[0] + "/lib/libc10.so")
open(__path__[0] + "/imports", "a").write("imported ")
"""
TRIES = "try:\n    from . import one\nexcept ImportError:\n    pass\n"


@pytest.fixture
def site(tmp_path):
    """A module that finds libc10.so only once torch has loaded it."""
    site = Site(tmp_path)
    site.torch(TORCH)
    c10 = library(site.path / "torch/lib/libc10.so", "", "-Wl,-soname=libc10.so")
    site.module("demo.one", flags=["-Wl,--no-as-needed", "-xnone", c10])
    return site


@pytest.mark.parametrize(
    ("init", "message"),
    [
        (f"{TRIES}import torch", "`import demo` goes on without demo.one"),
        (
            f"import importlib.util\nimportlib.util.find_spec('torch')\n{TRIES}",
            "`import demo` goes on without demo.one",
        ),
        ("from . import one", "`import demo` fails on demo.one"),
        ("import sys\nsys.modules['torch']", "`import demo` fails"),
    ],
)
def test_a_package_that_needs_torch_first(site, init, message):
    site.write({"demo/__init__.py": init})

    (finding,) = site.verify().findings

    assert (finding.code, finding.severity) == ("torch-not-imported", "warning")
    assert finding.message == f"{message} unless torch is imported first."


@pytest.mark.parametrize("file", ["demo/ops/__init__.py", "wrapper.py"])
def test_a_fallback_in_an_inner_package_or_a_single_file(site, file):
    site.module("demo.ops.two", flags=["-Wl,--no-as-needed", "-xnone", site.path / "torch/lib/libc10.so"])
    script = f"open({str(site.path / 'ran')!r}, 'w')"
    site.write(
        {"demo/__init__.py": "", "script.py": script, file: TRIES.replace(". import one", "demo.ops import two")}
    )

    (finding,) = site.verify().findings

    name = "demo.ops" if "/" in file else "wrapper"
    assert finding.message == f"`import {name}` goes on without demo.ops.two unless torch is imported first."
    assert not (site.path / "ran").exists()


def test_a_broken_package_beside_its_module(tmp_path):
    site = Site(tmp_path)
    site.module("_demo")
    site.write({"demo/__init__.py": "from _demo import gone", "tests/__init__.py": "import not_installed"})

    (finding,) = site.verify().findings

    assert (finding.code, finding.severity) == ("import-failed", "warning")
    assert finding.message.startswith("`import demo` fails")


def test_a_package_that_tries_again_after_torch(site):
    site.write({"demo/__init__.py": f"{TRIES}import torch\n{TRIES}"})

    assert site.verify().findings == []


def test_a_sound_package_costs_no_second_import_of_torch(site):
    site.write({"demo/__init__.py": f"import torch\n{TRIES}"})

    assert site.verify().findings == []
    assert (site.path / "torch/imports").read_text() == "imported "


def test_a_load_that_fails_for_another_reason(site):
    site.library("demo/libfirst.so", "int first;")
    site.library("demo/libsecond.so", "extern int first; int *kept = &first;")
    loads = "with contextlib.suppress(OSError):\n    ctypes.CDLL(__path__[0] + '/libsecond.so')"
    site.write({"demo/__init__.py": f"import contextlib, ctypes, torch\n{loads}"})

    (finding,) = site.verify(receipt=site.receipt()).findings

    assert (finding.code, finding.severity) == ("import-failed", "warning")
    assert "undefined symbol: first" in finding.evidence[0]
