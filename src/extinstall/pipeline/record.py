"""Sum up a finished install, and store it with all that it depends on, for earlier.py to answer from."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall._util.result_cache import EVERY_SETTING, ResultCache
from extinstall.build.observe.inputs import surroundings_of
from extinstall.environment import constraints
from extinstall.model import settings
from extinstall.model.config import config_candidates, user_config_file
from extinstall.model.inputs import ALL_SETTINGS, Inputs, has_input
from extinstall.model.recipe_lookup import own_recipe_paths
from extinstall.model.request import PackageRequest
from extinstall.model.results import Installation
from extinstall.pipeline.context import Context
from extinstall.pipeline.overlay import Overlay
from extinstall.pipeline.sorting import Ordinary
from extinstall.pipeline.summary import plan_document
from extinstall.plan.model import Plan
from extinstall.source.model import Source
from extinstall.verify.model import Report


def record_installation(
    cache_entry: ResultCache | None, overlay: Overlay, ordinary: Ordinary, reports: Sequence[Report], context: Context
) -> Installation:
    plans, target = overlay.plans, context.target
    changed = [report.name for item, report in zip(overlay.packages, reports) if item.changes_environment]
    done = Installation(str(target.home), list(map(plan_document, plans)), [item.result for item in reports], changed)
    if ordinary.requests:
        added = [wheel.distribution for wheel in overlay.dependencies.wheels]
        names = [f"{item.name} {item.version}" for item in added]
        done = replace(done, changed=[*changed, *(item.name for item in added)], ordinary=sorted(names))
    if cache_entry and all(item.is_cacheable for item in done.packages) and _is_repeatable(plans, ordinary, context):
        _store(done, cache_entry, overlay, ordinary, reports, context)
    return done


def _is_repeatable(plans: Sequence[Plan], ordinary: Ordinary, context: Context) -> bool:
    """Whether the same command would do nothing, for as long as no local file or variable changes."""
    sources = [*((plan.request, plan.source) for plan in plans), *ordinary.sources]
    return (
        context.target.is_watchable
        and not context.options.force
        and not any(plan.has_incomplete_group for plan in plans)
        and all(_changes_show_locally(source, request) for request, source in sources)
        and not any(request.upgrade for request, _ in ordinary.named)
        and not any("://" in place for place in context.constraints.places)
    )


def _store(
    done: Installation,
    cache_entry: ResultCache,
    overlay: Overlay,
    ordinary: Ordinary,
    reports: Sequence[Report],
    context: Context,
) -> None:
    """Put the result into the cache, with the files and the variables whose change ends it."""
    plans, target = overlay.plans, context.target
    checked = target.consulted.union(*(report.consulted for report in reports))
    variables = {name for plan in plans for name in (*plan.watched, *plan.source.recipe.switches)}
    variables.update(["XDG_CONFIG_HOME"], *settings.VARIABLES.values())
    variables.update(constraints.VARIABLES)
    for package in overlay.packages:
        plan, receipt = package.plan, package.spec.receipt
        checked.update((package.wheel.installed if package.wheel else package.spec.distribution).files_elsewhere)
        if plan and receipt and receipt.inputs and not plan.source.wheel:
            around = surroundings_of(plan, package.spec.distribution.name, ())
            if around.changes(receipt.inputs, installed=True):  # This very install may have brought what it looked for.
                return
            checked.update(set(around.paths(receipt.inputs)) - {target.home})  # Our lock file comes and goes there.
            variables.update(_variables_of(receipt.inputs))
    notes = (item for plan in plans for item in plan.findings if item.code == "usage")
    stored = {
        "target": str(target),
        "prefix": done.prefix,
        "plans": done.plans,
        "notes": [item.to_json() for item in (*ordinary.warnings, *notes)],
        "packages": [item.to_cached() for item in done.packages],
    }
    files = {file for plan in plans for file in _files_of(plan)}
    files.update(map(Path, context.constraints.places), *(_files_of_source(item) for _, item in ordinary.sources))
    verified = min((report.begun for report in reports), default=time.time_ns())
    cache_entry.put(stored, files, variables, (verified, checked))


def _variables_of(inputs: Inputs) -> Iterator[str]:
    yield from inputs.get("variable", ())
    if "program" in inputs:
        yield "PATH"
    if has_input(inputs, ALL_SETTINGS):
        yield EVERY_SETTING


def _changes_show_locally(source: Source, request: PackageRequest) -> bool:
    """Whether local files show every change to the source. Only the network can tell if a branch has moved."""
    location = source.location
    if request.upgrade and source.spec.location is None and location.kind != "folder":
        return False
    return {
        "folder": bool(source.files),
        "index": True,  # An installed version is kept.
        "git": location.ref is not None and len(location.ref) >= 7 and source.digest.startswith(location.ref),
        "archive": "://" not in location.where or location.hash is not None,
    }[location.kind]


def _files_of(plan: Plan) -> Iterator[Path]:
    """The user's files that the plan was made from."""
    source = plan.source
    yield from _files_of_source(source)
    yield from (*own_recipe_paths(), *filter(None, [source.recipe.file]))
    yield from (*config_candidates(), user_config_file())
    yield from (patch.file for patch in source.patches)
    if plan.options.cuda_home:
        yield Path(plan.options.cuda_home, "bin", "nvcc")


def _files_of_source(source: Source) -> Iterator[Path]:
    yield from source.files
    location = source.location
    if location.is_local and location.kind != "git":  # It may be a link, and lead elsewhere next time.
        yield Path(location.where)
