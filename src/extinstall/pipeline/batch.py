"""Several requests for one environment: all are planned before any is compiled, and installed all or none."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.environment.model import Environment
from extinstall.environment.staging import Overlay
from extinstall.model.recipe_lookup import recipe_named
from extinstall.model.request import Request
from extinstall.pipeline.commit import Change, commit
from extinstall.pipeline.old_pipeline import Pipeline
from extinstall.reporting.errors import UsageError
from extinstall.reporting.reporter import Reporter
from extinstall.verify.model import Report, ResultRefused


class Batch:
    """`work` is its scratch folder."""

    def __init__(self, requests: Sequence[Request], target: Environment, work: Path, reporter: Reporter) -> None:
        self.target, self.work, self.reporter = target, work, reporter
        self._by_name: dict[str, Pipeline] = {}
        for request in requests:
            self._add(request)
        #: Each comes after those that it needs.
        self.pipelines = list(self._ordered(list(self._by_name.values()), ()))

    def build(self, output: Path) -> list[tuple[Path, Report]]:
        for pipeline in self.pipelines:
            pipeline.equip()
        beside, products = Overlay(), []
        for pipeline in self.pipelines:
            product, report = pipeline.verified(beside)
            products.append((product, report))
            beside = beside.adding(product.package.distribution, product.package, product.dependencies)
        output.mkdir(parents=True, exist_ok=True)
        return [(product.publish(output), report) for product, report in products]

    def install(self) -> list[tuple[bool, Report]]:
        """For each pipeline, whether it changed the environment, and its verification."""
        if len(self.pipelines) > 1:
            return self._commit(self.changes())
        only = self.pipelines[0]
        kept = only.keep(Overlay())
        if kept:
            return self._commit([kept])
        only.equip_to_install()
        # Alone, a ready wheel is verified only once: by the transaction, which undoes itself if need be.
        untried = only.untried_change()
        if untried:
            try:
                return self._commit([untried])
            except ResultRefused as refusal:
                only.reject_untried(refusal.report)
        return self._commit([only.change(Overlay())])

    def changes(self) -> list[Change]:
        """One for each pipeline, verified beside those before it."""
        for pipeline in (item for item in self.pipelines if not item.is_in_place):
            pipeline.equip_to_install()
        beside, changes = Overlay(), []
        for pipeline in self.pipelines:
            change = pipeline.keep(beside)
            if change is None and pipeline.is_in_place:
                pipeline.equip_to_install()
            change = change or pipeline.change(beside)
            changes.append(change)
            beside = beside.adding(change.subject.distribution, change.package, change.dependencies)
        return changes

    def _commit(self, changes: Sequence[Change]) -> list[tuple[bool, Report]]:
        reports = commit(changes, self.target, self.pipelines[0].request.checks, self.work, self.reporter)
        return [(not change.is_idle, report) for change, report in zip(changes, reports)]

    def _add(self, request: Request) -> Pipeline:
        folder = self.work / str(len(self._by_name))
        folder.mkdir()
        pipeline = Pipeline(request, folder, self.reporter, self.target)
        name = pipeline.plan.name
        if name in self._by_name:
            message = f"'{self._by_name[name].request.target}' and '{request.target}' are both {name}."
            raise UsageError("bad-usage", message, "Name each package once.")
        self._by_name[name] = pipeline
        return pipeline

    def _ordered(self, pipelines: Sequence[Pipeline], within: Sequence[Pipeline]) -> Iterator[Pipeline]:
        """Depth first. Packages that need each other keep the order in which they were named."""
        done: list[Pipeline] = []
        for pipeline in (item for item in pipelines if item not in within):
            done += [*self._ordered(list(self._needed_by(pipeline)), [*within, pipeline]), pipeline]
        return iter(dict.fromkeys(done))

    def _needed_by(self, pipeline: Pipeline) -> Iterator[Pipeline]:
        """The targets that it requires, after adding the recipes that it requires and the environment lacks."""
        request = pipeline.request
        for name in pipeline.plan.required_recipes:
            if name not in self._by_name and name not in self.target.distributions and not request.no_deps:
                self.reporter.step(f"{pipeline.plan.name} needs {name}, which is built too")
                offered = recipe_named(name).features
                shared = tuple(item.name for item in pipeline.plan.features if item.name in offered)
                self._add(replace(request.without_source(), target=name, features=shared))
        names = pipeline.required_names
        return (item for item in list(self._by_name.values()) if item is not pipeline and item.names & names)
