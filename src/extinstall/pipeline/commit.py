"""Move the staged packages into the environment, and keep them only if they pass verification there."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from typing import Collection, Iterator

from extinstall.environment.model import Environment
from extinstall.environment.modules import libraries_of
from extinstall.environment.transaction import require_changeable, transaction
from extinstall.model.recipe import generic_recipe
from extinstall.model.recipe_lookup import recipe_for
from extinstall.model.results import ResultRefused
from extinstall.pipeline.context import Context
from extinstall.pipeline.editable import make_editable
from extinstall.pipeline.overlay import Overlay, Placement, StagedPackage
from extinstall.pipeline.torch_guard import require_torch_kept, sharing_files_with
from extinstall.reporting import Finding
from extinstall.verify.checks import verify
from extinstall.verify.discover import holds_extension
from extinstall.verify.model import Report, VerifySpec
from extinstall.verify.spec import spec_of_installed


def commit(overlay: Overlay, context: Context) -> list[Report]:
    """Install all of the overlay or none of it.

    Returns the verification of each package, and then of each extension that came as a wheel with the ordinary ones.
    """
    target, reporter = context.target, context.reporter
    if not (overlay.dependencies.wheels or any(item.changes_environment for item in overlay.packages)):
        return [item.report for item in overlay.packages if item.report]
    require_changeable(target, context.index, context.options.break_system_packages)
    placed = [_placed(item, context) for item in overlay.packages]
    own = {item.wheel.distribution.name: item.wheel for item in placed if item.wheel}
    # A dependency may in turn require one of the packages, whose wheel from the index must not be installed.
    wheels = [*(item for item in overlay.dependencies.wheels if item.distribution.name not in own), *own.values()]
    require_torch_kept(wheels, target)
    if wheels:
        names = ", ".join(f"{item.distribution.name} {item.distribution.version}" for item in reversed(wheels))
        reporter.step(f"Installing {names}")
    changing = [item.spec for item in overlay.packages if item.changes_environment]
    replaced = {name for spec in changing for name in (spec.distribution.name, *spec.recipe.distributions)}
    spared = [item.spec.distribution for item in overlay.packages if item.needs_touch_up]
    spared += sharing_files_with({*replaced, *(item.distribution.name for item in wheels)}, target)
    outdated = [path for item in placed for path in item.outdated]

    reports = []
    with transaction(wheels, replaced, spared, outdated, target, context.work, reporter):
        checks = [(item.spec, package.report) for package, item in zip(overlay.packages, placed)]
        checks += ((spec, None) for spec in _prebuilt_extensions(overlay, own, target))
        for spec, earlier in checks:  # As the user's program will see it, without the old copy.
            reports.append(verify(spec, target, context.options.checks, context.work, earlier))
            if not reports[-1].ok:
                raise ResultRefused(reports[-1].result)
        reporter.committing()

    for package, item in zip(overlay.packages, placed):
        for finding in (*_lost_modules(package, item), *item.findings):
            reporter.finding(finding)
    if target.added_path:
        folders = shlex.quote(os.pathsep.join(map(str, target.added_path)))
        message = f"{target.python} does not look in {target.home} by itself."
        fix = f"export PYTHONPATH={folders}${{PYTHONPATH:+:$PYTHONPATH}}"
        reporter.finding(Finding("usage", message, fix, severity="note"))
    return reports


def _prebuilt_extensions(overlay: Overlay, own: Collection[str], target: Environment) -> Iterator[VerifySpec]:
    """The torch extensions among the ordinary packages, which are in place by now. They are checked as by `verify`."""
    ordinary = {wheel.distribution.name for wheel in overlay.ordinary.dependencies.wheels}.difference(own)
    for item in (wheel.installed for wheel in overlay.dependencies.wheels if wheel.distribution.name in ordinary):
        if item.receipt or holds_extension(libraries_of(item, target.suffixes), target, item):
            spec = spec_of_installed(recipe_for(item.name) or generic_recipe(item.name), item, item.receipt, target)
            yield replace(spec, demanded=item.receipt is not None)


def _placed(package: StagedPackage, context: Context) -> Placement:
    wheel, spec, checkout = package.wheel, package.spec, package.plan.checkout if package.plan else None
    if wheel is None:
        return Placement(None, spec)
    libraries = {name: wheel.home_of(path) for name, path in spec.libraries.items()}
    spec = replace(spec, distribution=wheel.installed, libraries=libraries, staged=())
    if checkout is None:
        return Placement(wheel, spec)
    outputs = package.built.in_tree.outputs if package.built else {}
    return make_editable(wheel, outputs, spec, checkout, context.target, context.work)


def _lost_modules(package: StagedPackage, placement: Placement) -> Iterator[Finding]:
    """Warn of the compiled modules that the replaced copy had, and that the new one lacks."""
    old = package.plan.installed if package.plan else None
    lost = [module for module in old.modules if module not in placement.spec.libraries] if old else []
    if old and package.wheel and lost:
        message = f"The {old.distribution.name} that Python found until now also had {', '.join(lost)}."
        yield Finding("feature-dropped", message, severity="warning")
