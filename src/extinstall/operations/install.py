"""`install`, from start to end. The pipeline is imported only if the same requests have no answer that still holds."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from extinstall._util.result_cache import ResultCache
from extinstall.environment.interpreter import find_interpreter
from extinstall.model.request import Request
from extinstall.model.results import PackageResult
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter


@dataclass(frozen=True)
class Installation:
    #: The folder of the environment.
    prefix: str
    #: As JSON, in the order of building. A recipe that a target requires has one too.
    plans: Sequence[Mapping[str, Any]]
    #: One for each plan.
    packages: Sequence[PackageResult]
    #: The names of those that were not in place already.
    changed: Sequence[str] = ()


def remembered(requests: Sequence[Request], reporter: Reporter) -> Installation | None:
    """The answer to the same requests, if nothing that it rests on has changed since."""
    earlier = None if any(request.force or request.no_cache for request in requests) else _memo(requests).get()
    if not earlier:
        return None
    reporter.target(earlier["target"])
    for note in earlier["notes"]:
        reporter.finding(Finding.from_json(note))
    return Installation(earlier["prefix"], earlier["plans"], list(map(PackageResult.from_cached, earlier["packages"])))


def install_all(requests: Sequence[Request], reporter: Reporter) -> Installation:
    """All or none. The requests must agree on the environment and on the checks."""
    earlier = remembered(requests, reporter)
    if earlier:
        return earlier
    memo, forced = _memo(requests), any(request.force for request in requests)

    from extinstall.pipeline.batch import Batch
    from extinstall.pipeline.context import changing_target, workspace
    from extinstall.pipeline.old_pipeline import check_request
    from extinstall.plan.inputs import inputs_of
    from extinstall.verify.forkserver import forkserver

    for request in requests:
        check_request(request)
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(workspace(reporter))
        stack.enter_context(forkserver(memo.python, requests[0].checks.timeout, work))
        target = stack.enter_context(changing_target(requests[0], work, reporter))
        earlier = remembered(requests, reporter)  # From a run that this one has waited for.
        if earlier:
            return earlier
        memo.delete()
        batch = Batch(requests, target, work, reporter)
        outcomes, plans = batch.install(), [pipeline.plan for pipeline in batch.pipelines]
        reports = [report for _, report in outcomes]
        done = Installation(
            str(target.home),
            [pipeline.summary for pipeline in batch.pipelines],
            [report.result for report in reports],
            [report.name for changed, report in outcomes if changed],
        )
        inputs = inputs_of(plans)
        if inputs and target.is_watchable and all(item.is_cacheable for item in done.packages) and not forced:
            answer = {
                "target": str(target),
                "prefix": done.prefix,
                "plans": done.plans,
                "notes": [item.to_json() for plan in plans for item in plan.findings if item.code == "usage"],
                "packages": [item.to_cached() for item in done.packages],
            }
            checked = target.consulted.union(*(report.consulted for report in reports))
            memo.put(answer, inputs.files, inputs.variables, (min(item.begun for item in reports), checked))
    return done


def _memo(requests: Sequence[Request]) -> ResultCache:
    interpreter, origin = find_interpreter(requests[0].python)
    return ResultCache(interpreter, "install", origin, list(requests))
