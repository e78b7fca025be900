"""From requests to plans: fetch each source, probe the machine, and hand both to the planner."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from typing import Iterator, Mapping, Sequence

from extinstall.environment.installed import InstalledCopy, find_installed
from extinstall.environment.resolver import held_by_torch
from extinstall.model.archs import option_archs
from extinstall.model.patch import Patch
from extinstall.model.recipe import Recipe, generic_recipe
from extinstall.model.recipe_lookup import recipe_named
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.spec import Location, PackageSpec, parse_spec
from extinstall.pipeline.context import Context
from extinstall.pipeline.summary import report_plan
from extinstall.plan.features import named_features
from extinstall.plan.groups import select_features
from extinstall.plan.model import Plan
from extinstall.plan.pip_flags import with_pip_flags
from extinstall.plan.planner import in_build_order, make_plan
from extinstall.plan.shell_switches import blaming_switches
from extinstall.plan.toolchain import choose_toolchain
from extinstall.plan.upstream import choose_upstream
from extinstall.reporting import CannotBuild, ExtinstallError, UsageError
from extinstall.source.fetch import fetch_source
from extinstall.source.model import Source
from extinstall.source.native_code import has_native_code, nothing_compiled
from extinstall.source.on_the_index import index_location, sdist_or_wheel
from extinstall.source.submodules import unfilled_in_checkout
from extinstall.source.wheel import require_fitting_wheel
from extinstall.toolchain.ensure import ensure_toolchain
from extinstall.toolchain.facts import build_environ, probe_facts, without_local_tools
from extinstall.toolchain.model import Facts, Toolchain
from extinstall.toolchain.prove import with_verdicts


def check_requests(requests: Sequence[PackageRequest], options: RunOptions) -> None:
    """Raise the usage errors that need neither the target nor a source, so that they come at once."""
    for request in requests:
        if request.marker:  # It may be for another machine, and name a path that this one lacks.
            continue
        with blaming_line(request):
            spec = parse_spec(request)
        if request.editable and not (spec.is_folder or spec.is_repository_url):
            given = request.source or request.spec
            why = "so --ref cannot apply" if request.ref else f"and '{given}' does not name one"
            fix = "Check the source out, and name its folder: extinstall -e ./dir"
            raise UsageError("bad-usage", f"-e uses a folder as it stands, {why}.", fix)
        patches = [Patch.read(name) for name in request.patches]
        if patches and request.editable:
            message = "-e uses a folder as it stands, so a patch cannot apply."
            raise UsageError("bad-usage", message, "Apply it to the folder with `git apply`, or leave -e out.")
        if spec.recipe and spec.location is None and request.ref is None:
            # Only another revision can have features beyond the recipe's, so a typo needs no download.
            named_features(request.features, spec.recipe.features, spec.recipe)
    option_archs(options.arch)


def plan_all(
    requests: Sequence[PackageRequest], context: Context, fetched: Mapping[str, Source] | None = None
) -> list[Plan]:
    """A plan for each request, and for each recipe that those require and the target lacks, in build order.

    `fetched` has the sources that are here already, by their requests' `spec`.
    """
    plans: list[Plan] = []
    for request in requests:
        with blaming_line(request):
            plan = plan_package(request, context, (fetched or {}).get(request.spec))
        for other in (other for other in plans if other.name == plan.name):
            message = f"'{other.request.spec}' and '{request.spec}' are both {plan.name}."
            raise UsageError("bad-usage", message, "Name each package once.")
        plans.append(plan)
    for plan in [] if context.options.no_deps else plans:  # The list grows meanwhile.
        for name in plan.required_recipes:
            if name not in context.target.distributions and all(other.name != name for other in plans):
                context.reporter.step(f"{plan.name} needs {name}, which is built too")
                plans.append(plan_package(_request_for_needed(name, plan), context))
    return in_build_order(plans)


def plan_package(request: PackageRequest, context: Context, source: Source | None = None) -> Plan:
    options, target = context.options, context.target
    source = source or read_source(request, context)
    location, metadata = source.location, source.project.metadata
    if source.spec.location is None and not has_native_code(source):
        raise CannotBuild.from_finding(nothing_compiled(source))
    context.constraints.require_allowed(metadata.name, metadata.version)
    if request.digest not in (None, source.digest):
        message = f"{location.where} is not the source that was pinned for {source.recipe.name}."
        fix = "Find out why it changed. To accept it, run `extinstall sync --upgrade`."
        raise CannotBuild("source-changed", message, fix, [f"pinned: {request.digest}", f"found: {source.digest}"])
    for finding in unfilled_in_checkout(source) if request.editable else ():
        context.reporter.finding(finding)
    if source.wheel:
        require_fitting_wheel(source.wheel, source.tree, target, options)
    request = with_pip_flags(request, source.recipe)
    installed = _installed(source.recipe, source.location, context)
    facts = _facts(request, source, context)
    with blaming_switches(source.recipe, request, facts.environ):
        plan = make_plan(request, options, source, facts, installed)
        # Tools that may never be used are proven only when they are needed.
        return plan if plan.is_already_installed or plan.upstream_wheel else _with_proven_tools(plan)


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


def require_hash(request: PackageRequest, spec: PackageSpec, options: RunOptions) -> None:
    """Where hashes are required, refuse a package without one. Only a path on the command line needs none."""
    location = spec.location
    is_given_path = request.listed_in is None and location is not None and location.is_local
    if options.require_hashes and not (spec.hashes or is_given_path or (location and location.hash)):
        fix = "As in pip, every package needs a line with a --hash once one has it, or with --require-hashes."
        raise UsageError("bad-requirements", f"{request.spec} has no hash.", fix)


@contextlib.contextmanager
def blaming_line(request: PackageRequest) -> Iterator[None]:
    """Say in an error which line of a requirements file it is about."""
    try:
        yield
    except ExtinstallError as error:
        if request.listed_in:
            line = f"{request.listed_in}: {request.spec}"
            error.finding = replace(error.finding, evidence=(*error.finding.evidence, line))
        raise


def fetch_tools(plan: Plan, context: Context, only_fetched: bool = False) -> Plan:
    """Fetch the tools that this machine lacks, and return the plan made again with them. Refuses if it cannot compile.

    The first plan knew only a missing tool's version, so nothing of it is kept. With `only_fetched`, this machine's own
    tools are passed over, so that a whole toolchain ends up in the cache.
    """
    request, options, source = plan.request, plan.options, plan.source

    def probe() -> Facts:
        facts = _facts(request, source, context)
        return without_local_tools(facts) if only_fetched else facts

    known, choose = probe() if only_fetched else plan.facts, partial(_choose_again, plan)
    facts = ensure_toolchain(known, choose, probe, context.index, source.work, not options.no_cache)
    if facts is not plan.facts:
        facts = replace(_facts(request, source, context), failures=facts.failures) if only_fetched else facts
        plan = make_plan(request, options, source, facts, plan.installed)
        report_plan(plan, context)
    return plan


def _with_proven_tools(plan: Plan) -> Plan:
    """The plan, made again if the tools that it chose cannot compile a kernel."""
    if not plan.toolchain.needs_proof:
        return plan
    facts = with_verdicts(plan.facts, partial(_choose_again, plan), plan.source.work, not plan.options.no_cache)
    return plan if facts is plan.facts else make_plan(plan.request, plan.options, plan.source, facts, plan.installed)


def _choose_again(plan: Plan, facts: Facts) -> Toolchain:
    """The tools for newer facts. Only the real toolkit shows which members of a group it can build."""
    features = select_features(plan.request, plan.options, plan.source, facts, plan.installed).features
    return choose_toolchain(plan.request, plan.options, plan.source, features, facts)


def _upstream(request: PackageRequest, spec: PackageSpec, context: Context) -> Location:
    assert spec.recipe is not None
    installed, environ = _installed(spec.recipe, None, context), build_environ(request)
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
    installed = None if context.options.force or request.upgrade else _installed(generic_recipe(name), None, context)
    kept = installed.version_to_keep(target) if installed else None
    return index_location(spec, kept, context.index, request.no_binary)


def _facts(request: PackageRequest, source: Source, context: Context) -> Facts:
    features = source.recipe.features.values()
    return probe_facts(context.target, context.options, request, features, needs_cxx=source.project.uses_torch)


def _installed(recipe: Recipe | None, location: Location | None, context: Context) -> InstalledCopy | None:
    return find_installed(recipe, location, context.target) if recipe and not context.options.ignore_installed else None


def _request_for_needed(name: str, plan: Plan) -> PackageRequest:
    """The request for a recipe that `plan` needs. It gets the same settings, and the features that both have."""
    own, offered = plan.request, recipe_named(name).features
    return PackageRequest(
        name,
        features=tuple(item.name for item in plan.features if item.name in offered),
        env=own.env,
        stock=own.stock,
        no_binary=own.no_binary,
        is_repair=own.is_repair,
        earlier_variables=own.earlier_variables,
        earlier_archs=own.earlier_archs,
    )
