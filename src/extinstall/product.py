"""The middle of the pipeline: from a plan to a wheel that has passed verification."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from packaging.requirements import Requirement

from extinstall.build.wheel import Built, ask_metadata, build_wheel, keep_for_study
from extinstall.events import Reporter
from extinstall.install.current import changed_dependency
from extinstall.install.record import origin_files, receipt_of_build
from extinstall.plan.model import Plan
from extinstall.plan.requirements import runtime_requirements
from extinstall.probe.target import require_working_torch
from extinstall.provision.layer import Layer, make_layer
from extinstall.provision.wheels import Wheelhouse
from extinstall.receipt import Receipt, add_receipt
from extinstall.source.project import Metadata
from extinstall.staging import Staged, stage_wheel
from extinstall.verify.checks import verify
from extinstall.verify.installed import installed_subject
from extinstall.verify.model import Report, ResultRefused


@dataclass(frozen=True)
class Product:
    wheel: Path
    receipt: Receipt
    package: Staged
    #: Those that the target lacks.
    dependencies: Sequence[Staged]
    report: Report


def produce(plan: Plan, wheelhouse: Wheelhouse, work: Path, reporter: Reporter) -> Product:
    source, target = plan.source, plan.target
    layer, metadata, dependencies = prepare(plan, wheelhouse, work, reporter)
    if layer is None:
        assert source.wheel is not None
        built = Built(source.wheel)
    else:
        built = build_wheel(plan, layer, work, reporter)
        for folder in (source.root, work / "layer"):  # A module that needs them must fail now, not after we exit.
            shutil.rmtree(folder, ignore_errors=True)

    reporter.step(f"Verifying {built.wheel.name}")
    receipt, wheel = receipt_of_build(plan, built), work / built.wheel.name
    add_receipt(built.wheel, receipt, wheel)
    package = stage_wheel(wheel, target, work, origin_files(plan))
    final = Metadata.parse(package.distribution.metadata)
    if _needs(plan, final) != _needs(plan, metadata):  # A flag can add a requirement.
        dependencies = stage_dependencies(plan, final, wheelhouse, reporter)
    subject = replace(
        installed_subject(source.recipe, package.distribution, receipt, target),
        features=plan.features,
        staged=[package, *dependencies],
        archs_named=plan.cuda is not None and plan.cuda.archs_named,
        fresh=True,
        unused_flags=plan.unused_flags,
    )
    report = verify(subject, target, plan.request.checks, work)
    if not report.ok:
        raise ResultRefused(report, keep_for_study(built))
    return Product(wheel, receipt, package, dependencies, report)


def prepare(
    plan: Plan, wheelhouse: Wheelhouse, work: Path, reporter: Reporter
) -> tuple[Layer | None, Metadata, list[Staged]]:
    """All that comes before compiling: the build layer (none for a wheel), the metadata and the dependencies."""
    layer, metadata = None, plan.source.project.metadata
    if plan.source.wheel is None:
        if plan.source.project.uses_torch:
            require_working_torch(plan.target, work)
        if plan.build_requires:
            reporter.step(f"Getting {', '.join(map(str, plan.build_requires))} for the build alone")
        layer = make_layer(plan, wheelhouse, work / "layer")
        if not _says_enough(metadata, plan):
            metadata = ask_metadata(plan, layer, work)
    return layer, metadata, stage_dependencies(plan, metadata, wheelhouse, reporter)


def stage_dependencies(plan: Plan, metadata: Metadata, wheelhouse: Wheelhouse, reporter: Reporter) -> list[Staged]:
    wheels = wheelhouse.for_running(sorted(_needs(plan, metadata), key=str), metadata.name)
    staged = [stage_wheel(wheel, plan.target, wheelhouse.work) for wheel in wheels]
    for finding in filter(None, (changed_dependency(item.distribution, plan) for item in staged)):
        reporter.finding(finding)
    return staged


def _says_enough(metadata: Metadata, plan: Plan) -> bool:
    """Whether the source's files state all that must be checked before compiling."""
    return not (
        metadata.name is None
        or metadata.requires is None
        or (plan.wanted.extras and metadata.extras is None)
        or (plan.wanted.specifier and metadata.version is None)
    )


def _needs(plan: Plan, metadata: Metadata) -> set[Requirement]:
    needs = runtime_requirements(metadata, plan.wanted, plan.name, plan.target)
    for package, lines in plan.source.recipe.undeclared.items():
        needs += map(Requirement, lines) if package in plan.source.project.packages else ()
    return set() if plan.request.no_deps else set(needs)
