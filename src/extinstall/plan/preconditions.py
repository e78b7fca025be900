"""Reasons to refuse a build before it starts, other than its toolkit and its requirements."""

from __future__ import annotations

from typing import Sequence

from extinstall.environment.distributions import applicable
from extinstall.environment.model import Environment
from extinstall.model.archs import Arch
from extinstall.model.recipe import Feature, Recipe
from extinstall.model.recipe_lookup import smoke_tested
from extinstall.model.request import Request
from extinstall.plan.features import named_features, required_features
from extinstall.plan.model import Facts, Plan
from extinstall.plan.requirements import require_torch
from extinstall.reporting.errors import CannotBuild
from extinstall.source.fetch import Source
from extinstall.source.revision import best_revision, nearest_fix
from extinstall.toolchain.choose import require_cuda_torch


def refuse_early(request: Request, recipe: Recipe, target: Environment) -> None:
    """The refusals that need no source, so that they need no download."""
    torch = require_torch(target, recipe.name)
    named = named_features(request.features, recipe.features, recipe) if request.ref is None else []
    for name in named or (() if request.features else required_features(request, recipe, (), target)):
        if recipe.features[name].cuda:
            require_cuda_torch(
                torch, f"{recipe.name} --{name}", any(item.runs_nvcc for item in recipe.features.values())
            )


def refuse_known_failures(source: Source, features: Sequence[Feature], target: Environment) -> None:
    """A fork or a folder may have mended them, so it is tried."""
    recipe, location, names = source.recipe, source.location, [item.name for item in features]
    commit = source.commit if location.kind == "git" else None
    for failure in recipe.known_failures:
        is_meant = any(commit and len(ref) >= 7 and commit.startswith(ref) for ref in failure.refs) or (
            source.is_upstream and (not failure.refs or location.ref in failure.refs)
        )
        if is_meant and failure.feature in names and failure.hold_for(target):
            revision = best_revision(recipe, names, target)
            helps = failure.refs and revision and revision.ref not in failure.refs
            raise CannotBuild(
                "source-version-mismatch",
                f"{recipe.name} cannot build --{failure.feature} here: {failure.why}.",
                f"{nearest_fix(recipe, names, target) if helps else 'Leave that feature out. '}"
                "To try a patched copy, name it with --source.",
            )


def require_installed(features: Sequence[Feature], target: Environment) -> None:
    for feature in features:
        for item in (item for item in applicable(feature.needs_installed, target.markers) if not target.has(item)):
            raise CannotBuild(
                "missing-build-requirement",
                f"--{feature.name} links to {item}, which the target does not have.",
                f"Install {item} there first, or leave --{feature.name} out.",
            )


def require_python_header(facts: Facts) -> None:
    machine, target = facts.machine, facts.target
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
    recipe, wanted = source.recipe, [item for item in features if item.cuda]
    tested = smoke_tested(recipe, "cuda")
    untested = [f"--{item.name}" for item in wanted if not item.modules or not tested.issuperset(item.modules)]
    if untested or not wanted:
        what = "it" if recipe.generic else ", ".join(untested) or "a build without a CUDA feature"
        message = f"--require-gpu was given, but {recipe.name} has no GPU smoke test for {what}."
        raise CannotBuild("not-run", message, "Leave --require-gpu out, and run the package's own tests.")


def require_runnable_archs(plan: Plan) -> None:
    """An install is verified on the visible GPUs, so archs that miss one would be refused after the compile."""
    for gpu in plan.target.gpus if plan.cuda and any(item.kernels for item in plan.features) else ():
        if not any(arch.runs_on(gpu.capability) for arch in plan.archs):
            raise CannotBuild(
                "no-kernel-image",
                f"Code for {' '.join(map(str, plan.archs))} does not run on the {gpu.name} ({Arch(gpu.capability)}).",
                f"Add {Arch(gpu.capability)} to --arch. To build for other machines, use `extinstall build`, "
                "or hide this GPU with CUDA_VISIBLE_DEVICES.",
            )
