"""Work out what an installed package should hold: from its receipt, or else from its files."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

from packaging.utils import canonicalize_name

from extinstall.environment.distributions import Distribution, applicable
from extinstall.environment.model import Environment
from extinstall.environment.modules import direct_url, is_editable, libraries_of, without_sources
from extinstall.model.archs import recorded_archs
from extinstall.model.binary import read_binary
from extinstall.model.receipt import Receipt, read_receipt
from extinstall.model.recipe import Feature, Recipe, generic_recipe
from extinstall.model.recipe_lookup import all_recipes, recipe_for
from extinstall.plan.features import with_needs
from extinstall.reporting.findings import Finding
from extinstall.verify.copies import duplicates_of, installed_copy
from extinstall.verify.model import Outcome, Report, VerifySpec, expected_modules


def find_spec(name: str, target: Environment, demanded: bool) -> VerifySpec | Report:
    """A report if there is nothing to check. `demanded` says that the user named it."""
    name = canonicalize_name(name)
    recipe = all_recipes().get(name) or recipe_for(name) or generic_recipe(name)
    distribution = installed_copy(recipe.distributions, target)
    if distribution is None:
        fix = "Install it from its folder or URL." if recipe.generic else _command([recipe.name], target)
        return _report(recipe, Finding("not-installed", f"{name} is not installed in {target.python}.", fix))
    if any(item.name == recipe.namesake_requires for item in applicable(distribution.requires, target.markers)):
        message = f"The installed {name} {distribution.version} is an unrelated project of the same name."
        severity = "error" if demanded else recipe.python_only
        return _report(recipe, Finding("wrong-package", message, _command([recipe.name], target), (), severity))
    try:
        receipt = read_receipt(distribution)
    except ValueError as error:
        message = f"The receipt of {name} cannot be read: {error}."
        return _report(recipe, Finding("bad-receipt", message, "Install it again with extinstall."))
    subject = spec_of_installed(recipe, distribution, receipt, target)
    duplicates = duplicates_of(distribution, subject.recipe.distributions, target)
    return replace(subject, demanded=demanded or receipt is not None, duplicates=duplicates)


def spec_of_installed(
    recipe: Recipe, distribution: Distribution, receipt: Receipt | None, target: Environment
) -> VerifySpec:
    libraries = libraries_of(distribution, target.suffixes)
    if receipt is None:
        features = with_needs(features_in(recipe, libraries), recipe.features)
        due = features or tuple(item for item in recipe.features.values() if item.default and not item.cuda)
        modules = expected_modules(features, [name for item in due for name in item.modules], {})
        return VerifySpec(
            recipe, distribution, libraries, features, modules, _anew(recipe, distribution, features, target)
        )
    if receipt.recipe is None:
        recipe = generic_recipe(distribution.name)
    if receipt.source.get("editable"):  # The checkout may hold builds that are not this install's.
        receipt = without_sources(receipt)
        libraries = {
            name: path for name, path in libraries.items() if name in receipt.modules or str(path) in receipt.files
        }
    return VerifySpec(
        recipe=recipe,
        distribution=distribution,
        libraries=libraries,
        features=[recipe.features.get(name, Feature(name)) for name in receipt.features],
        modules=receipt.modules,
        rebuild=_command(["repair", recipe.name], target, distribution),
        archs=recorded_archs(receipt.archs),
        receipt=receipt,
    )


def features_in(recipe: Recipe, libraries: Mapping[str, Path]) -> list[str]:
    """The features whose modules it lists, for a package that something else installed."""
    shared = {name for item in recipe.features.values() if not item.cuda for name in item.modules}
    return [
        item.name
        for item in recipe.features.values()
        if any(name in libraries for name in item.modules)
        and (not item.kernels or all(_has_device_code(name, libraries) for name in shared & set(item.modules)))
    ]


def _anew(recipe: Recipe, distribution: Distribution, features: Sequence[Feature], target: Environment) -> str:
    """How to replace a copy that another installer made, from the same source where that is on record."""
    origin = direct_url(distribution)
    url, vcs = str(origin.get("url", "")), origin.get("vcs_info")
    source = f"git+{url}@{vcs.get('commit_id')}" if isinstance(vcs, dict) else "" if url.endswith(".whl") else url
    how = ["-e"] if is_editable(origin) else []
    if not recipe.generic:
        place = ["--source", source] if source else []
        return _command([recipe.name, *place, *how, *(f"--{item.name}" for item in features)], target, distribution)
    command = _command([*how, source or "PATH_OR_URL"], target, distribution)
    return command if source else f"Install a build of {recipe.name} for this torch, or make one: {command}"


def _command(words: Sequence[str], target: Environment, distribution: Distribution | None = None) -> str:
    return shlex.join(["extinstall", *words, *target.options_for(distribution)])


def _has_device_code(name: str, libraries: Mapping[str, Path]) -> bool:
    try:
        return name in libraries and bool(read_binary(name, libraries[name]).archs)
    except ValueError:
        return False


def _report(recipe: Recipe, finding: Finding) -> Report:
    return Report(recipe.name, None, {"files": Outcome.of([finding], ran=False)})
