"""Complete a package's features with the members of its groups, such as --all-contrib, that can be built here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Mapping, Sequence

from extinstall.environment.installed import InstalledCopy
from extinstall.model.recipe import Feature, with_needs
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.plan.features import choose_features, choose_switches
from extinstall.plan.preconditions import require_buildable
from extinstall.plan.shell_switches import assignments, requested_variables, switched_off
from extinstall.plan.toolchain import choose_toolchain
from extinstall.reporting import CannotBuild, Finding
from extinstall.source.model import Source
from extinstall.toolchain.choose_archs import without_too_old
from extinstall.toolchain.model import Facts


@dataclass(frozen=True)
class Selection:
    features: tuple[Feature, ...]
    #: The names of the features that the given wheel has, or else the installed copy.
    present: Sequence[str]
    #: A warning for each group that is left incomplete.
    warnings: tuple[Finding, ...]


def select_features(
    request: PackageRequest, options: RunOptions, source: Source, facts: Facts, installed: InstalledCopy | None
) -> Selection:
    """The features to build. A group that is asked for brings each member that would not be refused."""
    present = source.wheel.features if source.wheel else installed.features if installed else ()
    features, groups = choose_features(request, source, present, facts)
    if groups and not source.wheel:  # What is wrong without any member is not to be blamed on each of them.
        _require_possible(features, request, options, source, facts)
    known, warnings = {**source.recipe.features, **{item.name: item for item in features}}, []
    for group in groups:
        refusals = {}
        for name in group.includes:
            wider = with_needs([*(item.name for item in features), name], known)
            try:
                _require_wanted([item for item in wider if item not in features], request, source, facts)
                if not source.wheel:
                    _require_possible(wider, request, options, source, facts)
                features = wider
            except CannotBuild as refusal:
                refusals[name] = refusal.finding
        if refusals:
            warnings.append(_incomplete(group, refusals))
    return Selection(features, present, tuple(warnings))


def why_unwanted(feature: Feature, variables: Mapping[str, str]) -> str | None:
    """Why a group does not bring this feature, even where it can be built; None if it does."""
    if names := switched_off(feature, variables):
        return f"{assignments(names, variables)} turns --{feature.name} off."
    return feature.only_by_name and f"--{feature.name} is built only if named: {feature.only_by_name}."


def _require_wanted(added: Sequence[Feature], request: PackageRequest, source: Source, facts: Facts) -> None:
    """Refuse to add a feature that is not wanted, or any feature to a wheel."""
    variables = requested_variables(request, facts.environ)
    for feature in added:
        if source.wheel:
            raise CannotBuild("wheel-mismatch", f"This wheel has no --{feature.name}.", "Build from the source.")
        if reason := why_unwanted(feature, variables):
            raise CannotBuild("feature-dropped", reason, f"Ask for --{feature.name} by name.")


def _require_possible(
    features: Sequence[Feature], request: PackageRequest, options: RunOptions, source: Source, facts: Facts
) -> None:
    """Raise the refusal that a build of these features would meet."""
    require_buildable(source, features, facts.target)
    choose_switches(features, source, request)
    archs = choose_toolchain(request, options, source, features, facts).arch_choice
    if not options.checks.portable:  # Even if archs are named, what is installed must run on the visible GPUs.
        without_too_old(replace(archs, named=()), features, facts.target.gpus)


def _incomplete(group: Feature, refusals: Mapping[str, Finding]) -> Finding:
    """The warning that names the members which are left out. Refuses the group if that is all of them."""
    reasons = tuple(x.message if f"--{name}" in x.message else f"--{name}: {x.message}" for name, x in refusals.items())
    if refusals.keys() >= set(group.includes):
        first = next(iter(refusals.values()))
        raise CannotBuild(first.code, f"No feature of --{group.name} can be built here.", first.fix, reasons)
    message = f"--{group.name} leaves out {', '.join(f'--{name}' for name in refusals)}."
    return Finding("feature-dropped", message, "Ask for one by name to be told what would fix it.", reasons, "warning")
