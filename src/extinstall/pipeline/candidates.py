"""The ways to get a package, in the order that `first_verified` tries them.

Each returns the package once it has passed verification, or None if the next way should be tried. It raises
`ResultRefused` if no other way could do better.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from extinstall.build.cache import WheelCache
from extinstall.build.observe.inputs import surroundings_of
from extinstall.build.receipt import origin_files, receipt_for
from extinstall.build.run_pip import StartAgain, give_up_trimming
from extinstall.build.upstream_wheel import download_upstream_wheel, reject_upstream_wheel
from extinstall.build.wheel import BuiltWheel, build_wheel, keep_for_study
from extinstall.environment.installed import InstalledCopy, duplicates_of
from extinstall.environment.model import Environment
from extinstall.environment.staging import stage_wheel
from extinstall.environment.torch_import import checking_torch
from extinstall.environment.transaction import require_changeable
from extinstall.model.inputs import UNOBSERVED, without_input
from extinstall.model.receipt import FILE_NAME, add_receipt
from extinstall.model.results import PackageResult, ResultRefused
from extinstall.pipeline.context import Context
from extinstall.pipeline.dependencies import prepare_build, resolve_dependencies
from extinstall.pipeline.early_imports import require_importable
from extinstall.pipeline.installable import require_installable
from extinstall.pipeline.overlay import Dependencies, Overlay, StagedPackage
from extinstall.pipeline.planning import with_fresh_source
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, errors_in
from extinstall.source.native_code import has_native_code, nothing_compiled
from extinstall.source.project import Metadata
from extinstall.verify.checks import verify
from extinstall.verify.model import CHECKS, Outcome, Report
from extinstall.verify.spec import spec_of_installed


def installed_copy(plan: Plan, overlay: Overlay, context: Context) -> StagedPackage | None:
    """Keep the installed copy, if it is this very build and is sound. Otherwise say why not, unless it is --force."""
    if plan.installed is None or plan.options.force:
        return None
    if plan.installed.receipt is None:
        root = plan.installed.distribution.root
        context.reporter.step(f"The {plan.name} in {root} is not extinstall's build for {plan.target.site}")
        return None
    differences = plan.identity.differences(plan.installed.receipt)
    if changes := differences or _changes(plan, plan.installed, overlay, context):
        context.reporter.step(f"The installed {plan.name} is out of date: {'; '.join(changes[:3])}")
        if not differences:  # With any, that was checked before the first package was built.
            require_installable(plan, context)
        return None
    context.reporter.step(f"Checking the installed {plan.name}")
    recipe, own, target, checks = plan.source.recipe, plan.installed.distribution, plan.target, plan.options.checks
    spec = spec_of_installed(recipe, own, plan.installed.receipt, target)
    spec = replace(spec, named_archs=plan.toolchain.arch_choice.named)
    dependencies = resolve_dependencies(Metadata.parse(own.metadata), plan, overlay, context)
    report = verify(replace(spec, staged=[*overlay.own_wheels, *dependencies.wheels]), target, checks, context.work)
    if report.result.rebuild_may_help:
        context.reporter.step(f"It is not sound, so it is built again: {report.errors[0].message}")
        require_installable(plan, context)
        return None
    added = {item.installed for item in dependencies.wheels} - {item.installed for item in overlay.dependencies.wheels}
    if added or duplicates_of(own, recipe.distributions, target):
        require_changeable(target, context.index, plan.options.break_system_packages)
        return StagedPackage(spec, dependencies=dependencies, needs_touch_up=True, plan=plan)
    if not report.ok:
        raise ResultRefused(report.result)
    return StagedPackage(spec, report, dependencies=dependencies, plan=plan)


def given_wheel(plan: Plan, overlay: Overlay, context: Context) -> StagedPackage | None:
    """The wheel that the user named. There is no source to fall back on."""
    if plan.source.wheel is None:
        return None
    if not has_native_code(plan.source):  # Refused unimported, and before its dependencies are fetched.
        stage_wheel(plan.source.wheel.path, context.target, context.work)  # It may only be damaged, and this tells.
        checks = {**dict.fromkeys(CHECKS, "skipped"), "files": "failed"}
        version = plan.source.project.metadata.version
        raise ResultRefused(PackageResult(plan.name, version, checks, {}, [nothing_compiled(plan.source)]))
    package, report = _verified(stage_package(BuiltWheel(plan.source.wheel.path), plan, overlay, context), context)
    if not report.ok:
        raise ResultRefused(report.result)
    return package


def upstream_wheel(plan: Plan, overlay: Overlay, context: Context) -> StagedPackage | None:
    """The wheel that upstream publishes for this torch, CUDA and Python."""
    url = plan.upstream_wheel
    file = download_upstream_wheel(url, context.index, reuse=not plan.options.no_cache) if url else None
    if url is None or file is None:
        return None
    package, report = _verified(stage_package(BuiltWheel(file, url=url), plan, overlay, context), context)
    if report.ok:
        return package
    reject_upstream_wheel(url, _fault_of_the_wheel(report), context.index)
    return None


def cached_wheel(
    plan: Plan, cache: WheelCache, overlay: Overlay, context: Context, trust: bool
) -> StagedPackage | None:
    """A wheel that was built earlier, here or by the team. With `trust`, it is left for `commit` to verify."""
    built = None if plan.options.no_cache or plan.options.force else cache.find()
    if built is None:
        return None
    if trust:
        return stage_package(built, plan, overlay, context)
    package, report = _verified(stage_package(built, plan, overlay, context), context)
    if report.ok:
        return package
    cache.reject(_fault_of_the_wheel(report))
    return None


def built_wheel(plan: Plan, cache: WheelCache, overlay: Overlay, context: Context) -> StagedPackage:
    """Compile the source, and start again for as long as a port or whole headers may cure a failure."""
    try:
        return _attempt_build(plan, cache, overlay, context)
    except StartAgain as again:
        plan = with_fresh_source(again.plan, context)
    return built_wheel(plan, WheelCache(plan, overlay.wheels, context.reporter), overlay, context)


def _attempt_build(plan: Plan, cache: WheelCache, overlay: Overlay, context: Context) -> StagedPackage:
    """Build once. If the wheel passes, it is kept in the cache, and the private source tree is deleted."""
    with checking_torch(context.target, context.work, needed=plan.source.project.uses_torch):
        build_env, dependencies = prepare_build(plan, overlay, context)
        require_importable(plan, [*overlay.own_wheels, *dependencies.wheels], context)
        needed = [site for wheel in dependencies.wheels for site in wheel.sites]
        built = build_wheel(plan, build_env, needed, context.reporter)
    folders = (plan.source.top, build_env.folder)
    package, report = _verified(stage_package(built, plan, overlay, context, dependencies), context, folders)
    if built.trimmed and (missing := _missing_cxx_symbol(report)):
        give_up_trimming(plan, "load", missing.message, context.reporter)
    if not report.ok and not built.failed_sources and _has_unpacked_files(built, package):
        package = replace(package, report=None)  # It may work once they are beside it, which `commit` finds out.
    else:
        _require_compiled(built, report)
    cache.keep(built)
    for folder in folders:  # The installed package must work without them too.
        shutil.rmtree(folder, ignore_errors=True)
    return package


def stage_package(
    built: BuiltWheel, plan: Plan, overlay: Overlay, context: Context, known: Dependencies | None = None
) -> StagedPackage:
    """Lay a wheel out with its receipt. Its dependencies are asked of the wheel itself, since a flag can add one."""
    receipt, target = receipt_for(plan, built), context.target
    file = Path(tempfile.mkdtemp(dir=context.work), built.wheel.name)
    add_receipt(built.wheel, receipt, file, compress=False)
    wheel = stage_wheel(file, target, context.work, origin_files(plan.source))
    dependencies = resolve_dependencies(Metadata.parse(wheel.distribution.metadata), plan, overlay, context, known)
    spec = replace(
        spec_of_installed(plan.source.recipe, wheel.distribution, receipt, target),
        features=plan.features,
        staged=[wheel, *overlay.own_wheels, *dependencies.wheels],
        named_archs=plan.toolchain.arch_choice.named,
        fresh=True,
        built_in=_unless_inherited(built.prefix, target),
        unused_flags=plan.unused_flags,
    )
    return StagedPackage(spec, wheel=wheel, dependencies=dependencies, plan=plan, built=built)


def _changes(plan: Plan, installed: InstalledCopy, overlay: Overlay, context: Context) -> list[str]:
    """What the installed copy's build read and is different now, or else its scripts that are gone."""
    inputs, own = installed.receipt.inputs if installed.receipt else None, installed.distribution
    if missing := [path for path in own.files_elsewhere if not os.path.lexists(path)]:
        return [f"{path} is missing" for path in missing]
    if inputs is None or plan.source.wheel:
        return []
    if (own.info / FILE_NAME).stat().st_ctime_ns >= context.begun:  # Another rank has just built it while we waited.
        inputs = without_input(inputs, UNOBSERVED)
    staged = [site for wheel in overlay.wheels for site in wheel.sites]
    return surroundings_of(plan, own.name, staged).changes(inputs, installed=True)


def _missing_cxx_symbol(report: Report) -> Finding | None:
    """The first error about an undefined C++ symbol, which trimmed headers may have caused.

    A call to a template still compiles when the header that defines it is left out. Trimming cannot cause a missing
    library or C function: without its header, a call to a C function does not compile at all.
    """
    errors = errors_in(report.outcome("symbols").findings)
    return next((error for error in errors if "undefined symbol: _Z" in " ".join(error.evidence)), None)


def _has_unpacked_files(built: BuiltWheel, package: StagedPackage) -> bool:
    """Whether an editable install adds files to the checkout that the wheel does not hold."""
    packed = {path.name for path in package.wheel.files()} if package.wheel else set()
    return any(path.name not in packed for path in built.in_tree.outputs)


def _require_compiled(built: BuiltWheel, report: Report) -> None:
    """Refuse a wheel that failed verification, or whose build carried on after some of its code did not compile."""
    if report.ok and built.failed_sources:
        message = (
            f"The build of {report.name} went on without {', '.join(built.failed_sources)}, which did not compile."
        )
        finding = Finding("python-only", message, "The compiler's error is in the build log.")
        report = replace(report, outcomes={**report.outcomes, "files": Outcome.of([finding])})
    if not report.ok:
        raise ResultRefused(report.result, keep_for_study(built))


def _verified(package: StagedPackage, context: Context, hiding: Sequence[Path] = ()) -> tuple[StagedPackage, Report]:
    """Verify a staged wheel with the build's folders renamed: a module that needs them must fail now, not later."""
    assert package.built is not None
    context.reporter.step(f"Verifying {package.built.wheel.name}")
    hidden = {folder: folder.rename(folder.with_name(f"{folder.name}.hidden")) for folder in hiding}
    report = verify(package.spec, context.target, context.options.checks, context.work)
    for folder, place in hidden.items():
        place.rename(folder)
    return replace(package, report=report), report


def _fault_of_the_wheel(report: Report) -> Finding:
    """The first error. Raises `ResultRefused` if the machine is at fault, since a build would then fail as well."""
    if not report.result.rebuild_may_help:
        raise ResultRefused(report.result)
    return report.errors[0]


def _unless_inherited(prefix: Path | None, target: Environment) -> Path | None:
    """The building environment's prefix, to forbid its libraries; None if the target's Python or path is inside it."""
    own = (target.executable, target.executable.resolve(), *target.path)
    return None if any(prefix in path.parents for path in own) else prefix
