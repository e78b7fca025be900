"""One package, from its source to a change that can be installed: source, plan, provision, build, verify."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Collection, Mapping, Sequence

from packaging.utils import canonicalize_name

from extinstall.build.receipt import is_same_build
from extinstall.environment import transaction
from extinstall.environment.distributions import applicable
from extinstall.environment.index import Index
from extinstall.environment.installed import InstalledCopy, find_installed, lost_modules, lost_settings
from extinstall.environment.model import Environment
from extinstall.environment.resolver import DependencyResolver
from extinstall.environment.staging import Overlay
from extinstall.model.archs import option_archs
from extinstall.model.receipt import Receipt
from extinstall.model.request import Request
from extinstall.model.spec import Location, PackageSpec, parse_spec
from extinstall.pipeline.commit import Change
from extinstall.pipeline.installable import checkout_of, require_checkout, require_place
from extinstall.pipeline.product import Producer, Product
from extinstall.pipeline.summary import plan_json
from extinstall.plan.features import named_features, required_features
from extinstall.plan.model import Plan, Toolchain
from extinstall.plan.planner import make_plan
from extinstall.plan.preconditions import refuse_early, require_runnable_archs
from extinstall.plan.toolchain import toolchain_for_build
from extinstall.reporting.errors import CannotBuild, StepFailed
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter
from extinstall.source.fetch import fetch_source
from extinstall.source.project import Metadata
from extinstall.source.revision import best_revision, upstream
from extinstall.source.submodules import fetch_submodules
from extinstall.source.wheel import require_fitting_wheel, wheel_features
from extinstall.toolchain.cuda_home import compose_cuda_home
from extinstall.toolchain.facts import probe_facts, without_local_tools
from extinstall.toolchain.fetch import Download, Supplier
from extinstall.toolchain.toolkits import Toolkit
from extinstall.verify.checks import verify
from extinstall.verify.copies import duplicates_of
from extinstall.verify.model import Report, ResultRefused
from extinstall.verify.spec import spec_of_installed


def check_request(request: Request) -> PackageSpec:
    """Raises the usage errors that need neither the target nor the source."""
    wanted = parse_spec(request)
    require_checkout(request, wanted)
    if wanted.recipe and wanted.location is None and request.ref is None:
        # Only another revision can have features beyond the recipe's, so a typo needs no download.
        named_features(request.features, wanted.recipe.features, wanted.recipe)
    option_archs(request.arch)
    return wanted


class Pipeline:
    """One request. Making it fetches the source and decides everything. `work` is its scratch folder."""

    def __init__(self, request: Request, work: Path, reporter: Reporter, target: Environment) -> None:
        self.request, self.work, self.reporter, self.target = request, work, reporter, target
        self.wanted = check_request(request)
        self.index = Index(target, request.offline, reporter)
        self.resolver = DependencyResolver(self.index, work)
        self.supplier = Supplier(self.index, work)
        self.plan, self.current = self._decide()
        #: The plan as JSON, once it has been reported.
        self.summary: Mapping[str, Any] = {}

    @property
    def names(self) -> set[str]:
        """Those that the package may be installed under."""
        return {self.plan.name, *self.plan.source.recipe.distributions}

    @property
    def required_names(self) -> set[str]:
        """As far as the source's files, or those of the installed copy, state them."""
        project, installed = self.plan.source.project, self.target.distributions.get(self.plan.name)
        lines = [
            *(project.metadata.requires or ()),
            *project.build_requires,
            *(installed.requires if installed else ()),
        ]
        stated = applicable(lines, self.target.markers, self.wanted.extras)
        names = (*(item.name for item in stated), *project.setup.imports, *self.plan.required_recipes)
        return set(map(canonicalize_name, names))

    @property
    def is_in_place(self) -> bool:
        """This very build is installed, though it may not be sound."""
        receipt = self.current.receipt if self.current else None
        return not self.request.force and receipt is not None and is_same_build(receipt, self.plan)

    def describe(self) -> Mapping[str, Any]:
        try:
            self._report([self.supplier.describe(tool) for tool in self.plan.toolchain.missing])
        except StepFailed as failure:
            self._report()
            self.reporter.finding(replace(failure.finding, severity="warning"))
        return self.summary

    def fetch(self, all_tools: bool, built_too: Collection[str]) -> None:
        """Download all that the build needs, except the packages that are `built_too`."""
        if all_tools and self.plan.source.wheel is None:
            choose = partial(self._choose_tools, local=False)
            self.supplier.complete(choose(True), choose)
            self.plan = replace(self.plan, toolchain=self._choose_tools(True))
        self.equip()
        self._producer.prepare(built_too)
        local = tuple(str(tool.root if isinstance(tool, Toolkit) else tool) for tool in self.plan.toolchain.local)
        if local and not all_tools:
            message = "These tools of this machine were not fetched, so the offline machine needs them too."
            self.reporter.finding(Finding("usage", message, "If it lacks one, add --tools.", local, "note"))

    def equip(self) -> None:
        """Bring the whole toolchain, and the submodules of the features, to this machine."""
        self._report()
        plan = self.plan
        submodules = {path for feature in plan.features for path in feature.submodules}
        if submodules and plan.source.wheel is None:
            fetch_submodules(plan.source.root, self.request.offline, only=submodules)
        toolchain = self.supplier.complete(plan.toolchain, self._choose_tools)
        if toolchain is not plan.toolchain:
            self.plan = replace(plan, toolchain=toolchain)
            self._report()

    def equip_to_install(self) -> None:
        require_runnable_archs(self.plan)
        transaction.require_installable(self.target, self.index, self.request.break_system_packages)
        require_place(self.plan)
        self.equip()

    def verified(self, beside: Overlay) -> tuple[Product, Report]:
        self._producer.place(beside)
        return self._producer.verified()

    def change(self, beside: Overlay) -> Change:
        """What installs a verified build."""
        return self._replacing(*self.verified(beside))

    def untried_change(self) -> Change | None:
        """What installs a wheel that exists already, and that nothing has verified here yet."""
        product = self._producer.ready()
        return self._replacing(product, None) if product else None

    def reject_untried(self, report: Report) -> None:
        self._producer.reject_ready(report)

    def keep(self, beside: Overlay) -> Change | None:
        """If this very build is in place and sound, only add the dependencies that it lacks, and drop other copies."""
        plan, current = self.plan, self.current
        if current is None or not self.is_in_place:
            return None
        self._report()
        self.reporter.step(f"Checking the installed {plan.name}")
        recipe, own = plan.source.recipe, current.distribution
        subject = spec_of_installed(recipe, own, current.receipt, self.target)
        producer = Producer(plan, self.resolver, self.reporter)
        producer.place(beside)
        dependencies = producer.dependencies(Metadata.parse(own.metadata))
        staged = [*beside.packages, *dependencies.staged]
        report = verify(replace(subject, staged=staged), self.target, self.request.checks, self.work)
        if not report.ok and report.rebuild_may_help:
            self.reporter.step(f"It is not sound, so it is built again: {report.errors[0].message}")
            return None
        missing = {item.installed for item in dependencies.staged} - {
            item.installed for item in beside.dependencies.staged
        }
        if missing or duplicates_of(own, recipe.distributions, self.target):
            transaction.require_installable(self.target, self.index, self.request.break_system_packages)
            return Change(subject, None, dependencies, [own.name, *recipe.distributions], spared=own)
        if not report.ok:
            raise ResultRefused(report)
        return Change(subject, None, dependencies, tried=report)

    def require_source_of(self, receipt: Receipt) -> None:
        """Refuses a source that is no longer what the receipt describes."""
        plan, source = self.plan, receipt.source
        may_change = receipt.is_bundled or self.request.editable
        if plan.source.digest not in (source.get("digest"), source.get("wheel")) and not may_change:
            message = f"{source.get('location')} has changed since {plan.name} was built from it."
            fix = f"Restore it, or build it as it is now: {receipt.command(self.target.python)}"
            raise CannotBuild("source-changed", message, fix)
        torch = self.target.torch
        if plan.source.wheel and receipt.torch and torch and receipt.torch.get("version") != torch.version:
            message = f"{plan.name} came as a wheel for torch {receipt.torch.get('version')}, so it cannot be rebuilt."
            raise CannotBuild("torch-mismatch", message, f"Install it from its source, or for torch {torch.version}.")

    @cached_property
    def _producer(self) -> Producer:
        """Only once the plan is equipped."""
        return Producer(self.plan, self.resolver, self.reporter)

    def _replacing(self, product: Product, tried: Report | None) -> Change:
        return Change(
            self._producer.subject(product),
            product.package,
            product.dependencies,
            self.plan.source.recipe.distributions,
            findings=list(lost_modules(self.current, product.receipt)),
            tried=tried,
            checkout=checkout_of(self.plan),
        )

    def _decide(self) -> tuple[Plan, InstalledCopy | None]:
        request, wanted, target = self.request, self.wanted, self.target
        location = wanted.location or self._upstream()
        self.reporter.step(f"Reading {location.where}" + (f" at {location.ref}" if location.ref else ""))
        source = fetch_source(wanted, location, self.index, self.work)
        if request.digest not in (None, source.digest):
            message = f"{location.where} is not the source that was pinned for {source.recipe.name}."
            fix = "Find out why it changed. To accept it, run `extinstall sync --upgrade`."
            raise CannotBuild("source-changed", message, fix, [f"pinned: {request.digest}", f"found: {source.digest}"])
        current = None if request.fresh else find_installed(source.recipe, source.location, target)
        installed = current.features if current else ()
        if source.wheel:
            require_fitting_wheel(source, target, request)
            installed = wheel_features(source)
        facts = probe_facts(request, target, True, source.project.uses_torch)
        plan = make_plan(request, wanted, source, facts, installed)
        return replace(plan, findings=(*plan.findings, *lost_settings(current, plan))), current

    def _upstream(self) -> Location:
        request, recipe, specifier, target = self.request, self.wanted.recipe, self.wanted.specifier, self.target
        assert recipe is not None
        refuse_early(request, recipe, target)
        current = None if request.fresh else find_installed(recipe, None, target)
        keep = current.version_to_keep(target) if current and not request.force and request.ref is None else None
        if keep and specifier.contains(keep, prereleases=True):
            return Location("index", f"{recipe.index}=={keep}", why="the installed version")
        features = required_features(request, recipe, current.features if current else (), target)
        if best_revision(recipe, features, target) is None:  # Then installed features are dropped, with a warning.
            features = required_features(request, recipe, (), target)
        return upstream(recipe, request.ref, specifier, features, target)

    def _choose_tools(self, can_fetch: bool, local: bool = True) -> Toolchain:
        plan = self.plan
        facts = probe_facts(self.request, self.target, can_fetch, plan.source.project.uses_torch)
        facts = facts if local else without_local_tools(facts)
        return toolchain_for_build(self.request, facts, plan.source, plan.features)

    def _report(self, downloads: Sequence[Download] = ()) -> None:
        plan = self.plan
        here = plan.cuda if plan.cuda and plan.cuda.toolkit not in plan.toolchain.missing else None
        cuda_home = compose_cuda_home(here, self.work) if here else None
        self.summary = plan_json(plan, cuda_home, downloads)
        self.reporter.plan(plan, cuda_home, downloads)
