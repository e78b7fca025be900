"""Read what the user asks for with a recipe's variables, set in the shell or with --env."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Iterable, Iterator, Mapping

from extinstall.model.recipe import Feature, Recipe
from extinstall.model.request import PackageRequest
from extinstall.reporting import CannotBuild, redact_variable

_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")


def requested_variables(request: PackageRequest, environ: Mapping[str, str]) -> Mapping[str, str]:
    """The variables that count as part of the request. A repair repeats an earlier one, whatever this shell has."""
    return request.env if request.is_repair else environ


def switched_on(recipe: Recipe, request: PackageRequest, environ: Mapping[str, str]) -> dict[str, str]:
    """Map each feature that variables select to a sentence that says which ones do."""
    variables, found = requested_variables(request, environ), {}
    for feature in () if recipe.generic else recipe.features.values():
        if names := selectors(feature, variables):
            found[feature.name] = f"{assignments(names, variables)} selects --{feature.name} of {recipe.name}."
    return found


def selectors(feature: Feature, variables: Mapping[str, str]) -> list[str]:
    """The variables that select the feature: its `env` if all of that is set, and any of its `selected_by`."""
    has_env = all(_means(variables.get(name), value) for name, value in feature.env.items())
    return [*(feature.env if has_env else ()), *(x for x in feature.selected_by if _means(variables.get(x), "1"))]


def switched_off(feature: Feature, variables: Mapping[str, str]) -> list[str]:
    """The feature's variables that are set to 0, where 1 would switch it on."""
    return [name for name in feature.variables if is_off(variables.get(name)) and not is_off(feature.env.get(name))]


def is_off(value: str | None) -> bool:
    return _means(value, "0")


def assignments(names: Iterable[str], variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={redact_variable(name, variables[name])}" for name in names)


@contextlib.contextmanager
def blaming_switches(recipe: Recipe, request: PackageRequest, environ: Mapping[str, str]) -> Iterator[None]:
    """Add to a refusal which variables selected features, since an image may have set them without the user knowing."""
    try:
        yield
    except CannotBuild as error:
        if said := switched_on(recipe, request, environ).values():
            fix = f"{error.finding.fix} To leave out a feature that a variable selects, unset that variable."
            error.finding = replace(error.finding, fix=fix, evidence=(*error.finding.evidence, *said))
        raise


def _means(value: str | None, wanted: str) -> bool:
    """Whether a variable has the wanted value, taking 1, true, yes and on as the same, and likewise their opposites."""
    if value is None:
        return False
    return value == wanted or any(value.lower() in words and wanted.lower() in words for words in (_ON, _OFF))
