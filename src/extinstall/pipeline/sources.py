"""From a request to its source: choose the revision, and fetch it."""

from __future__ import annotations

from dataclasses import replace

from extinstall.environment.installed import InstalledCopy, find_installed
from extinstall.environment.resolver import held_by_torch
from extinstall.model.patch import Patch
from extinstall.model.recipe import Recipe, generic_recipe
from extinstall.model.request import PackageRequest
from extinstall.model.spec import Location, PackageSpec, parse_spec
from extinstall.pipeline.context import Context
from extinstall.pipeline.request_checks import require_hash
from extinstall.plan.pip_flags import with_pip_flags
from extinstall.plan.shell_switches import blaming_switches
from extinstall.plan.upstream import choose_upstream
from extinstall.reporting import UsageError
from extinstall.source.fetch import fetch_source
from extinstall.source.model import Source
from extinstall.source.on_the_index import index_location, sdist_or_wheel
from extinstall.toolchain.facts import build_environ


def read_source(request: PackageRequest, context: Context) -> Source:
    """Choose the revision, within the constraints, and fetch it. None of its code runs."""
    spec = constrained_spec(request, context)
    require_hash(request, spec, context.options)
    if spec.recipe:  # Its features bear on the choice of a revision.
        request = with_pip_flags(request, spec.recipe)
    location = spec.location or (_upstream if spec.recipe else _on_the_index)(request, spec, context)
    context.reporter.step(f"Reading {location}")
    return fetch_source(spec, location, context.index, context.work, [*map(Patch.read, request.patches)])


def constrained_spec(request: PackageRequest, context: Context) -> PackageSpec:
    """The request's spec. If that is only a name, the constraints narrow its versions or say where it comes from."""
    spec = parse_spec(request)
    names = [str(spec.name), *(spec.recipe.distributions if spec.recipe else ())]
    for item in () if spec.location or request.ref else context.constraints.on(*names):
        for pinned in (x.version for x in spec.specifier if x.operator == "==" and "*" not in x.version):
            context.constraints.require_allowed(item.name, pinned)
        url = item.requirement.url
        spec = replace(
            spec,
            specifier=spec.specifier & item.requirement.specifier,
            location=parse_spec(PackageRequest(url)).location if url else spec.location,
            hashes=spec.hashes or item.hashes,
        )
    return spec


def installed_copy(recipe: Recipe | None, location: Location | None, context: Context) -> InstalledCopy | None:
    """What the target has of the package; None if it has nothing, or the user asked to ignore that."""
    return find_installed(recipe, location, context.target) if recipe and not context.options.ignore_installed else None


def _upstream(request: PackageRequest, spec: PackageSpec, context: Context) -> Location:
    assert spec.recipe is not None
    installed, environ = installed_copy(spec.recipe, None, context), build_environ(request)
    with blaming_switches(spec.recipe, request, environ):
        location = choose_upstream(request, spec, installed, context.target, environ, context.options.force)
    names_an_index = context.options.pip_settings.keys() & {"index-url", "no-index"}
    may_be_wheel = location.kind == "index" and names_an_index and not (request.no_binary or request.patches)
    return sdist_or_wheel(location, context.index) if may_be_wheel else location


def _on_the_index(request: PackageRequest, spec: PackageSpec, context: Context) -> Location:
    name, target = str(spec.name), context.target
    if name in (*held_by_torch(target), "extinstall"):
        fix = "Install it yourself, with pip or the tool that manages this environment."
        raise UsageError("bad-usage", f"extinstall never installs or changes {name}.", fix)
    wants_newest = context.options.force or request.upgrade
    installed = None if wants_newest else installed_copy(generic_recipe(name), None, context)
    kept = installed.version_to_keep(target) if installed else None
    return index_location(spec, kept, context.index, request.no_binary)
