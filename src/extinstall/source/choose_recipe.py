"""Choose the recipe of a source, and warn of a user's recipe that seems meant for it and is not used."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, Iterator

from extinstall.model.recipe import Recipe, generic_recipe
from extinstall.model.recipe_lookup import all_recipes, recipe_for, unread_recipes
from extinstall.model.spec import Location, PackageSpec
from extinstall.reporting import CannotBuild, Finding
from extinstall.source.project import Project, project_name


def choose_recipe(spec: PackageSpec, project: Project, location: Location, is_wheel: bool) -> Recipe:
    """Choose the source's recipe, or refuse a wrong package. The name is not enough: PyPI's apex is another one.

    So its setup.py must have the recipe's switches too, unless the source is a wheel, upstream's own, or at the place
    that a user's recipe names.
    """
    name = project.metadata.name
    recipe = spec.recipe or _only(map(recipe_for, [name] if name else project.setup.possible_names))
    if not (recipe or name or spec.name):  # Its setup.py computes the name.
        recipe = _only(item for item in all_recipes().values() if _is_its_own_source(location, item))
    if recipe and name in (None, *recipe.distributions):
        is_vouched_for = is_wheel or _is_known_upstream(location, spec.recipe) or _is_its_own_source(location, recipe)
        if is_vouched_for or recipe.fits(project.setup.words):
            return recipe
    if spec.recipe is None and (spec.name is None or name in (None, spec.name)):
        fallback = project_name(Path(location.subdirectory or location.where).stem)
        return generic_recipe(name or spec.name or fallback or "source", bool(name or spec.name))
    if recipe and name in (None, *recipe.distributions):
        reason = f"its setup.py has none of {recipe.name}'s build switches"
    else:
        reason = f"it is the project '{name}'"
    fix = f"Name a copy of {spec.name}, or give this source alone as the target to build it without a recipe."
    if recipe and _is_its_own_source(location, recipe):
        fix = _naming_fix(name, recipe)
    raise CannotBuild("wrong-package", f"{location} is not {spec.name}: {reason}.", fix)


def unused_recipes(chosen: Recipe, project: Project, location: Location) -> Iterator[Finding]:
    """For a source that gets no recipe, a warning for each of the user's that has its name or names its place."""
    if not chosen.generic:
        return
    name = project.metadata.name
    names = {chosen.name, *(() if name else project.setup.possible_names)}
    for recipe in (item for item in all_recipes().values() if not item.shipped):
        if not (any(map(recipe.is_named, names)) or _is_its_own_source(location, recipe)):
            continue
        if name is None:
            why, fix = "setup.py computes the package's name", f"Ask for {recipe.name}, with this source as --source."
        elif name not in recipe.distributions:
            why, fix = f"this is the project '{name}'", _naming_fix(name, recipe)
        else:
            why = f"this setup.py reads none of {', '.join(sorted(recipe.switches))}"
            fix = "If the recipe is for this source, give its features only a `flag` or an `env` that setup.py reads."
        yield _unused(recipe.file, why, fix)
    for top, file in unread_recipes(location.project_folder, names) if location.kind == "folder" else ():
        yield _unused(file, "it belongs to another project than the current folder does", f"Run extinstall in {top}.")


def _unused(file: Path | None, why: str, fix: str) -> Finding:
    message = f"The recipe {file} is not used, and none of its checks will run: {why}."
    return Finding("usage", message, fix, severity="warning")


def _naming_fix(name: str | None, recipe: Recipe) -> str:
    return f'If {recipe.file} is for this source, give it distributions = ["{name}"].'


def _is_known_upstream(location: Location, recipe: Recipe | None) -> bool:
    """Whether this is where the recipe's checked releases came from. Missing switches then mean upstream changed."""
    return bool(recipe and recipe.last_checked and (location.kind == "index" or location.where == recipe.git))


def _is_its_own_source(location: Location, recipe: Recipe) -> bool:
    """Whether this is a user's recipe, and names this folder or repository as its source."""
    if recipe.shipped:
        return False
    if location.kind == "folder":
        return recipe.folder is not None and recipe.folder.resolve() == location.project_folder.resolve()
    return location.where == recipe.git and not location.subdirectory


def _only(recipes: Iterable[Recipe | None]) -> Recipe | None:
    """The recipe that all of these are; None if they differ."""
    first, *others = [*recipes] or [None]
    return first if all(item is first for item in others) else None
