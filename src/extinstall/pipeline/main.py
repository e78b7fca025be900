"""The whole job. `plan` stops after `plan_command`, `build` after `stage_all`; `sync` and `repair` make requests."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from extinstall.build.cache import WheelCache
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation, ResultRefused
from extinstall.pipeline.candidates import built_wheel, cached_wheel, given_wheel, installed_copy, upstream_wheel
from extinstall.pipeline.clones import with_clones
from extinstall.pipeline.commit import commit
from extinstall.pipeline.context import Context, locked_environment
from extinstall.pipeline.dependencies import with_needed_extras
from extinstall.pipeline.earlier import earlier_installation, install_cache_entry
from extinstall.pipeline.installable import require_installable
from extinstall.pipeline.old_archs import retrying_with_newer_archs
from extinstall.pipeline.ordinary import require_consistent, stage_ordinary
from extinstall.pipeline.overlay import Overlay, StagedPackage
from extinstall.pipeline.planning import fetch_tools
from extinstall.pipeline.record import record_installation
from extinstall.pipeline.request_checks import check_requests
from extinstall.pipeline.sorting import Ordinary, plan_command
from extinstall.pipeline.summary import report_plan
from extinstall.plan.model import Plan
from extinstall.reporting import Reporter
from extinstall.verify.model import Report


def install(requests: Sequence[PackageRequest], options: RunOptions, reporter: Reporter) -> Installation:
    """Install these packages, all or none. If this returns, their compiled code is in place and was verified there."""
    check_requests(requests, options)
    cache_entry = install_cache_entry(requests, options)
    with locked_environment(options, reporter) as context:  # Lock it, undo a killed install, and probe it.
        if earlier := earlier_installation(cache_entry, options, reporter):  # Made by a run that we waited for.
            return earlier
        cache_entry.delete()
        with with_clones(requests, context) as local:
            plans, ordinary = plan_command(local, context)  # Fetch the sources, decide everything, and refuse early.
            overlay, reports = _install_planned(plans, ordinary, context)
        is_storable = local == list(requests)  # Only the network can tell if a clone is behind.
        return record_installation(cache_entry if is_storable else None, overlay, ordinary, reports, context)


def _install_planned(plans: Sequence[Plan], ordinary: Ordinary, context: Context) -> tuple[Overlay, list[Report]]:
    for plan in plans:
        if not plan.is_already_installed:
            require_installable(plan, context)
    overlay = stage_ordinary(ordinary, plans, context)
    overlay = stage_all(plans, overlay, context, trust_cache=True)  # A verified wheel for each, in private.
    overlay = with_needed_extras(overlay, context)
    require_consistent(overlay, context)
    try:
        return overlay, commit(overlay, context)  # Move them in, verify them in place, and roll back on any error.
    except ResultRefused as refusal:
        if not (plans and overlay.packages[-1].is_unverified and refusal.result.rebuild_may_help):
            raise
    # The cached wheel that was taken on trust does not work here. Verify it first this time, so it is rebuilt.
    overlay = stage_all(overlay.plans[-1:], replace(overlay, packages=overlay.packages[:-1]), context)
    overlay = with_needed_extras(overlay, context)
    return overlay, commit(overlay, context)


def stage_all(plans: Sequence[Plan], overlay: Overlay, context: Context, trust_cache: bool = False) -> Overlay:
    """Add each package to the overlay, verified on top of those before it. The environment is not changed.

    With `trust_cache`, a cached wheel of the last package is left for `commit` to verify. It passed when it was built,
    nothing is built on top of it, and importing it twice would take longer than all the rest of such an install.
    """
    for plan in plans:
        report_plan(plan, context)
    for plan in plans:
        overlay = overlay.adding(first_verified(plan, overlay, context, trust_cache and plan is plans[-1]))
    return overlay


def first_verified(plan: Plan, overlay: Overlay, context: Context, trust_cache: bool) -> StagedPackage:
    """The first candidate that passes: the installed copy, a given or upstream wheel, the cache, a build."""
    ready = (
        installed_copy(plan, overlay, context)
        or given_wheel(plan, overlay, context)
        or upstream_wheel(plan, overlay, context)
    )
    if ready:
        return ready

    def cached_or_built(plan: Plan) -> StagedPackage:
        cache = WheelCache(plan, overlay.wheels, context.reporter)
        with cache.one_builder():
            cached = cached_wheel(plan, cache, overlay, context, trust_cache)
            return cached or built_wheel(plan, cache, overlay, context)

    # Compilers are needed only from here on. They are part of the cache's key.
    return retrying_with_newer_archs(cached_or_built, fetch_tools(plan, context), context)
