"""Reasons to refuse a build before it starts, other than its toolkit and its requirements."""

from __future__ import annotations

from typing import Sequence

from extinstall.errors import CannotBuild
from extinstall.plan.features import named_features
from extinstall.plan.model import Facts
from extinstall.plan.requirements import require_torch
from extinstall.plan.toolkit import require_cuda_torch
from extinstall.probe.target import Target
from extinstall.recipe.model import Feature, Recipe
from extinstall.request import Request
from extinstall.source.acquire import Source


def refuse_early(request: Request, recipe: Recipe, target: Target) -> None:
    """The refusals that need no source, so that they need no download."""
    torch = require_torch(target, recipe.name)
    for name in named_features(request.features, recipe.features, recipe) if request.ref is None else ():
        if recipe.features[name].cuda:
            require_cuda_torch(torch, f"{recipe.name} --{name}")


def require_tools(facts: Facts, source: Source) -> None:
    machine, target = facts.machine, facts.target
    # A plain C extension needs no C++ compiler.
    missing = [name for name in machine.missing_compilers if source.project.uses_torch or name != machine.cxx[0]]
    if missing:
        raise CannotBuild(
            "compiler-missing",
            f"The build needs {' and '.join(dict.fromkeys(missing))}, which this machine does not have.",
            "Install a C++ compiler (`apt-get install g++`, `dnf install gcc-c++`), or set CC and CXX.",
        )
    if not machine.python_header:
        raise CannotBuild(
            "missing-python-header",
            f"The target's Python has no development headers: {target.include} holds no Python.h.",
            f"Install them, as with `apt-get install python{target.markers['python_version']}-dev`.",
        )


def require_gpu(facts: Facts, source: Source, features: Sequence[Feature]) -> None:
    if not facts.target.gpus:
        raise CannotBuild(
            "no-gpu",
            "--require-gpu was given, and no GPU is visible.",
            "Build without it here, and run `extinstall verify NAME --require-gpu` where there is one.",
        )
    if source.recipe.smoke is None or not any(item.cuda for item in features):
        reason = "has no recipe, and so no test" if source.recipe.generic else "is being built without a CUDA feature"
        raise CannotBuild(
            "not-run",
            f"--require-gpu was given, but {source.recipe.name} {reason} to run on a GPU.",
            "Leave --require-gpu out.",
        )
