"""`repair`: build again what verification rejects, from the source and with the settings that its receipt names."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.environment.model import Environment
from extinstall.environment.modules import libraries_of
from extinstall.environment.transaction import require_changeable
from extinstall.model.archs import option_archs
from extinstall.model.patch import Patch
from extinstall.model.receipt import Receipt
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation
from extinstall.model.torch import TorchChange, compare_torch
from extinstall.model.versions import applicable
from extinstall.pipeline.commit import commit
from extinstall.pipeline.context import Context, locked_environment
from extinstall.pipeline.installable import require_installable
from extinstall.pipeline.main import stage_all
from extinstall.pipeline.overlay import Overlay, StagedPackage
from extinstall.pipeline.planning import plan_all
from extinstall.pipeline.request_checks import check_requests
from extinstall.plan.model import Plan
from extinstall.plan.variables import COMPILER_VARIABLES
from extinstall.reporting import MASK, CannotBuild, Finding, Reporter, errors_in, without_login
from extinstall.verify.environment import EnvironmentReport, verify_environment
from extinstall.verify.model import Report, VerifySpec


def repair(names: Sequence[str], options: RunOptions, no_binary: bool, reporter: Reporter) -> Installation:
    """Mend all that verification rejects, or nothing. With `no_binary`, upstream's wheels are replaced by builds."""
    with locked_environment(replace(options, ignore_installed=True), reporter) as context:
        target = context.target
        checks = replace(options.checks, archs=options.arch if option_archs(options.arch) else None)
        found = verify_environment(names, target, checks, context.work)
        roots = {spec.distribution.root for spec, report in found.packages if spec and not report.ok}
        if target.place or roots != {target.user_site}:
            _require_repairable(found, context)
            return _repair(found, no_binary, context)
    return repair(names, replace(options, user=True), no_binary, reporter)  # They were installed with --user.


def _repair(found: EnvironmentReport, no_binary: bool, context: Context) -> Installation:
    faulty = [(spec, report) for spec, report in found.packages if spec and not report.ok]
    if not faulty:
        return Installation(str(context.target.home), [], [report.result for _, report in found.packages])
    require_changeable(context.target, context.index, context.options.break_system_packages)
    for _, report in faulty:
        context.reporter.step(f"Repairing {report.name}: {report.errors[0].message}")

    # All are staged together, since a new torch breaks a package along with those that it needs.
    broken = [spec for spec, report in faulty if not _only_duplicated(spec, report)]
    overlay = stage_all(_plans_from_receipts(broken, no_binary, context), Overlay(), context)
    replaced = {wheel.distribution.name for wheel in overlay.dependencies.wheels}
    for spec, report in found.packages:
        if spec and report.ok and spec.distribution.name not in replaced:
            overlay = overlay.adding(StagedPackage(spec, report))  # It must go on working beside the new builds.
        elif spec and not report.ok and _only_duplicated(spec, report):
            overlay = overlay.adding(StagedPackage(replace(spec, duplicates=()), needs_touch_up=True))
    reports = commit(overlay, context)
    return Installation(
        prefix=str(context.target.home),
        plans=[],
        packages=[item.result for item in (*(report for spec, report in found.packages if spec is None), *reports)],
        changed=[report.name for item, report in zip(overlay.packages, reports) if item.changes_environment],
        removed=[str(duplicate.info) for spec, _ in faulty for duplicate in spec.duplicates],
    )


def _plans_from_receipts(specs: Sequence[VerifySpec], no_binary: bool, context: Context) -> list[Plan]:
    pairs = [(_request(spec, spec.receipt, no_binary), spec.receipt) for spec in specs if spec.receipt]
    requests = [request for request, _ in pairs]
    for request, receipt in pairs:
        _require_same_patches(request, receipt, context.target.python)
    check_requests(requests, context.options)
    plans = plan_all(requests, context)
    for plan in plans:
        for receipt in (receipt for request, receipt in pairs if request is plan.request):
            _require_same_source(plan, receipt)
        require_installable(plan, context)
    return plans


def _require_same_patches(request: PackageRequest, receipt: Receipt, python: Path) -> None:
    for file, used in zip(request.patches, receipt.patches or ()):
        if not Path(file).is_file() or Patch.read(file).sha256 != used["sha256"]:
            fix = f"Restore it, or install again with the patch as it is now: {receipt.command(python)}"
            raise CannotBuild("source-changed", f"The patch {file} is gone or has changed since the build.", fix)


def _require_same_source(plan: Plan, receipt: Receipt) -> None:
    """Refuse a source that has changed since the receipt was written, and a wheel for another torch."""
    target = plan.target
    if not (receipt.was_built_from(plan.source.digest) or receipt.is_bundled or receipt.is_editable):
        message = f"{receipt.source.get('location')} has changed since {plan.name} was built from it."
        fix = f"Restore it, or build it as it is now: {receipt.command(target.python)}"
        raise CannotBuild("source-changed", message, fix)
    mismatch = compare_torch(receipt.torch, target.torch) if plan.source.wheel and receipt.torch else None
    if mismatch and mismatch.change in (TorchChange.RELEASE, TorchChange.PATCH) and target.torch:
        message = f"{plan.name} came as a wheel, so it cannot be rebuilt. It was built for {mismatch.built_for}."
        raise CannotBuild(mismatch.code, message, f"Install it from its source, or for torch {target.torch.version}.")


def _require_repairable(found: EnvironmentReport, context: Context) -> None:
    """Refuse if any faulty package cannot be repaired. Reports each reason, and the command that repairs the rest."""
    for finding in errors_in(found.findings):
        raise CannotBuild.from_finding(finding)
    faulty = [(spec, report) for spec, report in found.packages if not report.ok]
    reasons = [(report.name, list(_obstacles(spec, report, context.target))) for spec, report in faulty]
    refusals = [finding for _, findings in reasons for finding in findings]
    if refusals:
        repairable = [name for name, findings in reasons if not findings]
        command = context.target.command("repair", *repairable)
        for finding in refusals[:-1]:
            context.reporter.finding(finding)
        others = f" To repair the rest: {command}" if repairable else ""
        raise CannotBuild.from_finding(replace(refusals[-1], fix=refusals[-1].fix + others))


def _request(spec: VerifySpec, receipt: Receipt, no_binary: bool) -> PackageRequest:
    """The request that builds what the receipt describes. Masked secrets are taken from the shell."""
    # The compiler that suited the earlier torch need not suit this one, but setup.py's own switches stay.
    switches = {name: value for name, value in receipt.inherited.items() if name not in COMPILER_VARIABLES}
    env, earlier_variables = (
        {name: os.environ[name] if MASK in value else value for name, value in variables.items()}
        for variables in (receipt.env, switches)
    )
    # Upstream's wheel may hold more modules than a build of the same features does.
    held = () if receipt.is_upstreams_wheel else spec.libraries
    return PackageRequest(
        *receipt.origin(),
        patches=() if receipt.source.get("wheel") else tuple(item["file"] for item in receipt.patches or ()),
        editable=receipt.is_editable,
        features=tuple(receipt.features),
        exact=True,
        is_repair=True,
        build_options=tuple(receipt.build_options),
        config_settings=tuple(receipt.config_settings or ()),
        env=env,
        expect=tuple(dict.fromkeys([*receipt.expect, *receipt.modules, *held])),
        stock=receipt.stock,
        no_binary=no_binary or not receipt.is_upstreams_wheel,
        earlier_variables=earlier_variables,
        earlier_archs=tuple(receipt.archs),
    )


def _only_duplicated(spec: VerifySpec, report: Report) -> bool:
    """Whether removing the duplicates is all that the package needs."""
    return bool(spec.duplicates) and all(item.code in ("duplicate-install", "shadowed") for item in report.errors)


def _obstacles(spec: VerifySpec | None, report: Report, target: Environment) -> Iterator[Finding]:
    """The reasons why a faulty package cannot be repaired."""
    cause = report.errors[0]
    unmet = [item for item in report.errors if item.code == "out-of-sync"]
    if unmet:  # The project declares more than the receipt has, and only `sync` adds that.
        yield from unmet
    elif spec is None or not (report.result.rebuild_may_help or spec.duplicates):
        yield cause
    elif spec.receipt is None:
        yield _not_our_build(spec, cause, target)
    else:
        yield from _valuable_duplicates(spec)
        if not _only_duplicated(spec, report):
            yield from _lost_inputs(spec.receipt, report.name, target)


def _not_our_build(spec: VerifySpec, cause: Finding, target: Environment) -> Finding:
    """The refusal for a package without a receipt, with what the user can do instead."""
    own, fix = spec.distribution, cause.fix
    if cause.code in ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch"):
        needs = applicable(own.requires, target.markers)
        pins = [str(item) for item in needs if item.name == "torch" and "==" in str(item.specifier)]
        restore = f"pip install {shlex.quote(pins[0])}" if pins else "its image or its lock file says which"
        fix = f"Either restore the torch that it was built for ({restore}), or replace it: {spec.rebuild}"
    message = f"extinstall did not build {own.name}, so its source is unknown and it is left as it is."
    held = f"it holds {', '.join(spec.libraries)}; another source may lack some of these"
    return Finding(cause.code, message, fix, (cause.message, *([held] if spec.libraries else [])))


def _valuable_duplicates(spec: VerifySpec) -> Iterator[Finding]:
    """A refusal for each duplicate that has more modules than our copy, or was installed after it."""
    for duplicate in spec.duplicates:
        own, theirs = {*spec.libraries, *spec.modules}, libraries_of(duplicate)
        lost = [name for name, path in theirs.items() if name not in own and path.is_file()]
        is_later = theirs and duplicate.info.stat().st_mtime > spec.distribution.info.stat().st_mtime
        if lost or is_later:
            loss = ", ".join(lost) or "a build that was installed after ours, and may be a fork"
            message = f"Removing the other copy of {duplicate.name} would lose {loss}."
            fix = f"Install {spec.recipe.name} again with the features that you need, which replaces every copy."
            yield Finding("duplicate-install", message, fix, (str(duplicate.info),))


def _lost_inputs(receipt: Receipt, name: str, target: Environment) -> Iterator[Finding]:
    """Refusals for what the first build had and a second would lack: its folder, or a secret that is masked."""
    place = str(receipt.source.get("location"))
    if place.startswith("/") and not os.path.exists(place) and not receipt.is_bundled:
        message = f"{name} was built from {place}, which is gone. No other source is put in its place."
        yield Finding("source-changed", message, "Put it back, or install from where it is now.")
    masked = [key for key, value in {**receipt.inherited, **receipt.env}.items() if MASK in value]
    lacking = [key for key in masked if key not in os.environ and (key in receipt.env or key not in COMPILER_VARIABLES)]
    arguments = [without_login(place), *receipt.build_options, *(receipt.config_settings or ())]
    if lacking or any(MASK in text for text in arguments):
        message = f"{name} was built with secrets, which its receipt does not hold."
        export = f"Export {', '.join(lacking)}, and try again."
        yield Finding("bad-usage", message, export if lacking else f"Fill them in: {receipt.command(target.python)}")
