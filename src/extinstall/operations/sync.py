"""`sync`, from start to end: pin what the project declares, then install what is missing or stale."""

from __future__ import annotations

import contextlib
import shlex
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from extinstall._util.locking import locked
from extinstall._util.storage import scratch
from extinstall.environment.model import Environment
from extinstall.model.config import Config, require_config
from extinstall.model.lock import Pin, declared_source, read_lock, rewritten
from extinstall.model.request import Request
from extinstall.model.results import Verification
from extinstall.operations.install import Installation, install_all, remembered
from extinstall.operations.members import Member, members_of
from extinstall.operations.verify import check_environment
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter


@dataclass(frozen=True)
class Synced:
    installation: Installation
    lock_changed: bool


@dataclass(frozen=True)
class _Project:
    config: Config
    members: Sequence[Member]
    #: As in the lock; None if there is none.
    stored: Mapping[str, Pin] | None

    @classmethod
    def read(cls, how: Request) -> _Project:
        config = require_config()
        return cls(config, members_of(config, how), read_lock(config.lock_file))

    @property
    def due(self) -> list[Member]:
        """Those to install. The lock is the same with --no-deps."""
        return [item for item in self.members if not (item.is_implied and item.request.no_deps)]

    @property
    def pins(self) -> dict[str, Pin]:
        """Those that still hold."""
        stored = ((item, (self.stored or {}).get(item.name)) for item in self.members)
        return {item.name: pin for item, pin in stored if pin and item.accepts(pin)}

    @property
    def drift(self) -> Finding | None:
        file, fix = self.config.lock_file, "Run `extinstall sync` without --locked or --check, and commit the lock."
        if self.stored is None:
            return Finding("lock-outdated", f"{file} does not exist.", fix)
        names, pins = [item.name for item in self.members], self.pins
        outdated = [name for name in names if name in self.stored and name not in pins]
        reasons = (
            *(f"{name} is not in it" for name in names if name not in self.stored),
            *(f"{name} was pinned for another source, ref or version" for name in outdated),
            *(f"{name} is no longer declared" for name in self.stored if name not in names),
        )
        return Finding("lock-outdated", f"{file} does not match pyproject.toml.", fix, reasons) if reasons else None


def sync(how: Request, reporter: Reporter, *, locked_only: bool = False, upgrade: bool = False) -> Synced:
    """All or none, the lock included. `how` has the options that do not say what to build."""
    project = _Project.read(how)
    drift = project.drift
    if drift and locked_only:
        raise CannotBuild(drift.code, drift.message, drift.fix, drift.evidence)
    if not (drift or upgrade):
        return Synced(_install(project, project.pins, how, reporter), lock_changed=False)
    with locked(project.config.file.parent):
        project = _Project.read(how)  # Another run may have written the lock meanwhile.
        pins = _resolve(project, upgrade, how, reporter)
        changed = pins != project.stored
        with rewritten(project.config.lock_file, pins) if changed else contextlib.nullcontext():
            return Synced(_install(project, pins, how, reporter), changed)


def check_project(how: Request, reporter: Reporter) -> Verification:
    """It passes only if `sync` would do nothing. It changes nothing, and uses no network."""
    from extinstall.environment.recovery import interruptions

    project = _Project.read(how)
    target, stale = _stale(project, project.pins, how, reporter)
    current = [item.name for item in project.due if item.name not in stale]
    checked = _verify(current, how, reporter) if current else Verification([], interruptions(target))
    return replace(checked, findings=[*filter(None, [project.drift]), *stale.values(), *checked.findings])


def _resolve(project: _Project, upgrade: bool, how: Request, reporter: Reporter) -> dict[str, Pin]:
    pins = {} if upgrade else project.pins
    pins.update({item.name: Pin(declared_source(item.declared), "folder") for item in project.members if item.folder})
    unpinned = [item for item in project.members if item.name not in pins]
    if not unpinned:
        return pins

    from extinstall.pipeline.context import open_target, workspace
    from extinstall.pipeline.old_pipeline import Pipeline

    with workspace(reporter) as work:
        target = open_target(how, work, reporter)
        for member in unpinned:
            # A first pin keeps the installed version, as `install` does.
            request, name = replace(member.request, fresh=upgrade, no_binary=True), member.name
            source = Pipeline(request, Path(tempfile.mkdtemp(dir=work)), reporter, target).plan.source
            kind = source.location.kind
            digest = {"commit" if kind == "git" else "sha256": source.digest}
            version = source.project.metadata.version if kind == "index" else None
            pins[name] = Pin(declared_source(member.declared), kind, version=version, **digest)
            old = (project.stored or {}).get(name)
            if old is None or old.digest != source.digest:
                reporter.step(f"Pinning {name} to {pins[name]}" + (f", from {old}" if old else ""))
    return pins


def _install(project: _Project, pins: Mapping[str, Pin], how: Request, reporter: Reporter) -> Installation:
    requests = [item.pinned(pins[item.name]) for item in project.due]
    if not requests:
        return Installation("", [], [])
    done = None if how.force else remembered(requests, reporter) or _in_place(project, pins, how, reporter)
    with _blaming_pins(project, pins):
        return done or install_all(requests, reporter)


def _in_place(project: _Project, pins: Mapping[str, Pin], how: Request, reporter: Reporter) -> Installation | None:
    target, stale = _stale(project, pins, how, reporter)
    for finding in stale.values():
        reporter.step(f"{finding.message[:-1]}: {'; '.join(finding.evidence)}" if finding.evidence else finding.message)
    checked = None if stale else _verify([item.name for item in project.due], how, reporter)
    return Installation(str(target.home), [], checked.packages) if checked and checked.ok else None


def _stale(
    project: _Project, pins: Mapping[str, Pin], how: Request, reporter: Reporter
) -> tuple[Environment, dict[str, Finding]]:
    """The target, and a finding for each package that is missing or is not the declared build."""
    from extinstall.environment.installed import find_installed
    from extinstall.operations.staleness import differences
    from extinstall.pipeline.context import open_target

    found = {}
    with scratch() as work:
        target = open_target(how, work, reporter, warn=False)
        fix = shlex.join(["extinstall", "sync", *target.options_for()])
        for member in project.due:
            name, current = member.name, find_installed(member.recipe, None, target)
            if current is None:
                found[name] = Finding("not-installed", f"{name} is not installed.", fix)
            elif current.receipt is None:
                message = f"The {name} in {current.distribution.root} is not extinstall's build for {target.site}."
                found[name] = Finding("out-of-sync", message, fix)
            elif name in pins:
                reasons = tuple(differences(member, pins[name], current.receipt, target, work))
                if reasons:
                    found[name] = Finding("out-of-sync", f"The installed {name} is stale.", fix, reasons)
    return target, found


def _verify(names: Sequence[str], how: Request, reporter: Reporter) -> Verification:
    place = Request(python=how.python, user=how.user, prefix=how.prefix, no_cache=how.no_cache, checks=how.checks)
    return check_environment(sorted(names), place, reporter)


@contextlib.contextmanager
def _blaming_pins(project: _Project, pins: Mapping[str, Pin]) -> Iterator[None]:
    """A revision that suited the torch and the features of its day need not suit today's."""
    try:
        yield
    except CannotBuild as error:
        kept = any(pin.digest and pin == (project.stored or {}).get(name) for name, pin in pins.items())
        if kept and error.finding.code == "source-version-mismatch":
            fix = "If extinstall.lock pins that revision, `extinstall sync --upgrade` chooses it anew."
            error.finding = replace(error.finding, fix=f"{fix} {error.finding.fix}")
        raise
