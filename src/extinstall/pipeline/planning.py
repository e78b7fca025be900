"""From requests to plans: hand each one's source and the facts about this machine to the planner."""

from __future__ import annotations

import shutil
from dataclasses import replace
from functools import partial
from typing import Mapping, Sequence

from extinstall.model.recipe_lookup import recipe_named
from extinstall.model.request import PackageRequest
from extinstall.pipeline.context import Context
from extinstall.pipeline.request_checks import blaming_line
from extinstall.pipeline.sources import installed_copy, read_source
from extinstall.pipeline.summary import report_plan
from extinstall.plan.groups import select_features
from extinstall.plan.model import Plan
from extinstall.plan.pip_flags import with_pip_flags
from extinstall.plan.planner import in_build_order, make_plan
from extinstall.plan.shell_switches import blaming_switches
from extinstall.plan.toolchain import choose_toolchain
from extinstall.reporting import CannotBuild, UsageError
from extinstall.source.fetch import fetch_again
from extinstall.source.model import Source
from extinstall.source.native_code import has_native_code, nothing_compiled
from extinstall.source.submodules import unfilled_in_checkout
from extinstall.source.wheel import require_fitting_wheel
from extinstall.toolchain.ensure import ensure_toolchain
from extinstall.toolchain.facts import probe_facts, without_local_tools
from extinstall.toolchain.model import Facts, Toolchain
from extinstall.toolchain.prove import with_verdicts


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
    installed = installed_copy(source.recipe, source.location, context)
    facts = _facts(request, source, context)
    with blaming_switches(source.recipe, request, facts.environ):
        plan = make_plan(request, options, source, facts, installed)
        # Tools that may never be used are proven only when they are needed.
        return plan if plan.is_already_installed or plan.upstream_wheel else _with_proven_tools(plan)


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


def with_fresh_source(plan: Plan, context: Context) -> Plan:
    """Delete the scratch folder of a failed build, copy the source again, and return the plan for that new copy.

    A build may leave anything behind, such as objects for other archs or a patch that cannot be applied twice. Its
    setup.py may even delete a file that it needs.
    """
    shutil.rmtree(plan.source.work, ignore_errors=True)
    source = fetch_again(plan.source, context.index)
    if source.digest == plan.source.digest:
        fresh = make_plan(plan.request, plan.options, source, plan.facts, plan.installed)
    else:
        context.reporter.step(f"{source.location} has changed meanwhile, and is built as it is now")
        fresh = fetch_tools(plan_package(plan.request, context, source), context)
        report_plan(fresh, context)
    return replace(fresh, speed_ups=plan.speed_ups, ports_everywhere=plan.ports_everywhere)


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


def _facts(request: PackageRequest, source: Source, context: Context) -> Facts:
    features = source.recipe.features.values()
    return probe_facts(context.target, context.options, request, features, needs_cxx=source.project.uses_torch)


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
