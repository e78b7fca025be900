"""Sort the requests of a command into extensions, which are planned, and ordinary packages, which pip resolves."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field, replace
from typing import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from extinstall._util.network import Artifact
from extinstall.environment.constraints import applies
from extinstall.environment.model import Environment
from extinstall.environment.resolver import held_by_torch
from extinstall.model.request import PackageRequest
from extinstall.model.spec import PackageSpec, parse_spec
from extinstall.model.versions import allows
from extinstall.pipeline.context import Context
from extinstall.pipeline.dependencies import VersionConflict
from extinstall.pipeline.planning import plan_all
from extinstall.pipeline.request_checks import blaming_line, require_hash
from extinstall.pipeline.sources import constrained_spec, read_source
from extinstall.plan.model import Plan
from extinstall.reporting import Finding
from extinstall.source.model import Source
from extinstall.source.native_code import has_native_code, is_torch_extension
from extinstall.source.on_the_index import has_sdist, pip_would_build, require_on_the_index

_FOR_A_CUDA = re.compile(r"-cu\d+$")


@dataclass
class Ordinary:
    """The packages of a command that are not extensions. They are installed as pip would install them."""

    #: Those that come from the index, and those from a path or a URL.
    named: list[tuple[PackageRequest, PackageSpec]] = field(default_factory=list)
    sources: list[tuple[PackageRequest, Source]] = field(default_factory=list)
    #: The lines that ask for another torch than the target's, and are left out.
    other_torch: list[Requirement] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    @property
    def requests(self) -> list[PackageRequest]:
        return [request for request, _ in (*self.named, *self.sources)]

    def warn(self, finding: Finding, context: Context) -> None:
        self.warnings.append(finding)
        context.reporter.finding(finding)

    def set_aside_if_torch(self, requirement: Requirement, asked_by: str, context: Context) -> bool:
        """Return True for torch and its libraries, which stay as they are. Warns if another version is asked for."""
        target, name = context.target, canonicalize_name(requirement.name)
        held = _held_in_place_of(name, target)
        if held and (held != name or not target.has(requirement)):
            have = f"{held} {target.version_of(held)}" if target.version_of(held) else "no torch"
            message = f"{asked_by} asks for {requirement}, and the target has {have}. That stays as it is."
            fix = "extinstall never changes torch. If the project needs that one, install it first."
            self.warn(Finding("torch-kept", message, fix, severity="warning"), context)
            self.other_torch += [requirement] if name == "torch" else []
        return held is not None


def plan_command(requests: Sequence[PackageRequest], context: Context) -> tuple[list[Plan], Ordinary]:
    """The plans for the extensions among the requests, and the rest."""
    requests = [_as_planned(item, context) for item in requests if applies(item, context.target)]
    if not any(item.may_be_ordinary for item in requests):
        return plan_all(requests, context), Ordinary()
    ordinary = Ordinary()
    to_build: dict[str, PackageRequest] = {}
    fetched: dict[str, Source] = {}
    for request in _merged(requests):
        with blaming_line(request):
            spec = constrained_spec(request, context)
            if same := next((key for key, source in fetched.items() if _is_same(parse_spec(request), source)), None):
                to_build[same] = _with_options_of(request, to_build[same])
                fetched[same] = _also_asked_as(parse_spec(request), fetched[same])
                continue
            if _is_left_out(request, spec, ordinary, context):
                continue
            source = read_source(request, context) if _may_need_a_build(request, spec, context) else None
        if source and (spec.location or _is_extension(source) or _is_built_with_settings(request, spec, context)):
            to_build[request.spec], fetched[request.spec] = request, source
        else:
            ordinary.named.append((request, spec))
    extensions = [request for key, request in to_build.items() if _is_extension(fetched[key])]
    ordinary.sources = [(request, fetched[key]) for key, request in to_build.items() if request not in extensions]
    if not extensions and not any(item.listed_in for item in requests):
        return plan_all(requests, context, fetched), Ordinary()  # Each is taken as it would be alone.
    plans = plan_all(extensions, context, fetched)
    if ordinary.requests:
        names = tuple(item.spec for item in ordinary.requests)
        message = "These are no extensions. They are installed as pip would, in the same transaction."
        context.reporter.finding(Finding("usage", message, "", names, "note"))
    return plans, ordinary


def _as_planned(request: PackageRequest, context: Context) -> PackageRequest:
    """Drop the -e of `-e git+URL`, for the commands that make no clone. `install` has put its clone there by now."""
    if not (request.editable and parse_spec(request).is_repository_url):
        return request
    message = f"`install` clones {request.spec} for -e. Here it is read from a private checkout."
    context.reporter.finding(Finding("usage", message, severity="note"))
    return replace(request, editable=False)


def _merged(requests: Sequence[PackageRequest]) -> list[PackageRequest]:
    """One request for each name, as files that include each other repeat them. Paths and URLs come first."""
    located: list[PackageRequest] = []
    named: dict[str | None, PackageRequest] = {}
    for request in requests:
        with blaming_line(request):
            spec = parse_spec(request)
        first = named.get(spec.name)
        if spec.location:
            located.append(request)
        elif first is None:
            named[spec.name] = request
        else:
            other = parse_spec(first)
            both = replace(spec, extras=(*other.extras, *spec.extras), specifier=other.specifier & spec.specifier)
            named[spec.name] = replace(_with_options_of(request, first), spec=str(both.requirement))
    return [*located, *named.values()]


def _with_options_of(later: PackageRequest, first: PackageRequest) -> PackageRequest:
    """The first request for a package, with the options that only a later one has."""
    settings, hashes = first.config_settings or later.config_settings, first.hashes or later.hashes
    return replace(first, editable=first.editable or later.editable, config_settings=settings, hashes=hashes)


def _is_left_out(request: PackageRequest, spec: PackageSpec, ordinary: Ordinary, context: Context) -> bool:
    """Whether the request is for torch or for extinstall. Refuses any other line that lacks a required hash."""
    asked_by, requirement = request.listed_in or "The command", _requirement_of(request, spec)
    if requirement and ordinary.set_aside_if_torch(requirement, asked_by, context):
        return True
    if spec.name == "extinstall" and spec.location is None:
        message = f"{asked_by} names extinstall, which is never taken from an index. It is left out."
        context.reporter.finding(Finding("usage", message, severity="note"))
        return True
    require_hash(request, spec, context.options)
    return False


def _requirement_of(request: PackageRequest, spec: PackageSpec) -> Requirement | None:
    """The name and the version that a request asks for, where it tells without a download."""
    with contextlib.suppress(ValueError):
        name, version, _, _ = parse_wheel_filename(Artifact(spec.location.where if spec.location else "").name)
        return Requirement(f"{name}=={version}")
    if spec.name is None:
        return None
    return Requirement(f"{spec.name} @ {spec.location.where}") if spec.location else parse_spec(request).requirement


def _held_in_place_of(name: str, target: Environment) -> str | None:
    """torch, or the library of torch's that has this name or is the same one for another CUDA."""
    return next((x for x in held_by_torch(target) if _FOR_A_CUDA.sub("", x) == _FOR_A_CUDA.sub("", name)), None)


def _is_same(spec: PackageSpec, source: Source) -> bool:
    """Whether a request names a source of the same command again, as `.[dev]` or its name does for `.`."""
    return spec.location == source.spec.location if spec.location else source.recipe.is_named(str(spec.name))


def _also_asked_as(spec: PackageSpec, source: Source) -> Source:
    """The source with the extras and the range of another request for it. Refuses if it has the wrong version."""
    own, version = source.spec, source.project.metadata.version
    if version and spec.specifier and not allows(spec.requirement, version):
        message = f"{spec.requirement} is asked for, and {source.location} is {spec.name} {version}."
        raise VersionConflict(message)
    extras = tuple(sorted({*own.extras, *spec.extras}))
    return replace(source, spec=replace(own, extras=extras, specifier=own.specifier & spec.specifier))


def _is_built_with_settings(request: PackageRequest, spec: PackageSpec, context: Context) -> bool:
    """Whether a name's sdist is to be built with -C or --env, which a resolution of all the names would drop."""
    stays = request.listed_in is None and context.target.has(spec.requirement)  # A line that stays is not read.
    if stays or not (request.config_settings or request.env):
        return False
    return request.no_binary or pip_would_build(spec.requirement, context.index)


def _may_need_a_build(request: PackageRequest, spec: PackageSpec, context: Context) -> bool:
    """Whether its source must be read to tell if it is an extension. Not so for a listed name that has a wheel."""
    if spec.recipe or spec.location:
        return True
    installed, wanted = context.target.distributions.get(str(spec.name)), spec.requirement
    if installed and installed.receipt and installed.receipt.source.get("kind") == "index":
        return True
    if request.listed_in is None and installed is None:
        require_on_the_index(wanted.name, context.index)
    if request.listed_in is None or request.no_binary:
        return has_sdist(wanted, context.index)
    stays = context.target.has(wanted) and not (request.upgrade or context.options.force)
    return not stays and pip_would_build(wanted, context.index)


def _is_extension(source: Source) -> bool:
    """A source that the user points to is one if it compiles anything. A wheel or an index's sdist must use torch."""
    is_pointed_to = source.spec.location is not None and source.wheel is None
    return has_native_code(source) if is_pointed_to else is_torch_extension(source)
