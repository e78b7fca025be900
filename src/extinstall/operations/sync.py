"""`sync`, from start to end: pin what the project declares, then install what is missing or stale.

Slow modules are imported where they are used, so that a sync with nothing to do answers from the result cache.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from typing import Collection, Iterator, Mapping, Sequence

from extinstall._util.locking import exclusive
from extinstall.environment.interpreter import find_interpreter, own_program
from extinstall.model.lock import Pin, declared_source, replacing_lock
from extinstall.model.request import RunOptions
from extinstall.model.results import Installation, Verification
from extinstall.operations.install import install_packages
from extinstall.operations.locked import LockedProject
from extinstall.operations.verify import verify_packages
from extinstall.pipeline.earlier import earlier_installation, install_cache_entry
from extinstall.reporting import CannotBuild, Reporter

#: Lies beside the lock while a run may change that. The copy of a folder leaves it out.
_GUARD = ".extinstall-sync.lock"


def sync(
    options: RunOptions,
    reporter: Reporter,
    *,
    stock: bool = False,
    locked_only: bool = False,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    run_uv: bool = False,
) -> Installation:
    """Make the lock match the project, and the environment match the lock. If either fails, neither changes."""
    project = LockedProject.read(stock)
    moving = {*map(project.named, upgrade_packages), *(item.name for item in project.packages if upgrade)}

    def install(pins: Mapping[str, Pin]) -> Installation:
        with _blaming_pins(project, pins):
            if project.has_wrappers:
                return _install_with_wrappers(project, pins, options, reporter, locked_only, run_uv)
            return _install(project, pins, options, reporter)

    if project.has_wrappers:
        from extinstall.operations.wrappers.sync import create_environment

        create_environment(options, reporter, [item.name for item in project.packages], locked_only)
    guard = project.config.lock_file.with_name(_GUARD)
    # If the guard is there, another run may yet take its lock back. Or it was killed, and we clear the file away.
    if not (project.drift or moving or os.path.lexists(guard)):
        return install(project.pins)
    with exclusive(guard, lambda: reporter.step(f"Waiting for another extinstall, which is syncing {guard.parent}")):
        project = LockedProject.read(stock)  # Another run may have written the lock meanwhile.
        if locked_only:
            project.require_no_drift()
        pins = _choose_pins(project, moving, options, reporter) if project.drift or moving else project.pins
        changed = pins != project.stored
        with replacing_lock(project.config.lock_file, pins) if changed else contextlib.nullcontext():
            return replace(install(pins), lock_changed=changed)


def check_project(options: RunOptions, reporter: Reporter, stock: bool = False, hook: bool = False) -> Verification:
    """`sync --check`: passes only if `sync` would do nothing. It changes nothing, and uses no network."""
    from extinstall.environment.recovery import interruptions
    from extinstall.operations.staleness import find_stale

    project = LockedProject.read(stock)
    find_interpreter(options.python, need_environment=hook)
    target, stale = find_stale(project, project.pins, options, reporter, own_program() if hook else ["extinstall"])
    current = sorted(item.name for item in project.to_install(options) if item.name not in stale)
    checked = verify_packages(current, options, reporter, hook) if current else Verification([], interruptions(target))
    drift = project.drift
    if drift is None and project.has_wrappers:
        from extinstall.operations.wrappers.sync import WrappedProject

        drift = WrappedProject(project.config, project.wrapped, project.pins).drift
    return replace(checked, findings=[*filter(None, [drift]), *stale.values(), *checked.findings])


def _choose_pins(
    project: LockedProject, moving: Collection[str], options: RunOptions, reporter: Reporter
) -> dict[str, Pin]:
    """The pins that still hold, and a new one for each other package and for those that are `moving`."""
    pins = {name: pin for name, pin in project.pins.items() if name not in moving}
    for item in (item for item in project.packages if item.folder):
        pins[item.name] = Pin(declared_source(item.declared), "folder", patches=item.patches)
    unpinned = [item for item in project.packages if item.name not in pins]
    if not unpinned:
        return pins

    from extinstall.pipeline.context import read_environment, workspace
    from extinstall.pipeline.planning import plan_package

    with workspace(reporter) as work:
        context = read_environment(options, work, reporter)
        afresh = replace(context, options=replace(options, ignore_installed=True))
        for package in unpinned:
            name = package.name
            # A first pin keeps the installed version, as `install` does.
            source = plan_package(package.request, afresh if name in moving else context).source
            kind = source.location.kind
            commit, sha256 = (source.digest, None) if kind == "git" else (None, source.digest)
            version = source.project.metadata.version if kind == "index" else None
            pins[name] = Pin(declared_source(package.declared), kind, commit, version, sha256, package.patches)
            old = (project.stored or {}).get(name)
            if old is None or old.digest != source.digest:
                reporter.step(f"Pinning {name} to {pins[name]}" + (f", from {old}" if old else ""))
    return pins


def _install_with_wrappers(
    project: LockedProject,
    pins: Mapping[str, Pin],
    options: RunOptions,
    reporter: Reporter,
    locked_only: bool,
    run_uv: bool,
) -> Installation:
    """In its own environment, uv installs the packages that have a wrapper. The rest are installed as usual."""
    from extinstall.operations.staleness import find_stale
    from extinstall.operations.wrappers.sync import WrappedProject, syncing_wrappers

    wrapped = WrappedProject(project.config, project.wrapped, pins)
    _, stale = find_stale(replace(project, packages=wrapped.packages), pins, options, reporter)
    with syncing_wrappers(wrapped, stale, options, reporter, locked_only, run_uv) as by_uv:
        if by_uv is None:
            return _install(project, pins, options, reporter)
        others = [item for item in project.packages if not item.is_wrapped]
        own = _install(replace(project, packages=others), pins, options, reporter)
    plans, packages = [*by_uv.plans, *own.plans], [*by_uv.packages, *own.packages]
    return Installation(by_uv.prefix, plans, packages, [*by_uv.changed, *own.changed])


def _install(project: LockedProject, pins: Mapping[str, Pin], options: RunOptions, reporter: Reporter) -> Installation:
    """Install the pinned packages. If all are in place and sound, their sources are not even fetched."""
    packages = project.to_install(options)
    requests = [item.pinned(pins[item.name]) for item in packages]
    if not requests:
        return Installation("", [], [])
    if earlier := earlier_installation(install_cache_entry(requests, options), options, reporter):
        return earlier
    if not options.force:
        from extinstall.operations.staleness import find_stale

        target, stale = find_stale(project, pins, options, reporter, configured_constraints=True)
        checked = None if stale else verify_packages(sorted(item.name for item in packages), options, reporter)
        if checked and checked.ok:
            return Installation(str(target.home), [], checked.packages)
    return install_packages(requests, options, reporter)  # It says why each package is built again.


@contextlib.contextmanager
def _blaming_pins(project: LockedProject, pins: Mapping[str, Pin]) -> Iterator[None]:
    """Suggest --upgrade if a source is refused: a pin that suited an earlier torch need not suit this one."""
    try:
        yield
    except CannotBuild as error:
        kept = any(pin.digest and pin == (project.stored or {}).get(name) for name, pin in pins.items())
        if kept and error.finding.code == "source-version-mismatch":
            fix = "If extinstall.lock pins that revision, `extinstall sync --upgrade-package NAME` chooses it anew."
            error.finding = replace(error.finding, fix=f"{fix} {error.finding.fix}")
        raise
