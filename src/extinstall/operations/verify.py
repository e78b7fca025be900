"""`verify`, from start to end. The checks themselves are imported only if no earlier pass still holds."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from extinstall._util.result_cache import ResultCache
from extinstall._util.storage import scratch
from extinstall.environment.interpreter import find_interpreter
from extinstall.model.request import Request
from extinstall.model.results import PackageResult, Verification
from extinstall.reporting.reporter import Reporter


def check_environment(names: Sequence[str], request: Request, reporter: Reporter, hook: bool = False) -> Verification:
    """`request` has the environment and the checks. A `hook` runs no smoke test that we do not ship."""
    options, (interpreter, origin) = request.checks, find_interpreter(request.python, need_environment=hook)
    memo = ResultCache(interpreter, "verify", hook, origin, list(names), replace(request, no_cache=False))
    earlier = None if request.no_cache else memo.get()
    if earlier:
        reporter.target(earlier["target"])
        return Verification([PackageResult.from_cached(item) for item in earlier["packages"]], cached=True)
    memo.delete()

    from extinstall.verify.forkserver import forkserver

    with scratch() as work, forkserver(interpreter, options.timeout, work):
        from extinstall.model.archs import parse_archs
        from extinstall.pipeline.context import open_target
        from extinstall.verify.environment import verify_environment

        if options.archs is not None:
            parse_archs(options.archs, "--arch")
        target = open_target(request, work, reporter, warn=False)
        found = verify_environment(names, target, options, work, hook)
    result = Verification([report.result for _, report in found.packages], found.findings)
    if target.is_watchable and not result.findings and all(item.is_cacheable for item in result.packages):
        answer = {"target": str(target), "packages": [item.to_cached() for item in result.packages]}
        switches = {name for subject, _ in found.packages if subject for name in subject.recipe.switches}
        memo.put(answer, found.consulted | target.consulted, switches)
    return result
