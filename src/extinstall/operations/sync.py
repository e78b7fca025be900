"""`sync`, from start to end: pin what the project declares, then install what is missing or stale."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Collection, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name

from extinstall._util.locking import exclusive
from extinstall._util.storage import scratch
from extinstall.environment.interpreter import find_interpreter, own_program
from extinstall.environment.model import Environment
from extinstall.model.archs import option_archs
from extinstall.model.config import Config, find_config, read_config, require_config
from extinstall.model.lock import Pin, declared_source, read_lock, replacing_lock
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation, Verification
from extinstall.model.spec import parse_spec
from extinstall.model.wrapper import WRAPPERS, uses_wrappers
from extinstall.operations.install import install_packages
from extinstall.operations.project import ProjectPackage, project_packages
from extinstall.operations.verify import verify_packages
from extinstall.pipeline.earlier import earlier_installation, install_cache_entry
from extinstall.reporting import CannotBuild, Finding, Reporter, UsageError, suggest

if TYPE_CHECKING:
    from extinstall.operations.wrappers.sync import WrappedProject

#: Lies beside the lock while a run may change that. The copy of a folder leaves it out.
_GUARD = ".extinstall-sync.lock"


@dataclass(frozen=True)
class _Project:
    config: Config
    packages: Sequence[ProjectPackage]
    #: The pins as the lock file has them; None if there is no lock.
    stored: Mapping[str, Pin] | None

    @classmethod
    def read(cls, stock: bool, config: Config | None = None) -> _Project:
        config = config or require_config()
        return cls(config, project_packages(config, stock), read_lock(config.lock_file))

    def to_install(self, options: RunOptions) -> list[ProjectPackage]:
        """--no-deps leaves out the recipes that only another one needs. The lock pins them all the same."""
        return [item for item in self.packages if not (item.is_implied and options.no_deps)]

    @property
    def has_wrappers(self) -> bool:
        return uses_wrappers(self.config.file.parent)

    def wrapped(self, pins: Mapping[str, Pin]) -> WrappedProject:
        from extinstall.operations.wrappers.sync import WrappedProject

        return WrappedProject(self.config, [item for item in self.packages if item.is_wrapped], pins)

    def named(self, text: str) -> str:
        """The name under which the project has this recipe or distribution."""
        names = [item.name for item in self.packages]
        for item in self.packages:
            if item.recipe.is_named(text) or item.name == canonicalize_name(text):
                return item.name
        fix = f"{suggest(text.lower(), names)}Give a name alone, from: {', '.join(names) or 'none'}."
        raise UsageError("bad-usage", f"{self.config.file} declares no package '{text}'.", fix)

    @property
    def pins(self) -> dict[str, Pin]:
        """The lock's pins that still fit their declarations, with today's patches: a new patch moves no revision."""
        stored = ((item, (self.stored or {}).get(item.name)) for item in self.packages)
        return {item.name: replace(pin, patches=item.patches) for item, pin in stored if pin and item.accepts(pin)}

    @property
    def drift(self) -> Finding | None:
        """An error that says how the lock differs from the declarations; None if it matches them."""
        file, fix = self.config.lock_file, "Run `extinstall sync` without --locked or --check, and commit the lock."
        if self.stored is None:
            return Finding("lock-outdated", f"{file} does not exist.", fix)
        names, pins = [item.name for item in self.packages], self.pins
        outdated = [name for name in names if name in self.stored and name not in pins]
        reasons = (
            *(f"{name} is not in it" for name in names if name not in self.stored),
            *(f"{name} was pinned for another source, ref or version" for name in outdated),
            *(f"{name} was pinned with other patches" for name, pin in pins.items() if pin != self.stored[name]),
            *(f"{name} is no longer declared" for name in self.stored if name not in names),
        )
        return Finding("lock-outdated", f"{file} does not match pyproject.toml.", fix, reasons) if reasons else None


def sync(
    options: RunOptions,
    reporter: Reporter,
    *,
    stock: bool = False,
    locked_only: bool = False,
    upgrade: bool = False,
    upgrade_packages: Sequence[str] = (),
    run_uv: bool = False,
) -> tuple[Installation, bool]:
    """Make the lock match the project, and the environment the lock, or change neither. True if the lock changed."""
    project = _Project.read(stock)
    moving = {*map(project.named, upgrade_packages), *(item.name for item in project.packages if upgrade)}

    def install(pins: Mapping[str, Pin]) -> Installation:
        if project.has_wrappers:
            return _install_with_wrappers(project, pins, options, reporter, locked_only, run_uv)
        return _install(project, pins, options, reporter)

    if project.has_wrappers:
        from extinstall.operations.wrappers.sync import create_environment

        create_environment(options, reporter, [item.name for item in project.packages], locked_only)
    guard = project.config.lock_file.with_name(_GUARD)
    # If the guard is there, another run may yet take its lock back. Or it was killed, and we clear the file away.
    if not (project.drift or moving or os.path.lexists(guard)):
        return install(project.pins), False
    with exclusive(guard, lambda: reporter.step(f"Waiting for another extinstall, which is syncing {guard.parent}")):
        project = _Project.read(stock)  # Another run may have written the lock meanwhile.
        if project.drift and locked_only:
            raise CannotBuild.from_finding(project.drift)
        pins = _choose_pins(project, moving, options, reporter) if project.drift or moving else project.pins
        changed = pins != project.stored
        with replacing_lock(project.config.lock_file, pins) if changed else contextlib.nullcontext():
            return install(pins), changed


def locked_requests(
    options: RunOptions, reporter: Reporter, *, stock: bool = False, locked_only: bool = False
) -> list[PackageRequest]:
    """What `sync` would install, for the commands that stop short of that. The lock is only read."""
    config = find_config()
    if config is None or not config.packages:
        message = "No target was given, and no project around this folder declares a package."
        raise UsageError("bad-usage", message, "Name a target, or declare one as [tool.extinstall.packages.NAME].")
    project = _Project.read(stock)
    if project.drift and locked_only:
        raise CannotBuild.from_finding(project.drift)
    packages, pins = project.to_install(options), project.pins
    if project.drift and (unpinned := [item.name for item in packages if item.name not in pins and not item.folder]):
        message = f"{project.drift.message} So the source of {', '.join(unpinned)} is chosen for this run only."
        fix = "Run `extinstall sync`, and commit the lock."
        reporter.finding(replace(project.drift, message=message, fix=fix, severity="warning"))
    return [item.pinned(pins[item.name]) if item.name in pins else item.request for item in packages]


def locked_project(config: Config | None = None) -> tuple[Sequence[ProjectPackage], Mapping[str, Pin]]:
    """The packages and the pins of this project, or of the one around us. Refuses a lock that does not match them."""
    project = _Project.read(stock=False, config=config)
    if project.drift:
        raise CannotBuild.from_finding(project.drift)
    return project.packages, project.pins


def unwrapped(request: PackageRequest) -> PackageRequest:
    """If the request is for a wrapper's folder, the request for the pinned package that it stands for."""
    spec = parse_spec(request)
    folder = Path(spec.location.where) if spec.location and spec.location.kind == "folder" else None
    if folder is None or folder.parent.parts[-2:] != WRAPPERS.parts:
        return request
    config = read_config(file := folder.parents[2] / "pyproject.toml")
    packages, pins = locked_project(config) if config else ((), {})
    package = next((item for item in packages if item.name == folder.name), None)
    if package is None:
        message = f"{folder} is a wrapper, and {file} declares no package '{folder.name}'."
        raise UsageError("bad-config", message, "Run `extinstall sync` in that project, and commit what it changes.")
    pinned = package.pinned(pins[package.name])
    extras = f"[{','.join(spec.extras)}]" if spec.extras else ""
    text = re.sub(r"^[\w.-]+", lambda name: name[0] + extras, pinned.spec)
    return replace(pinned, spec=text, stock=request.stock, listed_in=request.listed_in, marker=request.marker)


def check_project(options: RunOptions, reporter: Reporter, stock: bool = False, hook: bool = False) -> Verification:
    """`sync --check`: passes only if `sync` would do nothing. It changes nothing, and uses no network."""
    from extinstall.environment.recovery import interruptions

    project = _Project.read(stock)
    find_interpreter(options.python, need_environment=hook)
    target, stale = _find_stale(project, project.pins, options, reporter, own_program() if hook else ["extinstall"])
    current = sorted(item.name for item in project.to_install(options) if item.name not in stale)
    checked = verify_packages(current, options, reporter, hook) if current else Verification([], interruptions(target))
    drift = project.drift or (project.wrapped(project.pins).drift if project.has_wrappers else None)
    return replace(checked, findings=[*filter(None, [drift]), *stale.values(), *checked.findings])


def _choose_pins(project: _Project, moving: Collection[str], options: RunOptions, reporter: Reporter) -> dict[str, Pin]:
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
    project: _Project,
    pins: Mapping[str, Pin],
    options: RunOptions,
    reporter: Reporter,
    locked_only: bool,
    run_uv: bool,
) -> Installation:
    """In its own environment, uv installs the packages that have a wrapper. The rest are installed as usual."""
    from extinstall.operations.wrappers.sync import syncing_wrappers

    wrapped = project.wrapped(pins)
    _, stale = _find_stale(replace(project, packages=wrapped.packages), pins, options, reporter)
    with _blaming_pins(project, pins), syncing_wrappers(
        wrapped, stale, options, reporter, locked_only, run_uv
    ) as by_uv:
        if by_uv is None:
            return _install(project, pins, options, reporter)
        others = [item for item in project.packages if not item.is_wrapped]
        own = _install(replace(project, packages=others), pins, options, reporter)
    plans, packages = [*by_uv.plans, *own.plans], [*by_uv.packages, *own.packages]
    return Installation(by_uv.prefix, plans, packages, [*by_uv.changed, *own.changed])


def _install(project: _Project, pins: Mapping[str, Pin], options: RunOptions, reporter: Reporter) -> Installation:
    """Install the pinned packages. If all are in place and sound, their sources are not even fetched."""
    packages = project.to_install(options)
    requests = [item.pinned(pins[item.name]) for item in packages]
    if not requests:
        return Installation("", [], [])
    if earlier := earlier_installation(install_cache_entry(requests, options), options, reporter):
        return earlier
    if not options.force:
        target, stale = _find_stale(project, pins, options, reporter, configured_constraints=True)
        for item in stale.values():
            reporter.step(f"{item.message[:-1]}: {'; '.join(item.evidence)}" if item.evidence else item.message)
        checked = None if stale else verify_packages(sorted(item.name for item in packages), options, reporter)
        if checked and checked.ok:
            return Installation(str(target.home), [], checked.packages)
    with _blaming_pins(project, pins):
        return install_packages(requests, options, reporter)


def _find_stale(
    project: _Project,
    pins: Mapping[str, Pin],
    options: RunOptions,
    reporter: Reporter,
    program: Sequence[str] = ("extinstall",),
    configured_constraints: bool = False,
) -> tuple[Environment, dict[str, Finding]]:
    """The target, and a finding for each package that is missing or is not the declared build.

    The constraints of pip's configuration count only if asked for: they may be at a URL, and uv does not read them.
    """
    from extinstall.environment.installed import find_installed
    from extinstall.operations.staleness import broken_constraints, stale_reasons
    from extinstall.pipeline.context import read_environment

    found, is_constrained = {}, configured_constraints or bool(options.constraints)
    with scratch() as work:
        option_archs(options.arch)  # Refuses a list that is not valid, even if no package has device code.
        context = read_environment(options, work, reporter, warn=False)
        arch_words = ["--arch", options.arch] if options.arch else []
        target = context.target
        fix = target.command("sync", *arch_words, *(["--exact"] if options.exact_archs else []), program=program)
        for package in project.to_install(options):
            name, installed = package.name, find_installed(package.recipe, None, target)
            if installed is None:
                found[name] = Finding("not-installed", f"{name} is not installed.", fix)
            elif installed.receipt is None:
                message = f"The {name} in {installed.distribution.root} is not extinstall's build for {target.site}."
                found[name] = Finding("out-of-sync", message, fix)
            elif name in pins and (reasons := stale_reasons(package, pins[name], installed.receipt, context)):
                found[name] = Finding("out-of-sync", f"The installed {name} is stale.", fix, tuple(reasons))
            elif is_constrained and (reasons := broken_constraints(installed.distribution, context)):
                found[name] = Finding("out-of-sync", f"The installed {name} breaks a constraint.", fix, tuple(reasons))
    return target, found


@contextlib.contextmanager
def _blaming_pins(project: _Project, pins: Mapping[str, Pin]) -> Iterator[None]:
    """Suggest --upgrade if a source is refused: a pin that suited an earlier torch need not suit this one."""
    try:
        yield
    except CannotBuild as error:
        kept = any(pin.digest and pin == (project.stored or {}).get(name) for name, pin in pins.items())
        if kept and error.finding.code == "source-version-mismatch" and "extinstall.lock" not in error.finding.fix:
            fix = "If extinstall.lock pins that revision, `extinstall sync --upgrade-package NAME` chooses it anew."
            error.finding = replace(error.finding, fix=f"{fix} {error.finding.fix}")
        raise
