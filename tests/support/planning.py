"""Made-up targets, machines and sources for the planner. None of their paths exists, and planning may not look."""

import contextlib
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from packaging.requirements import Requirement

from extinstall.environment.machine import Machine
from extinstall.environment.model import Environment
from extinstall.model.recipe import generic_recipe
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.spec import Location, PackageSpec
from extinstall.model.torch import Torch
from extinstall.plan.fingerprint import wheel_key
from extinstall.plan.planner import make_plan
from extinstall.source.model import Source
from extinstall.source.project import Metadata, Project
from extinstall.source.setup_py import SetupPy
from extinstall.toolchain.model import Compiler, Facts, Origin, Toolkit

PREFIX = Path("/env")
TORCH = Torch("2.9.0", "13.0", PREFIX / "torch", cxx11_abi=True)
TORCH_HEADERS = frozenset({"cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h"})
_WAYS_TO_LOOK = (
    "builtins.open",
    "io.open",
    "os.open",
    "os.stat",
    "os.lstat",
    "os.scandir",
    "os.listdir",
    "subprocess.Popen",
)


def installed(name, version, requires=(), receipt=None):
    """Stands in for a `Distribution`."""
    return SimpleNamespace(name=name, version=version, requires=requires, receipt=receipt, files={})


def target(torch=TORCH, *, python="3.11.7", packages=(), root=PREFIX, **changes):
    tools = (installed("pip", "25.3"), installed("setuptools", "80.0"))
    made = Environment(
        python=root / "bin/python",
        origin="--python",
        executable=root / "bin/python",
        suffixes=(".cpython-311-x86_64-linux-gnu.so", ".so"),
        user_site=None,
        prefix=root,
        markers={
            "python_full_version": python,
            "python_version": python.rpartition(".")[0],
            "platform_machine": "x86_64",
        },
        path=(root / "site",),
        scheme={"platlib": f"{root}/site", "purelib": f"{root}/site", "scripts": f"{root}/bin"},
        include=root / "include",
        compiler="gcc",
        externally_managed=False,
        copies=(*packages, *tools),
        torch=torch,
        gpus=(),
        driver=None,
        driver_failed=False,
    )
    return replace(made, **changes)


def toolkit(version="13.0", **changes):
    made = Toolkit(Path(f"/cuda-{version}/bin/nvcc"), version, "PATH", system_headers=TORCH_HEADERS, build=version)
    return replace(made, **changes)


def compiler(major=12, origin=Origin.DEFAULT):
    return Compiler((f"g++-{major}",), (f"gcc-{major}",), "gcc", major, origin, identity=str(major))


def facts(**changes):
    """A machine that can build: a CUDA torch, its toolkit and a compiler, with no GPU and no network."""
    machine = Machine(cores=4, memory=64 << 30, ninja=Path("/bin/ninja"), python_header=True)
    return replace(Facts(target(), machine, {}, Path("/cache"), False, (toolkit(),), (compiler(),)), **changes)


def source(recipe=None, words=(), *, spec="demo", metadata=None, **changes):
    """A project whose setup.py imports torch and holds these `words`. With no `recipe`, it gets the generic one."""
    recipe, named = recipe or generic_recipe("demo"), Requirement(spec)
    flags = frozenset(word for word in words if word.startswith("--"))
    setup = SetupPy(frozenset({"torch", *words}), frozenset({"torch"}), flags=flags)
    location = Location("folder", "/demo")
    made = Source(
        spec=PackageSpec(named.name, recipe, tuple(named.extras), named.specifier, location),
        location=location,
        work=Path("/work"),
        root=Path("/work/source"),
        tree=Path("/work/source"),
        project=Project(metadata or Metadata("demo", "1.0", requires=()), setup, has_cuda_sources=True),
        recipe=recipe,
        digest="a" * 64,
    )
    return replace(made, **changes)


def plan(source, facts, installed=None, **asked):
    """`asked` are fields of `PackageRequest` and of `RunOptions`."""
    of_run = {item.name: asked.pop(item.name) for item in fields(RunOptions) if item.name in asked}
    request = PackageRequest("demo", **asked)
    with no_files():
        return make_plan(
            request, RunOptions(**of_run), source, replace(facts, environ={**facts.environ, **request.env}), installed
        )


def key(plan, staged=()):
    with no_files():
        return wheel_key(plan, staged)


@contextlib.contextmanager
def no_files():
    """Within the block, looking at a file or starting a program fails the test."""
    with contextlib.ExitStack() as stack:
        for name in _WAYS_TO_LOOK:
            stack.enter_context(mock.patch(name, side_effect=AssertionError(f"planning called {name}")))
        yield
