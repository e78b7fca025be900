"""Stage the packages of a command that are not extensions. They come first, so that the builds can import them."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Collection, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from extinstall.build.receipt import origin_files
from extinstall.environment.distributions import Distribution
from extinstall.environment.modules import libraries_of
from extinstall.environment.resolver import NeedsOtherTorch, Terms
from extinstall.environment.staging import StagedWheel, stage_together, stage_wheel, staged_under
from extinstall.model.request import PackageRequest
from extinstall.model.versions import allows, applicable
from extinstall.pipeline.context import Context
from extinstall.pipeline.dependencies import VersionConflict, require_versions_met, stage_dependencies
from extinstall.pipeline.overlay import Dependencies, Overlay, StagedOrdinary
from extinstall.pipeline.request_checks import blaming_line
from extinstall.pipeline.sorting import Ordinary
from extinstall.plan.model import Plan
from extinstall.plan.requirements import stated_build_requirements
from extinstall.reporting import Finding, UsageError
from extinstall.source.model import Source

#: Stands for the version of an extension whose setup.py computes it. `require_consistent` checks the real one.
_ANY_VERSION = "9999"


def stage_ordinary(ordinary: Ordinary, plans: Sequence[Plan], context: Context) -> Overlay:
    """Get the ordinary packages and their dependencies. Returns the overlay that the extensions are added to."""
    if not ordinary.requests:
        return Overlay(ordinary=StagedOrdinary(Terms(is_closed=context.options.require_hashes)))
    context.reporter.step("Getting the packages that are no extensions")
    options, target = context.options, context.target
    from_sources = [
        (_from_source(request, source, context), source.spec.extras) for request, source in ordinary.sources
    ]
    fixed = [*from_sources, *_by_hash(ordinary, context)]
    _require_as_asked([wheel.distribution for wheel, _ in fixed], ordinary, plans)
    provided = {name: _version_of(plan) for plan in plans for name in plan.source.recipe.distributions}
    provided.update({wheel.distribution.name: wheel.distribution.version for wheel, _ in fixed})

    lines = [(request, spec) for request, spec in ordinary.named if spec.name not in provided]
    needs = [spec.requirement for _, spec in lines]
    needs = [_unpinned(x, ordinary, context) if _is_for_other_torch(x, ordinary, context) else x for x in needs]
    for wheel, extras in fixed:
        context.constraints.require_allowed(wheel.distribution.name, wheel.distribution.version)
        needs += () if options.no_deps else _needs_of(wheel, extras, provided, ordinary, context)
    movable = [(request, str(spec.name)) for request, spec in lines if not spec.hashes]
    terms = Terms(
        provided,
        upgrade={name for request, name in movable if request.upgrade},
        reinstall={name for _, name in movable if options.force and name in target.distributions},
        is_closed=options.require_hashes,
        no_deps=options.no_deps,
    )
    overlay = Overlay(ordinary=StagedOrdinary(terms, [wheel for wheel, _ in fixed]))
    return overlay.depending_on(_resolve(needs, overlay, ordinary, context))


def require_consistent(overlay: Overlay, context: Context) -> None:
    """Refuse an ordinary package that needs another version of one of the command's own packages."""
    for wheel in () if context.options.no_deps else overlay.ordinary.dependencies.wheels:
        item = wheel.distribution
        require_versions_met(applicable(item.requires, context.target.markers), item.name, overlay)


def _resolve(needs: list[Requirement], overlay: Overlay, ordinary: Ordinary, context: Context) -> Dependencies:
    """Stage `needs`. If the command asks for another torch, each pin that pip finds to need that one is loosened."""
    while True:
        try:
            return stage_dependencies(frozenset(needs), overlay, context)
        except NeedsOtherTorch as conflict:
            blamed = re.findall(r"^(\S+) \S+ depends on torch\b", "\n".join(conflict.finding.evidence), re.M)
            names = set(map(canonicalize_name, blamed)) if ordinary.other_torch else set()
            pinned = [item for item in needs if canonicalize_name(item.name) in names and item.specifier]
            if not pinned:
                raise
            needs = [_unpinned(item, ordinary, context) if item in pinned else item for item in needs]


def _require_as_asked(built: Sequence[Distribution], ordinary: Ordinary, plans: Sequence[Plan]) -> None:
    """Refuse two sources of one package, and a version that a line rules out. Only a build may show either."""
    names = [*(item.name for item in built), *(name for plan in plans for name in plan.names)]
    asked = [(spec.name, spec.specifier) for _, spec in ordinary.named]
    asked += ((item.name, source.spec.specifier) for item, (_, source) in zip(built, ordinary.sources))
    for item in built:
        if names.count(item.name) > 1:
            raise UsageError("bad-usage", f"Two paths or URLs are both {item.name}.", "Name each package once.")
        for wanted in (Requirement(f"{name}{specifier}") for name, specifier in asked if name == item.name):
            if not allows(wanted, item.version):
                message = f"{wanted} is asked for, and this command has {item.name} {item.version}."
                raise VersionConflict(message)


def _version_of(plan: Plan) -> str:
    try:
        return str(Version(plan.source.project.metadata.version or _ANY_VERSION))
    except InvalidVersion:
        return _ANY_VERSION


def _needs_of(
    wheel: StagedWheel, extras: Collection[str], provided: Collection[str], ordinary: Ordinary, context: Context
) -> Iterator[Requirement]:
    """A wheel's dependencies. Python code may well work with another torch than it names; compiled code will not."""
    own, target = wheel.distribution, context.target
    for item in applicable(own.requires, target.markers, extras):
        if canonicalize_name(item.name) == "torch" and libraries_of(own) and not target.has(item):
            raise NeedsOtherTorch([own.name], [f"{own.name} {own.version} depends on {item}"])
        if canonicalize_name(item.name) not in provided and not ordinary.set_aside_if_torch(item, own.name, context):
            yield item


def _is_for_other_torch(line: Requirement, ordinary: Ordinary, context: Context) -> bool:
    """Whether another torch is asked for, and this pin has its label, as +cu118, or is ruled out by the target's."""
    if not ordinary.other_torch:
        return False
    labels = {item.version.partition("+")[2] for torch in ordinary.other_torch for item in torch.specifier} - {""}
    name, of_torch = canonicalize_name(line.name), context.target.closure([Requirement("torch")])
    ranges = [item for item in of_torch if canonicalize_name(item.name) == name]
    pins = (item.version for item in line.specifier if item.operator == "==" and "*" not in item.version)
    return any(pin.partition("+")[2] in labels or not all(allows(item, pin) for item in ranges) for pin in pins)


def _unpinned(requirement: Requirement, ordinary: Ordinary, context: Context) -> Requirement:
    message = f"{requirement} goes with that other torch. A version that suits the target's is taken instead."
    ordinary.warn(Finding("torch-kept", message, severity="warning"), context)
    return Requirement(f"{requirement.name}[{','.join(requirement.extras)}]")


def _by_hash(ordinary: Ordinary, context: Context) -> list[tuple[StagedWheel, Collection[str]]]:
    """The lines with hashes that the target does not meet, each with its extras."""
    target = context.target
    installed = (spec for _, spec in ordinary.named if spec.name in target.distributions)
    giving_way = [spec for spec in installed if _is_for_other_torch(spec.requirement, ordinary, context)]
    hashed = (spec for _, spec in ordinary.named if spec.hashes and spec not in giving_way)
    specs = {spec.name: spec for spec in hashed if context.options.force or not target.has(spec.requirement)}
    lines = {f"{spec.name}{spec.specifier}": spec.hashes for spec in specs.values()}
    wheels = [stage_wheel(file, target, context.work) for file in context.resolver.by_hash(lines)] if lines else []
    return [(wheel, specs[wheel.distribution.name].extras) for wheel in wheels]


def _from_source(request: PackageRequest, source: Source, context: Context) -> StagedWheel:
    """Let pip build a path or a URL that compiles nothing."""
    target, location = context.target, source.location
    if source.wheel:
        return stage_wheel(source.wheel.path, target, context.work, origin_files(source))
    output = Path(tempfile.mkdtemp(prefix="ordinary-", dir=context.work))
    options = ["--no-deps", "--use-pep517", *(f"--config-settings={item}" for item in request.config_settings)]
    variables = dict(request.env)
    if source.project.uses_torch:  # In isolation it would find no torch, or download another.
        options.append("--no-build-isolation")
        variables.update(_build_tools(source, context))
    if request.editable:
        options += ["--ignore-installed", "--no-compile", "--no-warn-script-location", *target.place]
        command = ["install", *options, "--root", str(output), "-e", str(location.project_folder)]
    else:
        command = ["wheel", *options, "-w", str(output), str(source.tree)]
    with blaming_line(request):
        context.resolver.pip(command, [str(location)], variables=variables)
    if request.editable:
        return staged_under(output, target)
    return stage_wheel(next(output.glob("*.whl")), target, context.work, origin_files(source))


def _build_tools(source: Source, context: Context) -> dict[str, str]:
    """A PYTHONPATH that adds the build requirements which the target lacks."""
    target, folder = context.target, Path(tempfile.mkdtemp(prefix="tools-", dir=context.work))
    needs = [*stated_build_requirements(source.project, source.recipe, target), Requirement("setuptools>=70.1")]
    lacking = [item for item in needs if item.name != "torch" and not target.has(item)]
    sites, _ = stage_together(context.resolver.for_building(lacking), target, folder)
    inherited = {**os.environ, **target.variables}.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [*map(str, sites), inherited]))}
