"""Work out what an installed package should hold: from its receipt, or else from its files."""

from __future__ import annotations

import shlex
from pathlib import Path

from packaging.utils import canonicalize_name

from extinstall.findings import Finding
from extinstall.plan.archs import parse_archs
from extinstall.plan.features import with_needs
from extinstall.probe.distributions import Distribution
from extinstall.probe.target import Target
from extinstall.receipt import Receipt, read_receipt
from extinstall.recipe.load import all_recipes, recipe_for
from extinstall.recipe.model import Feature, Recipe, generic_recipe
from extinstall.request import CheckOptions
from extinstall.verify.binary import read_binary
from extinstall.verify.checks import verify
from extinstall.verify.files import libraries_of
from extinstall.verify.model import Outcome, Report, Subject, expected_modules


def verify_installed(name: str, target: Target, options: CheckOptions, work: Path) -> Report:
    name = canonicalize_name(name)
    recipe = all_recipes().get(name) or recipe_for(name) or generic_recipe(name)
    distribution = installed_copy(recipe, target)
    if distribution is None:
        fix = "Install it from its folder or URL." if recipe.generic else f"extinstall {recipe.name}"
        return _failed(recipe, Finding("not-installed", f"{name} is not installed in {target.python}.", fix))
    try:
        receipt = read_receipt(distribution)
    except ValueError as error:
        message = f"The receipt of {name} cannot be read: {error}."
        return _failed(recipe, Finding("bad-receipt", message, "Install it again with extinstall."))
    return verify(installed_subject(recipe, distribution, receipt, target), target, options, work)


def installed_copy(recipe: Recipe, target: Target) -> Distribution | None:
    return next((target.distributions[name] for name in recipe.distributions if name in target.distributions), None)


def installed_subject(recipe: Recipe, distribution: Distribution, receipt: Receipt | None, target: Target) -> Subject:
    if receipt is None:
        features = with_needs(features_in(recipe, distribution), recipe.features)
        due = features or tuple(item for item in recipe.features.values() if item.default and not item.cuda)
        modules = expected_modules(features, [name for item in due for name in item.modules], {})
        rebuild = (
            f"extinstall {'PATH_OR_URL' if recipe.generic else recipe.name} --python {shlex.quote(str(target.python))}"
        )
        return Subject(recipe, distribution, features, modules, rebuild)
    if receipt.recipe is None:
        recipe = generic_recipe(distribution.name)
    return Subject(
        recipe=recipe,
        distribution=distribution,
        features=[recipe.features.get(name, Feature(name)) for name in receipt.features],
        modules=receipt.modules,
        rebuild=receipt.command(target.python),
        archs=parse_archs(" ".join(receipt.archs), "the receipt") if receipt.archs else (),
        hashes=receipt.files,
    )


def features_in(recipe: Recipe, distribution: Distribution) -> list[str]:
    """The features whose modules it lists, for a package that something else installed."""
    libraries = libraries_of(distribution)
    shared = {name for item in recipe.features.values() if not item.cuda for name in item.modules}
    return [
        item.name
        for item in recipe.features.values()
        if any(name in libraries for name in item.modules)
        and (not item.kernels or all(_has_device_code(name, libraries) for name in shared & set(item.modules)))
    ]


def _has_device_code(name: str, libraries: dict[str, Path]) -> bool:
    try:
        return name in libraries and bool(read_binary(name, libraries[name]).archs)
    except ValueError:
        return False


def _failed(recipe: Recipe, finding: Finding) -> Report:
    return Report(recipe.name, None, {"files": Outcome.of([finding])})
