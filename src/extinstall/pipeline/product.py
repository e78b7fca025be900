"""The middle of the pipeline: from a plan to a wheel that has passed verification."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Collection, ContextManager, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.storage import atomic_path
from extinstall.build.build_env import BuildEnv, make_build_env
from extinstall.build.cache import WheelCache
from extinstall.build.model import BuiltWheel
from extinstall.build.receipt import origin_files, receipt_of_build
from extinstall.build.upstream_wheel import UpstreamWheel
from extinstall.build.wheel import ask_metadata, build_wheel, keep_for_study
from extinstall.environment.installed import changed_dependency
from extinstall.environment.model import Environment, allows, checking_torch
from extinstall.environment.resolver import DependencyResolver
from extinstall.environment.staging import Dependencies, Overlay, StagedWheel, stage_wheel
from extinstall.model.receipt import Receipt, add_receipt
from extinstall.plan.model import Plan
from extinstall.plan.requirements import runtime_requirements
from extinstall.reporting.errors import CannotBuild
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter
from extinstall.source.folder import remove_build_output
from extinstall.source.project import Metadata
from extinstall.verify.checks import verify
from extinstall.verify.model import Report, ResultRefused, VerifySpec
from extinstall.verify.spec import spec_of_installed


@dataclass(frozen=True)
class Product:
    #: It lacks its receipt.
    built: BuiltWheel
    receipt: Receipt
    package: StagedWheel
    dependencies: Dependencies

    def publish(self, folder: Path) -> Path:
        with atomic_path(folder / self.built.wheel.name) as wheel:
            add_receipt(self.built.wheel, self.receipt, wheel)
        return folder / wheel.name


class Producer:
    def __init__(self, plan: Plan, resolver: DependencyResolver, reporter: Reporter) -> None:
        self.plan, self.resolver, self.work, self.reporter = plan, resolver, resolver.work, reporter
        self._resolved: dict[frozenset[Requirement], Dependencies] = {}
        self._beside = Overlay()
        #: The names of the other packages of this command, which no index is asked for.
        self._built_too: Collection[str] = ()
        #: The last ready wheel came from upstream, not from a cache.
        self._offered_upstreams = False

    @cached_property
    def cache(self) -> WheelCache | None:
        beside = [item.distribution for item in self._beside.staged]
        return WheelCache(self.plan, self.work, self.reporter, beside) if self.plan.source.wheel is None else None

    @cached_property
    def _upstream(self) -> UpstreamWheel | None:
        url = self.plan.upstream_wheel
        return UpstreamWheel(url, self.resolver.index, reuse=not self.plan.request.no_cache) if url else None

    def ready(self) -> Product | None:
        """A wheel that needs no build. It passed verification where it was built, and must do so again here."""
        request = self.plan.request
        built = self.cache.find() if self.cache and not (request.no_cache or request.force) else None
        wheel = self._upstream.find() if built is None and self._upstream else None
        self._offered_upstreams = wheel is not None
        built = BuiltWheel(wheel, url=self.plan.upstream_wheel) if wheel else built
        return self._stage(built) if built else None

    def reject_ready(self, report: Report) -> None:
        """Raises, unless a build here may do better."""
        if self.cache is None or not report.rebuild_may_help:
            raise ResultRefused(report)
        if self._upstream and self._offered_upstreams:
            self._upstream.reject(report.errors[0])
        else:
            self.cache.reject(report.errors[0])

    def place(self, beside: Overlay) -> None:
        self._beside, self._built_too = beside, beside.versions
        self._resolved[beside.dependencies.needs] = beside.dependencies

    def verified(self) -> tuple[Product, Report]:
        with self.cache.one_builder() if self.cache else contextlib.nullcontext():
            ready = self.ready()
            if ready:
                report = self._verify(ready)
                if report.ok:
                    return ready, report
                self.reject_ready(report)
            return self._built_and_verified()

    def _built_and_verified(self) -> tuple[Product, Report]:
        with self._checking_torch():
            layer = self._prepare()
            built = self._build(self.plan, layer)
        product, report = self._tried(built)
        if product.built.trimmed and report.outcome("symbols").status == "failed":
            # A template whose definition was left out compiles, and links to nothing.
            message = "With trimmed headers the result does not load, so it is built again without."
            self.reporter.finding(
                Finding("stock-fallback", message, evidence=(report.errors[0].message,), severity="note")
            )
            remove_build_output(self.plan.source.tree)
            product, report = self._tried(self._build(replace(self.plan, trim_headers=False), layer))
        if not report.ok:
            raise ResultRefused(report, keep_for_study(product.built))
        if self.cache:
            self.cache.keep(product.built)
        return product, report

    def prepare(self, built_too: Collection[str]) -> None:
        """Download all that a build needs."""
        self._built_too = built_too
        if self._upstream:
            self._upstream.find()
        with self._checking_torch():
            self._prepare()

    def _checking_torch(self) -> ContextManager[None]:
        """No file can be compiled with a torch that does not import, so a build need not wait for the answer."""
        uses_torch = self.plan.source.project.uses_torch
        return checking_torch(self.plan.target, self.work) if uses_torch else contextlib.nullcontext()

    def _prepare(self) -> BuildEnv | None:
        """All that comes before compiling: the dependencies, and the build layer unless the source is a wheel."""
        plan, layer, metadata = self.plan, None, self.plan.source.project.metadata
        if plan.source.wheel is None:
            needs = self._from_index(plan.build_requires)
            if needs:
                self.reporter.step(f"Getting {', '.join(map(str, needs))} for the build alone")
            layer = make_build_env(replace(plan, build_requires=tuple(needs)), self.resolver, self.work / "layer")
            others = (site for item in self._beside.staged for site in item.sites)
            layer = replace(layer, python_path=(*layer.python_path, *others))
            if not _says_enough(metadata, plan):
                metadata = ask_metadata(plan, layer, self.work)
        self.dependencies(metadata)
        return layer

    def dependencies(self, metadata: Metadata) -> Dependencies:
        """Asked again once there is a wheel, since a flag can add one."""
        plan, earlier = self.plan, self._beside.dependencies
        own = self._from_index(runtime_requirements(metadata, plan.wanted, plan.source, plan.target, plan.features))
        needs = earlier.needs.union(own)
        if needs not in self._resolved:
            wheels = [] if plan.request.no_deps else self.resolver.for_running(sorted(needs, key=str), metadata.name)
            staged = [stage_wheel(wheel, plan.target, self.work) for wheel in wheels]
            self._resolved[needs] = Dependencies(needs, staged)
            told = {item.installed for item in earlier.staged}
            new = (item.distribution for item in staged if item.installed not in told)
            for finding in filter(None, (changed_dependency(item, plan) for item in new)):
                self.reporter.finding(finding)
        return self._resolved[needs]

    def _from_index(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        """Those that no other target of this run provides. Refuses one that provides the wrong version."""
        for item in requirements:
            version = self._beside.versions.get(canonicalize_name(item.name))
            if version and not allows(item, version):
                message = f"{self.plan.name} needs {item}, and this command would install {item.name} {version}."
                raise CannotBuild("dependency-conflict", message, "Name versions that go together.")
        return [item for item in requirements if canonicalize_name(item.name) not in self._built_too]

    def _build(self, plan: Plan, layer: BuildEnv | None) -> BuiltWheel:
        if layer is not None:
            return build_wheel(plan, layer, self.work, self.reporter)
        assert plan.source.wheel is not None
        return BuiltWheel(plan.source.wheel)

    def _tried(self, built: BuiltWheel) -> tuple[Product, Report]:
        plan, product = self.plan, self._stage(built)
        if plan.source.wheel:
            return product, self._verify(product)
        # A module that needs these must fail now, not after we exit.
        away = Path(tempfile.mkdtemp(dir=self.work))
        moved = {
            folder: folder.rename(away / str(at)) for at, folder in enumerate((plan.source.root, self.work / "layer"))
        }
        report = self._verify(product)
        for folder, place in moved.items() if not report.ok else ():
            place.rename(folder)
        shutil.rmtree(away, ignore_errors=True)
        return product, report

    def _stage(self, built: BuiltWheel) -> Product:
        plan, receipt = self.plan, receipt_of_build(self.plan, built)
        wheel = Path(tempfile.mkdtemp(dir=self.work), built.wheel.name)
        add_receipt(built.wheel, receipt, wheel, compress=False)
        package = stage_wheel(wheel, plan.target, self.work, origin_files(plan))
        return Product(built, receipt, package, self.dependencies(Metadata.parse(package.distribution.metadata)))

    def subject(self, product: Product) -> VerifySpec:
        """The package as it will be once installed."""
        package, subject = product.package, self._staged_subject(product)
        libraries = {name: package.home_of(path) for name, path in subject.libraries.items()}
        return replace(subject, distribution=package.installed, libraries=libraries, staged=())

    def _staged_subject(self, product: Product) -> VerifySpec:
        plan = self.plan
        return replace(
            spec_of_installed(plan.source.recipe, product.package.distribution, product.receipt, plan.target),
            features=plan.features,
            staged=[product.package, *self._beside.packages, *product.dependencies.staged],
            archs_named=plan.cuda is not None and plan.cuda.archs_named,
            fresh=True,
            built_in=_unless_used(product.built.prefix, plan.target),
            unused_flags=plan.unused_flags,
        )

    def _verify(self, product: Product) -> Report:
        self.reporter.step(f"Verifying {product.built.wheel.name}")
        return verify(self._staged_subject(product), self.plan.target, self.plan.request.checks, self.work)


def _unless_used(prefix: Path | None, target: Environment) -> Path | None:
    """A venv loads libraries from the Python that it was made from, and from those that it inherits."""
    own = (target.executable, target.executable.resolve(), *target.path)
    return None if any(prefix in path.parents for path in own) else prefix


def _says_enough(metadata: Metadata, plan: Plan) -> bool:
    """Whether the source's files state all that must be checked before compiling."""
    return not (
        metadata.name is None
        or metadata.requires is None
        or (plan.wanted.extras and metadata.extras is None)
        or (plan.wanted.specifier and metadata.version is None)
    )
