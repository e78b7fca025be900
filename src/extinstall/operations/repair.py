"""Mend what verification rejects, from what its receipt says."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.environment import transaction
from extinstall.environment.distributions import applicable
from extinstall.environment.index import Index
from extinstall.environment.model import Environment
from extinstall.environment.modules import libraries_of
from extinstall.model.receipt import Receipt
from extinstall.model.request import Request
from extinstall.pipeline.batch import Batch
from extinstall.pipeline.commit import Change, commit, dependencies_of
from extinstall.pipeline.context import changing_target
from extinstall.plan.variables import COMPILER_VARIABLES
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.findings import Finding, errors_in
from extinstall.reporting.redaction import MASK, without_login
from extinstall.reporting.reporter import Reporter
from extinstall.verify.environment import EnvironmentReport, verify_environment
from extinstall.verify.model import Report, VerifySpec


@dataclass(frozen=True)
class Repaired:
    reports: list[Report]
    #: The names of the packages that were changed.
    changed: list[str]
    #: The metadata folders of the lingering copies that are gone.
    removed: list[Path]


def repair(names: Sequence[str], how: Request, work: Path, reporter: Reporter) -> Repaired:
    """All that is rejected, or nothing. `how` has the options that do not say what to build."""
    with changing_target(how, work, reporter) as target:
        found = verify_environment(names, target, replace(how.checks, archs=how.arch), work)
        roots = {subject.distribution.root for subject, report in found.packages if subject and not report.ok}
        if target.place or roots != {target.user_site}:
            return _repair(found, how, target, work, reporter)
    return repair(names, replace(how, user=True), work, reporter)  # They were installed with --user.


def _repair(found: EnvironmentReport, how: Request, target: Environment, work: Path, reporter: Reporter) -> Repaired:
    faulty = [(subject, report) for subject, report in found.packages if not report.ok]
    for finding in errors_in(found.findings):
        raise CannotBuild(finding.code, finding.message, finding.fix)
    reasons = [(report.name, list(_reasons_not_to(subject, report, target))) for subject, report in faulty]
    refusals = [finding for _, findings in reasons for finding in findings]
    if refusals:
        mendable = [name for name, findings in reasons if not findings]
        command = shlex.join(["extinstall", "repair", *mendable, *target.options_for()])
        others = f" To repair the rest: {command}" if mendable else ""
        for finding in refusals[:-1]:
            reporter.finding(finding)
        last = refusals[-1]
        raise CannotBuild(last.code, last.message, last.fix + others, last.evidence)
    if not faulty:
        return Repaired([report for _, report in found.packages], [], [])

    transaction.require_installable(target, Index(target, how.offline, reporter), how.break_system_packages)
    for _, report in faulty:
        reporter.step(f"Repairing {report.name}: {report.errors[0].message}")
    lingering = [subject for subject, report in faulty if subject and _only_lingering(subject, report)]
    broken = [subject for subject, report in faulty if subject and not _only_lingering(subject, report)]
    changes = [
        *(
            Change(replace(item, duplicates=()), replaces=item.recipe.distributions, spared=item.distribution)
            for item in lingering
        ),
        *_rebuilt(broken, how, target, work, reporter),
    ]
    replaced = {item.distribution.name for item in dependencies_of(changes)}
    changes += [
        Change(subject, tried=report)
        for subject, report in found.packages
        if subject and report.ok and subject.distribution.name not in replaced
    ]
    reports = commit(changes, target, how.checks, work, reporter)
    changed = [report.name for change, report in zip(changes, reports) if not change.is_idle]
    absent = [report for subject, report in found.packages if subject is None]
    return Repaired(
        [*absent, *reports],
        changed,
        [duplicate.info for item in (*lingering, *broken) for duplicate in item.duplicates],
    )


def _rebuilt(
    subjects: Sequence[VerifySpec], how: Request, target: Environment, work: Path, reporter: Reporter
) -> list[Change]:
    """As one batch, since a new torch breaks a package together with those that it needs."""
    orders = [(_request(item, item.receipt, how), item.receipt) for item in subjects if item.receipt]
    batch = Batch([request for request, _ in orders], target, work, reporter)
    for pipeline in batch.pipelines:
        for receipt in (receipt for request, receipt in orders if request is pipeline.request):
            pipeline.require_source_of(receipt)
    return batch.changes()


def _request(subject: VerifySpec, receipt: Receipt, how: Request) -> Request:
    # The compiler that suited the earlier torch need not suit this one, but setup.py's own switches stay.
    switches = {name: value for name, value in receipt.inherited.items() if name not in COMPILER_VARIABLES}
    env, assumed = (
        {name: os.environ[name] if MASK in value else value for name, value in variables.items()}
        for variables in (receipt.env, switches)
    )
    target, source = receipt.origin()
    # Upstream's wheel may hold more than a build of the same features does.
    held = () if receipt.source.get("upstream_wheel") else subject.libraries
    return replace(
        how,
        target=target,
        source=source,
        features=tuple(receipt.features),
        exact=True,
        fresh=True,
        build_options=tuple(receipt.build_options),
        env=env,
        assumed=assumed,
        expect=tuple(dict.fromkeys([*receipt.expect, *receipt.modules, *held])),
        earlier_archs=tuple(receipt.archs),
        stock=receipt.stock,
        no_binary=how.no_binary or not receipt.source.get("upstream_wheel"),
        editable=bool(receipt.source.get("editable")),
    )


def _only_lingering(subject: VerifySpec, report: Report) -> bool:
    return bool(subject.duplicates) and all(item.code in ("duplicate-install", "shadowed") for item in report.errors)


def _reasons_not_to(subject: VerifySpec | None, report: Report, target: Environment) -> Iterator[Finding]:
    cause = report.errors[0]
    unmet = [item for item in report.errors if item.code == "out-of-sync"]
    if unmet:  # The build that it had would lack the same.
        yield from unmet
    elif subject is None or not (report.rebuild_may_help or subject.duplicates):
        yield cause
    elif subject.receipt is None:
        yield _choices(subject, cause, target)
    else:
        yield from _losses(subject)
        if not _only_lingering(subject, report):
            yield from _lost_inputs(subject.receipt, report.name, target)


def _choices(subject: VerifySpec, cause: Finding, target: Environment) -> Finding:
    own, fix = subject.distribution, cause.fix
    if cause.code in ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch"):
        pins = [
            str(item) for item in applicable(own.requires, target.markers) if item.name == "torch" and "==" in str(item)
        ]
        restore = f"pip install {shlex.quote(pins[0])}" if pins else "its image or its lock file says which"
        fix = f"Either restore the torch that it was built for ({restore}), or replace it: {subject.rebuild}"
    message = f"extinstall did not build {own.name}, so its source is unknown and it is left as it is."
    held = f"it holds {', '.join(subject.libraries)}; another source may lack some of these"
    return Finding(cause.code, message, fix, (cause.message, *([held] if subject.libraries else [])))


def _losses(subject: VerifySpec) -> Iterator[Finding]:
    for duplicate in subject.duplicates:
        own, theirs = {*subject.libraries, *subject.modules}, libraries_of(duplicate)
        lost = [name for name, path in theirs.items() if name not in own and path.is_file()]
        is_later = theirs and duplicate.info.stat().st_mtime > subject.distribution.info.stat().st_mtime
        if lost or is_later:
            loss = ", ".join(lost) or "a build that was installed after ours, and may be a fork"
            message = f"Removing the other copy of {duplicate.name} would lose {loss}."
            fix = f"Install {subject.recipe.name} again with the features that you need, which replaces every copy."
            yield Finding("duplicate-install", message, fix, (str(duplicate.info),))


def _lost_inputs(receipt: Receipt, name: str, target: Environment) -> Iterator[Finding]:
    place = str(receipt.source.get("location"))
    if place.startswith("/") and not os.path.exists(place) and not receipt.is_bundled:
        message = f"{name} was built from {place}, which is gone. No other source is put in its place."
        yield Finding("source-changed", message, "Put it back, or install from where it is now.")
    masked = [key for key, value in {**receipt.inherited, **receipt.env}.items() if MASK in value]
    lacking = [key for key in masked if key not in os.environ and (key in receipt.env or key not in COMPILER_VARIABLES)]
    if lacking or MASK in without_login(place) or any(MASK in flag for flag in receipt.build_options):
        message = f"{name} was built with secrets, which its receipt does not hold."
        fix = (
            f"Export {', '.join(lacking)}, and try again."
            if lacking
            else f"Fill them in: {receipt.command(target.python)}"
        )
        yield Finding("bad-usage", message, fix)
