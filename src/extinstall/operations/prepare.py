"""`plan`, `fetch` and `build`: the main path, stopped early. None of them changes the environment."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from extinstall._util.files import nearest_existing
from extinstall.build.upstream_wheel import download_upstream_wheel
from extinstall.build.wheel import BuiltWheel
from extinstall.environment.torch_import import checking_torch
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import PackageResult
from extinstall.operations.save import save_wheel
from extinstall.pipeline.candidates import stage_package
from extinstall.pipeline.context import Context, read_environment, shared_environment, workspace
from extinstall.pipeline.dependencies import prepare_build
from extinstall.pipeline.main import stage_all
from extinstall.pipeline.ordinary import stage_ordinary
from extinstall.pipeline.overlay import Overlay
from extinstall.pipeline.planning import fetch_tools
from extinstall.pipeline.request_checks import check_requests
from extinstall.pipeline.sorting import plan_command
from extinstall.pipeline.summary import report_plan
from extinstall.plan.changes import foresee_changes
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter, StepFailed, UsageError
from extinstall.toolchain.downloads import describe_download
from extinstall.toolchain.model import Toolkit


def plan_packages(requests: Sequence[PackageRequest], options: RunOptions, reporter: Reporter) -> None:
    """Report each plan, with the tools that a build would download and what an install would change."""
    check_requests(requests, options)
    with shared_environment(options, reporter) as context:
        plans, _ = plan_command(requests, context)
        for plan in plans:
            changes = foresee_changes(plan, {name for other in plans for name in other.names}, context.resolver.is_met)
            missing = plan.toolchain.missing
            try:
                downloads = [describe_download(tool, plan.facts, context.index, context.work) for tool in missing]
            except StepFailed as failure:
                report_plan(plan, context, [], changes)
                reporter.finding(replace(failure.finding, severity="warning"))
            else:
                report_plan(plan, context, downloads, changes)


def fetch_packages(
    requests: Sequence[PackageRequest], options: RunOptions, all_tools: bool, reporter: Reporter
) -> None:
    """Put all that an offline install needs into the cache. `all_tools` includes those that this machine has."""
    check_requests(requests, options)
    with shared_environment(options, reporter) as context:
        plans, ordinary = plan_command(requests, context)
        overlay = stage_ordinary(ordinary, plans, context)
        for plan in plans:
            report_plan(plan, context)
            others = frozenset(name for other in plans if other is not plan for name in other.names)
            _fetch(plan, replace(overlay, unstaged=others), all_tools, context)


def build_packages(
    requests: Sequence[PackageRequest], options: RunOptions, output: Path, reporter: Reporter
) -> list[tuple[Path, PackageResult]]:
    """Put a verified wheel of each package into `output`. Returns each wheel with its verification."""
    existing = nearest_existing(output)
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        message = f"{existing} is not a folder that can be written to."
        raise UsageError("bad-usage", message, "Name another with -o DIR.")
    check_requests(requests, options)
    with workspace(reporter) as work:
        context = read_environment(replace(options, ignore_installed=True), work, reporter)
        plans, ordinary = plan_command(requests, context)
        overlay = stage_all(plans, stage_ordinary(ordinary, plans, context), context)
        output.mkdir(parents=True, exist_ok=True)
        return [save_wheel(package, output, context) for package in overlay.packages]


def _fetch(plan: Plan, others: Overlay, all_tools: bool, context: Context) -> None:
    wheel = plan.source.wheel.path if plan.source.wheel else None
    if plan.upstream_wheel:
        wheel = download_upstream_wheel(plan.upstream_wheel, context.index, reuse=not plan.options.no_cache)
    if wheel and plan.toolchain.compiler is None:  # There will be no build, even if this wheel fails its checks.
        stage_package(BuiltWheel(wheel), plan, others, context)
        return
    plan = fetch_tools(fetch_tools(plan, context, only_fetched=True) if all_tools else plan, context)
    with checking_torch(context.target, context.work, needed=plan.source.project.uses_torch):
        prepare_build(plan, others, context)
    local = [tool for tool in plan.toolchain.tools if not plan.facts.is_fetched(tool)]
    if local and not all_tools:
        message = "These tools of this machine were not fetched, so the offline machine needs them too."
        names = tuple(str(tool.root if isinstance(tool, Toolkit) else tool) for tool in local)
        context.reporter.finding(Finding("usage", message, "If it lacks one, add --tools.", names, "note"))
