"""`uninstall`: remove distributions from the target, all or none, and never torch or what it needs."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Collection, Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from extinstall.environment.distributions import Distribution, listed_files
from extinstall.environment.installed import own_copies
from extinstall.environment.model import Environment
from extinstall.environment.modules import direct_url, is_editable, libraries_of
from extinstall.environment.transaction import require_changeable, require_writable, transaction
from extinstall.model.config import find_config
from extinstall.model.recipe_lookup import all_recipes, recipe_for
from extinstall.model.request import RunOptions
from extinstall.model.versions import applicable
from extinstall.pipeline.context import Context, locked_environment
from extinstall.reporting import CannotBuild, Finding, Reporter, UsageError, suggest


def uninstall(words: Sequence[str], options: RunOptions, reporter: Reporter) -> list[str]:
    """Remove every copy that the target's own folders have of these recipes or distributions.

    Returns the paths of their metadata. As with pip, a name that is not installed is only warned of.
    """
    wanted = {name: _distribution_names(name) for name in map(_name_in, words)}
    with locked_environment(options, reporter, verifying=False) as context:
        target = context.target
        firsts = (next((item for item in target.copies if item.name in names), None) for names in wanted.values())
        if target.place or {item.root for item in firsts if item} != {target.user_site}:
            return _uninstall(wanted, context)
    return uninstall(words, replace(options, user=True), reporter)  # They were installed with --user.


def _uninstall(wanted: dict[str, Sequence[str]], context: Context) -> list[str]:
    target, reporter = context.target, context.reporter
    _refuse_torch({name for names in wanted.values() for name in names}, target)
    found = {name: own_copies(names, target) for name, names in wanted.items()}
    for name in (name for name, copies in found.items() if not copies):
        reporter.finding(_absent(name, wanted[name], target))
    leaving = list(dict.fromkeys(item for copies in found.values() for item in copies))
    if not leaving:
        return []
    _require_removable(leaving, context)
    names = {item.name for item in leaving}
    staying = [item for item in target.copies if item not in leaving]
    findings = [*_left_behind(leaving, staying), *_dependents(names, staying, target), *_declared(names)]
    # Packages overwrite each other's stray files, and those of one namespace share its __init__.py.
    files = {name for item in leaving for name in item.files}
    sharing = [item for item in target.own_copies if item.name not in names and not files.isdisjoint(item.files)]

    reporter.step(f"Uninstalling {', '.join(f'{item.name} {item.version}' for item in leaving)}")
    with transaction([], names, sharing, [], target, context.work, reporter):
        reporter.committing()
    for finding in findings:
        reporter.finding(finding)
    return [str(item.info) for item in leaving]


def _name_in(word: str) -> str:
    """The name in an argument. As with pip, it may have extras and a version, which are ignored."""
    try:
        return canonicalize_name(Requirement(word).name)
    except InvalidRequirement:
        raise UsageError("bad-usage", f"'{word}' is not a package's name.", "`extinstall list` shows them.") from None


def _distribution_names(name: str) -> Sequence[str]:
    """A recipe stands for each name that its package may be installed under."""
    recipe = all_recipes().get(name)
    return recipe.distributions if recipe else [name]


def _refuse_torch(names: Collection[str], target: Environment) -> None:
    named = (item for item in target.copies if item.name in names)
    torches = {"torch", *(item.name for item in named if "torch/version.py" in item.files)}  # A vendor may rename it.
    needed = {canonicalize_name(item.name) for item in target.closure(map(Requirement, torches))}
    for name in sorted(needed.intersection(names)):
        message = "extinstall never changes torch" + ("." if name in torches else f", which needs {name}.")
        raise CannotBuild("not-removable", message, "If you mean to remove it, use the installer that put it there.")


def _absent(name: str, distributions: Collection[str], target: Environment) -> Finding:
    """The warning for a name that the target's own folders lack. Refuses if Python would still find it."""
    for other in (item for item in target.copies if item.name in distributions):
        fix = "Uninstall it in the environment that has that folder."
        if other.root == target.user_site:
            fix = f"Remove it on its own: {replace(target, place=()).command('uninstall', name, of=other)}"
        raise CannotBuild("not-removable", f"{other.name} is in {other.root}, and not in {target.site}.", fix)
    module = name.replace("-", "_")
    patterns = (f"{module}/__init__.*", f"{module}.*so")
    for path in (path for site in target.sites for pattern in patterns for path in site.glob(pattern)):
        raise _not_a_distribution(name, path, target)
    fix = f"{suggest(name, target.distributions)}`{target.command('list')}` shows the extensions that are."
    return Finding("not-installed", f"{name} is not installed in {target.site}.", fix, severity="warning")


def _not_a_distribution(name: str, path: Path, target: Environment) -> CannotBuild:
    owners = (item for item in target.own_copies if path in (item.root / file for file in item.files))
    owner = next(owners, None)
    fix = target.command("uninstall", owner.name) if owner else "Delete it yourself, if nothing needs it."
    message = f"No distribution is named {name}, and {path} belongs to {owner.name if owner else 'none'}."
    return CannotBuild("not-removable", message, fix)


def _require_removable(leaving: Sequence[Distribution], context: Context) -> None:
    target = context.target
    require_changeable(target, context.index, context.options.break_system_packages)
    for item in leaving:
        if item.lines("INSTALLER")[:1] == ["conda"]:
            message = f"conda installed {item.name}, and would go on taking it for installed."
            raise CannotBuild("not-removable", message, f"Remove it with conda: conda remove {item.name}")
        if item.root in target.sites and not item.files:
            message = f"{item.info} does not say which files belong to {item.name}."
            raise CannotBuild("not-removable", message, "Use the installer that put it there, or delete them yourself.")
    folders = {path.parent for item in leaving for path in listed_files(item)}
    require_writable((folder for folder in folders if any(site in folder.parents for site in target.sites)), target)


def _left_behind(leaving: Sequence[Distribution], staying: Sequence[Distribution]) -> Iterator[Finding]:
    """The copies that Python will find instead, and the compiled modules that stay in an editable one's folder."""
    names = {item.name for item in leaving}
    for item in (item for item in staying if item.name in names):
        message = f"Python still finds another {item.name}, {item.version} in {item.root}."
        yield Finding("duplicate-install", message, "Uninstall it there, if it is to go too.", severity="warning")
    for item in (item for item in leaving if is_editable(direct_url(item))):
        if modules := tuple(map(str, libraries_of(item).values())):
            message = f"{item.name} was editable. Its folder stays as it is, with these compiled modules."
            yield Finding("usage", message, evidence=modules, severity="note")


def _dependents(names: Collection[str], staying: Sequence[Distribution], target: Environment) -> Iterator[Finding]:
    """A warning for each removed distribution that another requires, by its metadata or by its recipe."""
    required: dict[str, set[str]] = {item.name: set() for item in staying}
    for item in staying:
        recipe = recipe_for(item.name)
        needs = applicable([*item.requires, *(recipe.needs if recipe else ())], target.markers)
        required[item.name].update(canonicalize_name(need.name) for need in needs)
    for name in sorted({*names} - required.keys()):
        if others := [other for other in required if name in required[other]]:
            message = f"{name} is gone, and is required by {', '.join(others)}."
            fix = f"Install it again, or remove those too: {target.command('uninstall', *others)}"
            yield Finding("dependency-changed", message, fix, severity="warning")


def _declared(names: Collection[str]) -> Iterator[Finding]:
    with contextlib.suppress(UsageError):  # A mistake in the project's config is no reason to keep a package.
        config = find_config()
        for item in config.packages if config else ():
            if set(_distribution_names(item.name)) & set(names):
                message = f"{item.file} declares {item.name}, so `extinstall sync` will install it again."
                yield Finding("usage", message, "To drop it for good, delete its table there.", severity="note")
