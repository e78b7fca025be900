"""The projects that a log can be recognised to be about: those with a recipe, and those in advice.toml."""

from __future__ import annotations

import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Mapping

from packaging.utils import canonicalize_name

from extinstall.diagnose.logs.signatures import catalogue
from extinstall.model.recipe import Feature, Recipe
from extinstall.model.recipe_lookup import shipped_recipes


@dataclass(frozen=True)
class Project:
    name: str
    #: Its name on the index, if what is there is this project.
    index: str | None = None
    #: Its git repository, as pip takes it.
    repository: str | None = None
    recipe: Recipe | None = None
    #: The feature that builds the module by which the project was found, if it is not built by default.
    feature: Feature | None = None
    #: It publishes wheels, which are the way to install it.
    prebuilt: bool = False
    #: pip's arguments for the copy of its source that calling projects usually carry, and have often changed.
    copy: tuple[str, ...] = ()


def project_named(word: str) -> Project | None:
    """The project that has this name, distribution, repository or module. `pkg.sub` and `pkg-cu120` stand for `pkg`."""
    projects, base = _by_alias(), re.sub(r"\..*|-cu\d+$", "", word)
    return projects.get(canonicalize_name(word)) or projects.get(canonicalize_name(base))


def project_of_function(name: str) -> Project | None:
    """The project whose name a function's name starts with, as `causal_conv1d_fwd` does."""
    words = name.split("_")
    return next(filter(None, (project_named("_".join(words[:count])) for count in range(len(words), 1, -1))), None)


def name_like(word: str) -> str | None:
    """The name on the index of a project that `word` is probably a misspelling of."""
    names = {project.index for project in _by_alias().values() if project.index}
    return next(iter(get_close_matches(canonicalize_name(word), sorted(names), cutoff=0.85)), None)


@lru_cache(maxsize=None)
def _by_alias() -> Mapping[str, Project]:
    aliases: dict[str, Project] = {}
    for name, table in catalogue().projects.items():
        index, repository = name if table.get("index") else None, table.get("git") and f"git+{table['git']}"
        project = Project(name, index, repository, prebuilt="prebuilt" in table, copy=(*table.get("copy", "").split(),))
        aliases.update(dict.fromkeys([name, *table.get("modules", ())], project))
    for recipe in shipped_recipes().values():
        if recipe.folder:  # It ships with extinstall, so no log of pip's is about it.
            continue
        repository = recipe.git and f"git+{recipe.git}"
        for feature in sorted(recipe.features.values(), key=lambda item: item.default):
            project = Project(recipe.name, recipe.index, repository, recipe, None if feature.default else feature)
            aliases.update(dict.fromkeys([*feature.modules, *feature.later_modules], project))
        names = [recipe.name, *recipe.distributions, *(name.partition(".")[0] for name in recipe.imports)]
        names += [recipe.git.rpartition("/")[2].partition(".")[0]] if recipe.git else []
        aliases.update(dict.fromkeys(names, Project(recipe.name, recipe.index, repository, recipe)))
    return {canonicalize_name(alias): project for alias, project in aliases.items()}
