"""`verify`, from start to end. The checks themselves are imported only if no earlier pass still holds."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from extinstall.events import Reporter
from extinstall.operations.memo import Memo
from extinstall.probe.interpreter import find_interpreter
from extinstall.request import Request
from extinstall.results import PackageResult, Verification
from extinstall.storage import scratch


def check_environment(names: Sequence[str], request: Request, reporter: Reporter, hook: bool = False) -> Verification:
    """`request` has the environment and the checks. A `hook` runs no smoke test that we do not ship."""
    options, (interpreter, origin) = request.checks, find_interpreter(request.python, need_environment=hook)
    memo = Memo(interpreter, "verify", hook, origin, list(names), replace(request, no_cache=False))
    earlier = None if request.no_cache else memo.recall()
    if earlier:
        reporter.target(earlier["target"])
        return Verification([PackageResult.from_memo(item) for item in earlier["packages"]], cached=True)
    memo.forget()

    from extinstall.verify.standby import importing_torch

    with scratch() as work, importing_torch(interpreter, options.timeout, work):
        from extinstall.operations.survey import survey
        from extinstall.operations.workspace import open_target
        from extinstall.plan.archs import parse_archs

        if options.archs is not None:
            parse_archs(options.archs, "--arch")
        target = open_target(request, work, reporter, warn=False)
        found = survey(names, target, options, work, hook)
    result = Verification([report.result for _, report in found.packages], found.findings)
    if target.is_watchable and not result.findings and all(item.is_lasting for item in result.packages):
        answer = {"target": str(target), "packages": [item.to_memo() for item in result.packages]}
        switches = {name for subject, _ in found.packages if subject for name in subject.recipe.switches}
        memo.remember(answer, found.consulted | target.consulted, switches)
    return result
