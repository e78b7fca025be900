"""Work out what an installed package should hold: from its receipt, or else from its files."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping, Sequence
from urllib.parse import quote

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from extinstall.environment.distributions import Distribution
from extinstall.environment.installed import duplicates_of, find_distribution
from extinstall.environment.model import Environment
from extinstall.environment.modules import direct_url, features_in, is_editable, libraries_of, module_name
from extinstall.model.archs import recorded_archs
from extinstall.model.receipt import Receipt, read_receipt
from extinstall.model.recipe import Feature, Recipe, expected_modules, generic_recipe, with_needs
from extinstall.model.recipe_lookup import all_recipes, recipe_for
from extinstall.model.versions import applicable
from extinstall.reporting import Finding
from extinstall.verify.model import Outcome, Report, VerifySpec


def find_spec(name: str, target: Environment, demanded: bool) -> VerifySpec | Report:
    """The spec of an installed package, or a report of why it cannot be checked. `demanded`: named or declared."""
    name = canonicalize_name(name)
    recipe = all_recipes().get(name) or recipe_for(name) or generic_recipe(name)
    distribution = find_distribution(recipe.distributions, target)
    if distribution is None and recipe.part_of == name and name in target.distributions:
        recipe = generic_recipe(name)  # Built from its repository, the whole is one distribution.
        distribution = target.distributions[name]
    if distribution is None:
        fix = "Install it from its folder or URL." if recipe.generic else target.command(recipe.name)
        return _report(recipe, Finding("not-installed", f"{name} is not installed in {target.python}.", fix))
    if any(item.name == recipe.namesake_requires for item in applicable(distribution.requires, target.markers)):
        message = f"The installed {name} {distribution.version} is an unrelated project of the same name."
        severity = "error" if demanded else recipe.python_only
        return _report(recipe, Finding("wrong-package", message, target.command(recipe.name), (), severity))
    try:
        receipt = read_receipt(distribution.info)
    except ValueError as error:
        message = f"The receipt of {name} cannot be read: {error}."
        fix = spec_of_installed(recipe, distribution, None, target).rebuild
        return _report(recipe, Finding("bad-receipt", message, fix))
    spec = spec_of_installed(recipe, distribution, receipt, target)
    duplicates = duplicates_of(distribution, spec.recipe.distributions, target)
    return replace(spec, demanded=demanded or receipt is not None, duplicates=duplicates)


def spec_of_installed(
    recipe: Recipe, distribution: Distribution, receipt: Receipt | None, target: Environment
) -> VerifySpec:
    libraries = libraries_of(distribution, target.suffixes)
    if receipt is None:
        features = with_needs(features_in(recipe, libraries), recipe.features)
        expected = features or tuple(item for item in recipe.features.values() if item.default and not item.cuda)
        modules = expected_modules(features, [name for item in expected for name in item.modules], {})
        fix, is_command = _reinstall_fix(recipe, distribution, features, target)
        return VerifySpec(recipe, distribution, libraries, features, modules, fix, is_command)
    unused = recipe.file if receipt.recipe is None and not recipe.shipped else None
    if receipt.recipe is None:
        recipe = generic_recipe(distribution.name)
    modules = {module_name(name): has_kernels for name, has_kernels in receipt.modules.items()}
    if receipt.is_editable:  # The checkout may hold builds that are not this install's.
        receipt = receipt.without_sources()
        libraries = {name: path for name, path in libraries.items() if name in modules or str(path) in receipt.files}
    return VerifySpec(
        recipe=recipe,
        distribution=distribution,
        libraries=libraries,
        features=[recipe.features.get(name, Feature(name)) for name in receipt.features],
        modules=modules,
        rebuild=target.command("repair", recipe.name, of=distribution),
        archs=recorded_archs(receipt.archs),
        receipt=receipt,
        unused_recipe=unused,
    )


def _reinstall_fix(
    recipe: Recipe, distribution: Distribution, features: Sequence[Feature], target: Environment
) -> tuple[str, bool]:
    """The fix for a copy that another installer made, and whether it is a command. It keeps the source or version."""
    origin = direct_url(distribution)
    source, words = _source_of(origin), ["-e"] if is_editable(origin) else []
    if recipe.generic:
        words.append(source or "PATH_OR_URL")
    else:
        same = [recipe.name, "--source", source] if source else _same_release(recipe, distribution.version)
        words = [*same, *words, *(f"--{feature.name}" for feature in features)]
    command = target.command(*words, of=distribution)
    if recipe.generic and not source:
        return f"Install a build of {recipe.name} {distribution.version} for this torch, or make one: {command}", False
    return command, True


def _source_of(origin: Mapping[str, Any]) -> str:
    """The source that a direct_url.json names, as a package argument; empty for a wheel, or if there is none."""
    url, vcs = str(origin.get("url", "")), origin.get("vcs_info")
    source = f"git+{url}@{vcs.get('commit_id')}" if isinstance(vcs, dict) else "" if url.endswith(".whl") else url
    inner = origin.get("subdirectory")
    return f"{source}#subdirectory={quote(str(inner))}" if source and inner else source


def _same_release(recipe: Recipe, installed: str) -> list[str]:
    """The arguments that ask upstream for the installed version; only the name if upstream has no such release."""
    try:
        version = Version(installed)
    except InvalidVersion:
        return [recipe.name]
    if recipe.index and not version.is_devrelease:  # A wheel's local part, as in 2.1.2+pt24cu121, is no sdist's.
        return [f"{recipe.name}=={version.public}"]
    tags = (item.ref for item in recipe.revisions if item.ref in (version.public, f"v{version.public}"))
    return next(([recipe.name, "--ref", tag] for tag in tags if tag), [recipe.name])


def _report(recipe: Recipe, finding: Finding) -> Report:
    return Report(recipe.name, None, {"files": Outcome.of([finding], ran=False)})
