"""Make changes to an environment, all or none, and keep them only if the result passes verification."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from extinstall.events import Reporter
from extinstall.findings import Finding
from extinstall.install import apply
from extinstall.probe.distributions import Distribution
from extinstall.probe.target import Target
from extinstall.request import CheckOptions
from extinstall.staging import Staged
from extinstall.verify.checks import verify
from extinstall.verify.model import Report, ResultRefused, Subject


@dataclass(frozen=True)
class Change:
    #: The package as it should be afterwards.
    subject: Subject
    staged: Sequence[Staged] = ()
    #: The distributions of these names go, and so do those of `staged`.
    replaces: Sequence[str] = ()
    #: One of them that stays.
    spared: Distribution | None = None
    #: To report once it is made.
    findings: Sequence[Finding] = ()
    #: The pass that it got in its staging folder, if it was tried there.
    tried: Report | None = None
    #: The project's folder, if the package is to be imported from there.
    checkout: Path | None = None


def commit(
    changes: Sequence[Change], target: Target, options: CheckOptions, work: Path, reporter: Reporter
) -> list[Report]:
    # Two packages may bring the same dependency, and one may be the other's.
    dependencies_first = sorted((item for change in changes for item in change.staged), key=lambda item: item.is_ours)
    staged = list({item.distribution.name: item for item in dependencies_first}.values())
    if staged:
        names = ", ".join(f"{item.distribution.name} {item.distribution.version}" for item in reversed(staged))
        reporter.step(f"Installing {names}")
    replaces = [name for change in changes for name in change.replaces]
    spared = [change.spared for change in changes if change.spared]
    reports = []
    with apply.installed(staged, replaces, spared, target, work):
        for change in changes:  # Without the staging folders and the old copy, as the user's program will see it.
            reports.append(verify(change.subject, target, options, work, change.tried))
            if not reports[-1].ok:
                raise ResultRefused(reports[-1])
        reporter.committing()
    for finding in (finding for change in changes for finding in change.findings):
        reporter.finding(finding)
    return reports
