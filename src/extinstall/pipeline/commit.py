"""Make changes to an environment, all or none, and keep them only if the result passes verification."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Sequence

from extinstall.environment import transaction
from extinstall.environment.distributions import Distribution
from extinstall.environment.model import Environment
from extinstall.environment.staging import Dependencies, StagedWheel
from extinstall.model.request import CheckOptions
from extinstall.pipeline.editable import make_editable
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter
from extinstall.verify.checks import verify
from extinstall.verify.model import Report, ResultRefused, VerifySpec


@dataclass(frozen=True)
class Change:
    #: The package as it should be afterwards.
    subject: VerifySpec
    #: None if the installed one stays.
    package: StagedWheel | None = None
    dependencies: Dependencies = field(default_factory=Dependencies)
    #: The distributions of these names go, and so do older copies of what is staged.
    replaces: Sequence[str] = ()
    #: One of them that stays.
    spared: Distribution | None = None
    #: To report once it is made.
    findings: Sequence[Finding] = ()
    #: The pass that these files got before the change, if they were tried.
    tried: Report | None = None
    #: The project's folder, if the package is to be imported from there.
    checkout: Path | None = None
    #: Files that no distribution lists, and that go too.
    outdated: Sequence[Path] = ()

    @property
    def is_idle(self) -> bool:
        """It changes nothing. Its package must only go on working after the other changes."""
        return self.package is None and self.spared is None


def dependencies_of(changes: Sequence[Change]) -> Sequence[StagedWheel]:
    """The last to have any had them resolved for all."""
    return next((change.dependencies.staged for change in reversed(changes) if change.dependencies.needs), ())


def commit(
    changes: Sequence[Change], target: Environment, options: CheckOptions, work: Path, reporter: Reporter
) -> list[Report]:
    if all(change.is_idle for change in changes):
        return [change.tried for change in changes if change.tried]
    changes = [_in_checkout(change, target, work) for change in changes]
    packages = {change.package.distribution.name: change.package for change in changes if change.package}
    # A dependency may in turn require one of the packages.
    staged = [
        *(item for item in dependencies_of(changes) if item.distribution.name not in packages),
        *packages.values(),
    ]
    if staged:
        names = ", ".join(f"{item.distribution.name} {item.distribution.version}" for item in reversed(staged))
        reporter.step(f"Installing {names}")
    replaces = [name for change in changes for name in change.replaces]
    spared = [change.spared for change in changes if change.spared]
    outdated = [path for change in changes for path in change.outdated]
    reports = []
    with transaction.installed(staged, replaces, spared, outdated, target, work, reporter):
        for change in changes:  # Without the staging folders and the old copy, as the user's program will see it.
            reports.append(verify(change.subject, target, options, work, change.tried))
            if not reports[-1].ok:
                raise ResultRefused(reports[-1])
        reporter.committing()
    for finding in (finding for change in changes for finding in change.findings):
        reporter.finding(finding)
    if target.added_path:
        folders = shlex.quote(os.pathsep.join(map(str, target.added_path)))
        fix = f"export PYTHONPATH={folders}${{PYTHONPATH:+:$PYTHONPATH}}"
        reporter.finding(
            Finding("usage", f"{target.python} does not look in {target.home} by itself.", fix, (), "note")
        )
    return reports


def _in_checkout(change: Change, target: Environment, work: Path) -> Change:
    if change.checkout is None or change.package is None:
        return change
    made = make_editable(change.package, change.subject, change.checkout, target, work)
    findings = [*change.findings, *made.findings]
    return replace(change, subject=made.subject, package=made.staged, findings=findings, outdated=made.outdated)
