"""Get what a package needs in order to be built and to run."""

from __future__ import annotations

from typing import Iterable, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall.build.backend import ask_build_requires, ask_metadata
from extinstall.build.build_env import BuildEnv, make_build_env
from extinstall.environment.distributions import Distribution
from extinstall.environment.model import Environment
from extinstall.environment.staging import stage_wheel
from extinstall.model.recipe_lookup import recipe_for
from extinstall.model.versions import allows, applicable
from extinstall.pipeline.context import Context
from extinstall.pipeline.overlay import Dependencies, Overlay
from extinstall.plan.model import Plan
from extinstall.plan.requirements import build_requirements, runtime_requirements
from extinstall.reporting import CannotBuild, Finding
from extinstall.source.model import Source
from extinstall.source.project import Metadata
from extinstall.source.submodules import fetch_submodules, fill_submodules


class VersionConflict(CannotBuild):
    """Two packages of one command do not go together."""

    def __init__(self, message: str) -> None:
        super().__init__("dependency-conflict", message, "Name versions that go together.")


def prepare_build(plan: Plan, overlay: Overlay, context: Context) -> tuple[BuildEnv, Dependencies]:
    """All that comes before compiling: submodules, the build environment, and the package's own dependencies."""
    source, project = plan.source, plan.source.project
    if submodules := {path for feature in plan.features for path in feature.submodules}:
        fetch_submodules(source.root, plan.options.offline, only=submodules)
    if not source.recipe.shipped:  # A shipped recipe names those that it needs.
        fill_submodules(source, plan.options.offline, context.reporter)

    def build_env_with(requirements: Sequence[Requirement]) -> BuildEnv:
        lacking = _from_index(requirements, plan, overlay)
        return make_build_env(plan, [*lacking, *_as_staged(lacking, overlay)], overlay.wheels, context.resolver)

    build_env = build_env_with(plan.build_requires)
    if not project.states_build_requires:
        asked = ask_build_requires(plan, build_env)
        requirements = build_requirements(source, plan.facts, plan.options, plan.delivery.min_setuptools, asked)
        if set(requirements) != set(plan.build_requires):
            build_env = build_env_with(requirements)
    metadata = None if _states_enough(source, context) else ask_metadata(plan, build_env)
    return build_env, resolve_dependencies(metadata or project.metadata, plan, overlay, context)


def resolve_dependencies(
    metadata: Metadata, plan: Plan, overlay: Overlay, context: Context, known: Dependencies | None = None
) -> Dependencies:
    """Stage the dependencies that the target lacks. `known` is an earlier answer, used if the needs are the same."""
    earlier, target = overlay.dependencies, context.target
    context.constraints.require_allowed(metadata.name, metadata.version)
    own = _from_index(runtime_requirements(metadata, plan.source, target, plan.features), plan, overlay)
    needs = earlier.needs.union(own)
    for resolved in (known, earlier):
        if resolved and resolved.needs == needs:
            return resolved
    if plan.options.no_deps:
        return Dependencies(needs, earlier.wheels)
    return stage_dependencies(needs, overlay, context, plan.name, metadata.name)


def stage_dependencies(
    needs: frozenset[Requirement],
    overlay: Overlay,
    context: Context,
    needed_by: str | None = None,
    installs_as: str | None = None,
) -> Dependencies:
    """Resolve all of `needs` together, stage what the target lacks, and warn of each version that is replaced.

    `needed_by` is the package that they are for, or None for the command's own lines.
    """
    target, ordinary = context.target, overlay.ordinary
    files = context.resolver.for_running(sorted(needs, key=str), installs_as, ordinary.terms)
    wheels = [stage_wheel(file, target, context.work) for file in files]
    reported = {wheel.installed for wheel in overlay.dependencies.wheels}
    for wheel in wheels:
        _refuse_namesake(wheel.distribution, needed_by, target)
        is_other_version = target.version_of(wheel.distribution.name) not in (None, wheel.distribution.version)
        if is_other_version and wheel.installed not in reported:
            context.reporter.finding(_replacement_warning(wheel.distribution, needed_by, target))
    return Dependencies(needs, [*ordinary.fixed, *wheels])


def with_needed_extras(overlay: Overlay, context: Context) -> Overlay:
    """If some package requires `NAME[extra]`, and NAME is one of the command's own, add that extra's dependencies.

    pip cannot: it is told that the command's packages are there, and nothing more about them.
    """
    settled = {"torch", *overlay.versions}
    found: set[Requirement] = set()
    while not context.options.no_deps and (new := _required_by_extras(overlay, found, context.target) - found):
        found |= new
        needs = overlay.dependencies.needs.union(item for item in new if canonicalize_name(item.name) not in settled)
        overlay = overlay.depending_on(stage_dependencies(needs, overlay, context))
    return overlay


def require_versions_met(requirements: Iterable[Requirement], needed_by: str, overlay: Overlay) -> None:
    """Refuse a requirement on one of the command's own packages, if that has a version out of its range."""
    versions = overlay.versions
    for item in requirements:
        version = versions.get(canonicalize_name(item.name))
        if version and not allows(item, version):
            raise VersionConflict(f"{needed_by} needs {item}, and this command would install {item.name} {version}.")


def _required_by_extras(overlay: Overlay, also: Iterable[Requirement], target: Environment) -> set[Requirement]:
    """What is added by the extras of the command's own packages, where the overlay or `also` requires one."""
    own = {item.name: item for item in overlay.own_distributions}
    staged = (*own.values(), *(wheel.distribution for wheel in overlay.dependencies.wheels))
    added: set[Requirement] = set()
    for need in (*also, *(need for item in staged for need in applicable(item.requires, target.markers))):
        if need.extras and (package := own.get(canonicalize_name(need.name))):
            always = applicable(package.requires, target.markers)
            added |= set(applicable(package.requires, target.markers, need.extras)).difference(always)
    return added


def _refuse_namesake(new: Distribution, needed_by: str | None, target: Environment) -> None:
    """Refuse the unrelated project that the index has under a recipe's name."""
    recipe = recipe_for(new.name)
    if recipe and any(item.name == recipe.namesake_requires for item in applicable(new.requires, target.markers)):
        message = (
            f"{needed_by or 'This command'} needs {new.name}, and the index has an unrelated project under that name."
        )
        raise CannotBuild("wrong-package", message, f"Name {recipe.name} as a target too, so that it is built.")


def _as_staged(requirements: Sequence[Requirement], overlay: Overlay) -> list[Requirement]:
    """Pins that give a build the very versions that the command lists, where those suit it."""
    listed = {item.distribution.name: item.distribution.version for item in overlay.ordinary.dependencies.wheels}
    versions = ((item, listed.get(canonicalize_name(item.name))) for item in requirements)
    return [Requirement(f"{item.name}=={version}") for item, version in versions if version and allows(item, version)]


def _from_index(requirements: Sequence[Requirement], plan: Plan, overlay: Overlay) -> list[Requirement]:
    """The requirements that no other package of this command meets. Refuses one that has the wrong version."""
    require_versions_met(requirements, plan.name, overlay)
    own = {*overlay.versions, *overlay.unstaged}
    return [item for item in requirements if canonicalize_name(item.name) not in own]


def _states_enough(source: Source, context: Context) -> bool:
    """Whether the source's files state all of the metadata that must be checked before compiling."""
    metadata, spec = source.project.metadata, source.spec
    return not (
        metadata.name is None
        or metadata.requires is None
        or (spec.extras and metadata.extras is None)
        or ((spec.specifier or context.constraints.on(metadata.name)) and metadata.version is None)
    )


def _replacement_warning(new: Distribution, needed_by: str | None, target: Environment) -> Finding:
    """Warn that a dependency replaces an installed version, and name the packages that need the old one."""
    broken = tuple(
        f"{item.name} requires {requirement}"
        for item in target.distributions.values()
        for requirement in applicable(item.requires, target.markers)
        if canonicalize_name(requirement.name) == new.name and not allows(requirement, new.version)
    )
    old = target.version_of(new.name)
    message = f"{needed_by or 'This command'} needs {new.name} {new.version} in place of the installed {old}."
    fix = "To keep that one, use --no-deps." if needed_by else "To keep that one, ask for it."
    return Finding("dependency-changed", message, fix, broken, "warning")
