"""What a plan rests on, beside the request and the target."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from extinstall.model.recipe_lookup import own_recipe_folders
from extinstall.plan.model import Plan
from extinstall.plan.variables import COMPILER_VARIABLES


@dataclass(frozen=True)
class Inputs:
    files: frozenset[Path]
    variables: frozenset[str]


def inputs_of(plans: Sequence[Plan]) -> Inputs | None:
    """None if only a network can tell whether a source is still the same, as for a branch."""
    each = [inputs for inputs in map(_inputs_of, plans) if inputs]
    files, variables = (item.files for item in each), (item.variables for item in each)
    return Inputs(frozenset().union(*files), frozenset().union(*variables)) if len(each) == len(plans) else None


def _inputs_of(plan: Plan) -> Inputs | None:
    source, location = plan.source, plan.source.location
    is_fixed = {
        "folder": bool(source.files),
        "index": True,  # An installed version is kept.
        "git": location.ref is not None and len(location.ref) >= 7 and source.digest.startswith(location.ref),
        "archive": "://" not in location.where or location.sha256 is not None,
    }[location.kind]
    named = [location.where] if location.where.startswith("/") and location.kind != "git" else []  # It may be a link.
    named += [f"{plan.request.cuda_home}/bin/nvcc"] if plan.request.cuda_home else []
    named += [str(path) for path in (*own_recipe_folders(), source.recipe.file) if path]
    variables = {word for word in source.project.setup.words if word.isidentifier() and word.isupper()}
    files = frozenset({*source.files, *map(Path, named)})
    return Inputs(files, frozenset({*variables, *COMPILER_VARIABLES})) if is_fixed else None
