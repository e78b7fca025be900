"""The whole job. `plan` stops after `plan_all`, and `build` after `stage_all`; `sync` and `repair` make requests."""

from __future__ import annotations

from typing import Sequence

from extinstall.build.cache import WheelCache
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation, ResultRefused
from extinstall.pipeline.candidates import built_wheel, cached_wheel, given_wheel, installed_copy, upstream_wheel
from extinstall.pipeline.commit import commit
from extinstall.pipeline.context import Context, locked_environment
from extinstall.pipeline.earlier import earlier_installation, install_results
from extinstall.pipeline.installable import require_installable
from extinstall.pipeline.overlay import Overlay, StagedPackage
from extinstall.pipeline.planning import check_requests, plan_all, with_toolchain
from extinstall.pipeline.record import record_installation
from extinstall.pipeline.summary import report_plan
from extinstall.plan.model import Plan
from extinstall.reporting import Reporter


def install(requests: Sequence[PackageRequest], options: RunOptions, reporter: Reporter) -> Installation:
    """Install these packages, all or none. If this returns, their compiled code is in place and was verified there."""
    check_requests(requests, options)
    results = install_results(requests, options)
    with locked_environment(options, reporter) as context:  # Lock it, undo a killed install, and probe it.
        if earlier := earlier_installation(results, options, reporter):  # Made by a run that we waited for.
            return earlier
        results.delete()
        plans = plan_all(requests, context)  # Fetch the sources, decide everything, and refuse early.
        for plan in plans:
            if not plan.is_in_place:
                require_installable(plan, context)
        staged = stage_all(plans, Overlay(), context, trust_cache=True)  # A verified wheel for each, in private.
        try:
            reports = commit(staged, context)  # Move them in, verify them in place, and roll back on any error.
        except ResultRefused as refusal:
            if not (staged.packages[-1].is_trusted and refusal.result.rebuild_may_help):
                raise
            # The cached wheel that was taken on trust does not work here. Verify it first this time, so it is rebuilt.
            staged = stage_all(plans[-1:], Overlay(staged.packages[:-1]), context)
            reports = commit(staged, context)
        return record_installation(results, staged, reports, context)


def stage_all(plans: Sequence[Plan], staged: Overlay, context: Context, trust_cache: bool = False) -> Overlay:
    """Add each package to the overlay, verified on top of those before it. The environment is not changed.

    With `trust_cache`, a cached wheel of the last package is left for `commit` to verify. It passed when it was built,
    nothing is built on top of it, and importing it twice would take longer than all the rest of such an install.
    """
    for plan in plans:
        report_plan(plan, context)
    for plan in plans:
        staged = staged.adding(first_verified(plan, staged, context, trust_cache and plan is plans[-1]))
    return staged


def first_verified(plan: Plan, staged: Overlay, context: Context, trust_cache: bool) -> StagedPackage:
    """The first candidate that passes: the installed copy, a given or upstream wheel, the cache, a build."""
    ready = (
        installed_copy(plan, staged, context)
        or given_wheel(plan, staged, context)
        or upstream_wheel(plan, staged, context)
    )
    if ready:
        return ready
    plan = with_toolchain(plan, context)  # Only from here on are compilers needed: they are part of the cache's key.
    cache = WheelCache(plan, [wheel.distribution for wheel in staged.wheels], context.reporter)
    with cache.one_builder():
        return cached_wheel(plan, cache, staged, context, trust_cache) or built_wheel(plan, cache, staged, context)
