"""The whole job: probe, source, plan, provision, build, verify, install."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from packaging.requirements import Requirement

from extinstall.build.prebuilt import require_fitting_wheel, wheel_features
from extinstall.build.wheel import Built, ask_metadata, build_wheel, keep_for_study
from extinstall.errors import UsageError
from extinstall.events import Reporter
from extinstall.install import apply
from extinstall.install.current import Current, find_current, replacement_findings
from extinstall.install.record import is_same_build, origin_files, receipt_of_build
from extinstall.plan.archs import parse_archs
from extinstall.plan.features import named_features
from extinstall.plan.model import Facts, Plan
from extinstall.plan.planner import make_plan
from extinstall.plan.preconditions import refuse_early
from extinstall.plan.requirements import runtime_requirements
from extinstall.probe.distributions import Distribution
from extinstall.probe.machine import probe_machine
from extinstall.probe.target import probe_target, require_working_torch
from extinstall.probe.toolkits import Parts, find_toolkits, toolkit_at, wheel_parts
from extinstall.provision.cuda_home import compose_cuda_home
from extinstall.provision.layer import make_layer
from extinstall.provision.wheels import Wheelhouse
from extinstall.receipt import Receipt, add_receipt
from extinstall.request import Request
from extinstall.source.acquire import Source, acquire
from extinstall.source.index import Index
from extinstall.source.locate import understand, upstream
from extinstall.source.project import Metadata
from extinstall.staging import Staged, stage_wheel
from extinstall.storage import published
from extinstall.verify.checks import verify
from extinstall.verify.installed import installed_subject
from extinstall.verify.model import Report, ResultRefused, Subject


@dataclass(frozen=True)
class Product:
    """A wheel that has passed verification, staged with the dependencies that the target lacks."""

    wheel: Path
    receipt: Receipt
    package: Staged
    dependencies: Sequence[Staged]
    report: Report


class Pipeline:
    """One request, from start to end. `work` is its scratch folder."""

    def __init__(self, request: Request, work: Path, reporter: Reporter, recover: bool = False) -> None:
        """With `recover`, first undo an install that was killed in this environment."""
        self.request, self.work, self.reporter = request, work, reporter
        self.wanted = understand(request)
        if self.wanted.recipe and self.wanted.location is None and request.ref is None:
            # Only another revision can have features beyond the recipe's, so a typo needs no download.
            named_features(request.features, self.wanted.recipe.features, self.wanted.recipe)
        if request.arch is not None and request.arch.lower() != "native":
            parse_archs(request.arch, "--arch")
        self.target = probe_target(request.python, work)
        if recover and apply.recover(self.target, reporter):
            self.target = probe_target(request.python, work)
        reporter.target(self.target)
        self.index = Index(self.target, request.offline)
        self.wheelhouse = Wheelhouse(self.index, work)

    def plan(self, keep_installed: bool = True) -> Plan:
        """Fetch the source and decide everything. With `keep_installed`, features add to the installed ones."""
        request, wanted, target = self.request, self.wanted, self.target
        location, prefer = wanted.location, None
        if location is None:
            assert wanted.recipe is not None
            refuse_early(request, wanted.recipe, target)
            location = upstream(wanted.recipe, request.ref, target)
            current = find_current(wanted.recipe, target)
            prefer = current.index_version if current and keep_installed and not request.force else None
        self.reporter.step(f"Reading {location.where}" + (f" at {location.ref}" if location.ref else ""))
        source = acquire(wanted, location, self.index, self.work, prefer)
        if source.wheel:
            require_fitting_wheel(source, target)
        plan = make_plan(request, wanted, source, self._facts(source, keep_installed))
        self.reporter.plan(plan, compose_cuda_home(plan.cuda, self.work) if plan.cuda else None)
        return plan

    def build(self, output: Path) -> tuple[Path, Report]:
        _require_folder(output)
        product = self._produce(self.plan(keep_installed=False))
        output.mkdir(parents=True, exist_ok=True)
        with published(output / product.wheel.name) as wheel:
            shutil.copyfile(product.wheel, wheel)
        return output / product.wheel.name, product.report

    def install(self) -> tuple[bool, Report]:
        """Whether anything changed, and the report on what is installed now."""
        plan = self.plan()
        current = find_current(plan.source.recipe, self.target)
        kept = self._keep(plan, current) if current and not self.request.force else None
        if kept:
            return kept

        apply.require_installable(self.target, self.index, self.request.break_system_packages)
        product = self._produce(plan)
        self.reporter.step(f"Installing {', '.join(map(_label, [product.package, *product.dependencies]))}")
        with apply.installed(
            [*product.dependencies, product.package], plan.source.recipe.distributions, self.target, self.work
        ):
            # Once more, without the staging folders and the old copy, as the user's program will see it.
            home = product.package.home_of(product.package.distribution.info)
            distribution = Distribution(product.package.distribution.name, home)
            report = self._require(installed_subject(plan.source.recipe, distribution, product.receipt, self.target))
        for finding in replacement_findings(current, product.receipt):
            self.reporter.finding(finding)
        return True, report

    def _keep(self, plan: Plan, current: Current) -> tuple[bool, Report] | None:
        """If this very build is in place and sound, add only the dependencies that it lacks."""
        if current.receipt is None or not is_same_build(current.receipt, plan):
            return None
        self.reporter.step(f"Checking the installed {plan.name}")
        subject = installed_subject(plan.source.recipe, current.distribution, current.receipt, self.target)
        missing = self._dependencies(plan, Metadata.parse(current.distribution.metadata))
        paths = [site for item in missing for site in item.sites]
        report = verify(replace(subject, paths=paths), self.target, self.request.checks, self.work)
        if not report.ok and not report.rebuild_may_help:
            raise ResultRefused(report)
        if not report.ok:
            self.reporter.step(f"It is not sound, so it is built again: {report.errors[0].message}")
            return None
        if missing:
            apply.require_installable(self.target, self.index, self.request.break_system_packages)
            self.reporter.step(f"Installing {', '.join(map(_label, missing))}")
            with apply.installed(missing, (), self.target, self.work):
                report = self._require(subject)
        return bool(missing), report

    def _produce(self, plan: Plan) -> Product:
        source, target, work = plan.source, self.target, self.work
        metadata = source.project.metadata
        if source.wheel:
            built, dependencies = Built(source.wheel), self._dependencies(plan, metadata)
        else:
            if source.project.uses_torch:
                require_working_torch(target, work)
            if plan.build_requires:
                self.reporter.step(f"Getting {', '.join(map(str, plan.build_requires))} for the build alone")
            layer = make_layer(plan, self.wheelhouse, work)
            unknown_version = bool(self.wanted.specifier) and metadata.version is None
            if metadata.requires is None or (self.wanted.extras and metadata.extras is None) or unknown_version:
                metadata = ask_metadata(plan, layer, work)
            dependencies = self._dependencies(plan, metadata)
            built = build_wheel(plan, layer, work, self.reporter)

        self.reporter.step(f"Verifying {built.wheel.name}")
        receipt = receipt_of_build(plan, built)
        wheel = work / built.wheel.name
        add_receipt(built.wheel, receipt, wheel)
        package = stage_wheel(wheel, target, work, origin_files(plan))
        final = Metadata.parse(package.distribution.metadata)
        if self._needs(plan, final) != self._needs(plan, metadata):  # A flag can add a requirement.
            dependencies = self._dependencies(plan, final)
        subject = replace(
            installed_subject(source.recipe, package.distribution, receipt, target),
            paths=[site for item in (package, *dependencies) for site in item.sites],
            features=plan.features,
            fresh=True,
            unused_flags=plan.unused_flags,
        )
        report = verify(subject, target, self.request.checks, work)
        if not report.ok:
            raise ResultRefused(report, keep_for_study(built))
        return Product(wheel, receipt, package, dependencies, report)

    def _require(self, subject: Subject) -> Report:
        report = verify(subject, self.target, self.request.checks, self.work)
        if not report.ok:
            raise ResultRefused(report)
        return report

    def _needs(self, plan: Plan, metadata: Metadata) -> set[Requirement]:
        needs = runtime_requirements(metadata, self.wanted, plan.name, self.target)
        return set() if self.request.no_deps else set(needs)

    def _dependencies(self, plan: Plan, metadata: Metadata) -> list[Staged]:
        wheels = self.wheelhouse.for_running(sorted(self._needs(plan, metadata), key=str))
        return [stage_wheel(wheel, self.target, self.work) for wheel in wheels]

    def _facts(self, source: Source, keep_installed: bool) -> Facts:
        request, target = self.request, self.target
        environ = {**os.environ, **request.env}
        toolkits, parts = [], Parts()
        if target.torch and target.torch.cuda and source.wheel is None:
            parts = wheel_parts(target)
            if request.cuda_home is None:
                toolkits = find_toolkits(target, environ)
            else:
                toolkits = list(filter(None, [toolkit_at(request.cuda_home, "--cuda-home")]))
        if source.wheel:
            features = wheel_features(source)
        else:
            current = find_current(source.recipe, target) if keep_installed else None
            features = current.features if current else ()
        return Facts(target, probe_machine(target, environ), tuple(toolkits), parts, environ, features)


def _label(staged: Staged) -> str:
    return f"{staged.distribution.name} {staged.distribution.version}"


def _require_folder(output: Path) -> None:
    existing = next(folder for folder in (output, *output.parents) if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(
            "bad-usage", f"{existing} is not a folder that can be written to.", "Name another with -o DIR."
        )
