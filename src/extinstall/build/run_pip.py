"""Run `pip wheel` on the private copy, follow its progress, and ask for another attempt if one may succeed."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Collection, Mapping, NoReturn, Sequence

from extinstall._util import process
from extinstall._util.files import text_or_empty
from extinstall.build.build_env import BuildEnv, build_variables, chosen_variables
from extinstall.build.compile.pool import Tally
from extinstall.build.compile.porter import Porter
from extinstall.build.failure import build_failure
from extinstall.build.job_pool import job_pool
from extinstall.build.log import new_log
from extinstall.build.observe.observer import MUTED
from extinstall.environment.devices import devices_of
from extinstall.model.binary import DeviceCode
from extinstall.model.ports import Rule, names_of
from extinstall.plan.model import Plan
from extinstall.plan.unchecked import required_declarations, switch_changed
from extinstall.reporting import Finding, Reporter
from extinstall.toolchain.usable_archs import UsableArchs

_ARCH_LIST = "replace-arch-list"
#: What a linker says of a function of torch's whose definition may be in a header that was left out.
_UNDEFINED = re.compile(r"undefined (reference|(hidden )?symbol).*\b(at|c10|torch)::.*")


@dataclass(frozen=True)
class PipRun:
    """A run of pip that made a wheel."""

    wheel: Path
    log: Path
    #: The sources of each module that setup.py declared, and of each that it began to compile.
    declared: Mapping[str, Sequence[str]]
    begun: Mapping[str, Sequence[str]]
    #: The variables that extinstall set or removed for it.
    variables: Collection[str]
    tally: Tally
    ports: Sequence[Rule]


class StartAgain(Exception):
    """A build has failed, and should be tried again on a new copy of its source. `plan` is for that next attempt."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.name)
        self.plan = plan


def run_pip(plan: Plan, build_env: BuildEnv, reporter: Reporter) -> PipRun:
    """Build the wheel, or raise the reason why not. Raises `StartAgain` if a port or whole headers may cure it."""
    work, torch, everywhere = plan.source.work, plan.target.torch, plan.ports_everywhere
    porter = Porter(plan.ports, plan.source.tree, work / "ports", everywhere, torch.cxx_standard if torch else None)
    output, attempted, log = work / "built", work / "attempted", new_log(plan.name)
    attempted.write_bytes(b"")
    lacking = work / "lacking"
    reporter.step(f"Building {plan.name}; the log is {log}")
    command = pip_command(plan, str(output))
    with job_pool(plan, build_env, porter, reporter) as (launchers, tally):
        progress = _BuildProgress(work / "declared.json", log, tally, reporter)
        queue_all = plan.speed_ups.queue_all and bool(launchers)
        hook = {
            "declared": str(progress.declaration),
            "attempted": str(attempted),
            "launchers": launchers,
            "queue_all": queue_all,
            "side_by_side": queue_all and plan.speed_ups.side_by_side,
            "archs": _arch_settings(plan),
            "required": required_declarations(plan.source, plan.features),
            "lacking": str(lacking),
        }
        env = {**build_variables(plan, build_env), **launchers, **MUTED, "EXTINSTALL_HOOK": json.dumps(hook)}
        env["EXTINSTALL_ONE_RUN"] = "1" if plan.speed_ups.one_run else None
        for_nvcc = _nvcc_variables(plan, porter)
        code = process.run_logged(command, env={**env, **for_nvcc}, cwd=plan.source.tree, log=log, tick=progress.tick)
    progress.tick(finished=code == 0)
    if lacking.exists():
        problem = f"does not set out to build {text_or_empty(lacking)} with the recipe's switches"
        raise switch_changed(plan.source, problem, [f"log: {log}"], suggest_env=True)
    wheels = list(output.glob("*.whl"))
    if code != 0 or len(wheels) != 1:
        can_port = bool(launchers) or plan.toolchain.toolkit is not None
        more = porter.for_build(text_or_empty(log), [*everywhere, *tally.failed_ports]) if can_port else []
        if not more and tally.trimmed and (undefined := _UNDEFINED.search(text_or_empty(log))):
            give_up_trimming(plan, "link", undefined[0], reporter)
        if not more:
            raise build_failure(plan, log)
        reporter.step(f"Starting again, with the port {names_of(more)}")
        raise StartAgain(replace(plan, ports_everywhere=(*everywhere, *more)))
    _report_retries(tally, reporter)
    begun = dict(map(json.loads, attempted.read_text(encoding="utf-8").splitlines()))
    in_hook = [rule for rule in plan.ports if rule.edit == _ARCH_LIST and (work / _ARCH_LIST).exists()]
    return PipRun(wheels[0], log, progress.declared, begun, env.keys(), tally, [*everywhere, *tally.ports, *in_hook])


def pip_command(plan: Plan, output: str) -> list[str]:
    """The command to run in the source tree. No index, cache or pip.conf can change what it builds."""
    pip = [str(plan.target.python), "-m", "pip", "wheel", "--verbose", "--isolated", "--disable-pip-version-check"]
    only_this = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    return [*pip, *only_this, *plan.delivery.arguments, "--wheel-dir", output, "."]


def _arch_settings(plan: Plan) -> dict[str, object] | None:
    """What our setuptools plugin needs to judge setup.py's own arch list. It leaves a marker if it replaces that."""
    toolkit = plan.toolchain.toolkit
    if toolkit is None or all(rule.edit != _ARCH_LIST for rule in plan.ports):
        return None
    usable, devices = UsableArchs(toolkit, plan.target.torch).listed, devices_of(plan.archs, plan.target)
    codes = {f"sm_{arch.number}": DeviceCode(arch) for arch in usable}
    codes.update({f"compute_{arch.number}": DeviceCode(replace(arch, ptx=True), toolkit.version) for arch in usable})
    return {
        "list": chosen_variables(plan, None).get("TORCH_CUDA_ARCH_LIST"),
        "usable": list(codes),
        "serving": [[name for name, code in codes.items() if code.runs_on(device)] for device in devices],
        "marker": str(plan.source.work / _ARCH_LIST),
    }


def give_up_trimming(plan: Plan, failed_step: str, error: str, reporter: Reporter) -> NoReturn:
    """Report that a trimmed build does not "link" or "load", and raise `StartAgain` to use whole headers."""
    message = f"With trimmed headers the result does not {failed_step}, so it is built again without."
    reporter.finding(Finding("stock-fallback", message, "", (error,), "note"))
    raise StartAgain(replace(plan, speed_ups=replace(plan.speed_ups, trim_headers=False)))


def _nvcc_variables(plan: Plan, porter: Porter) -> dict[str, str]:
    """Bring the ports for the whole build to an nvcc that is not started through the job pool, as a Makefile's."""
    flags = porter.flags(porter.everywhere, is_nvcc=True)
    return {"NVCC_PREPEND_FLAGS": " ".join([*flags, plan.facts.environ.get("NVCC_PREPEND_FLAGS", "")])} if flags else {}


class _BuildProgress:
    """Reports a build's output, and its progress as a count of .o files, which works with any build tool."""

    def __init__(self, declaration: Path, log: Path, tally: Tally, reporter: Reporter) -> None:
        self.declaration, self.log, self.tally, self.reporter = declaration, log, tally, reporter
        self.declared: dict[str, list[str]] = {}
        self._offset = 0
        self._shown = (0, 0)

    def tick(self, finished: bool = False) -> None:
        """Report what is new since the last call. `declaration` is where our setuptools plugin lists the sources."""
        with self.log.open("rb") as stream:
            stream.seek(self._offset)
            for line in stream:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self.reporter.output(line.decode("utf-8", "replace").rstrip())
        if not self.declaration.is_file():
            return
        declaration = json.loads(self.declaration.read_text(encoding="utf-8"))
        self.declared = declaration["modules"]
        sources = [path for paths in self.declared.values() for path in paths]
        total = len(sources)
        walk = os.walk(os.path.join(declaration["folder"], "build"))
        objects = sum(name.endswith(".o") for _, _, names in walk for name in names)
        now = (total if finished else min(total, max(objects, self._shown[0])), total)
        if now != self._shown:
            self._shown = now
            self.reporter.compiling(*now, self.tally.seconds_left(sources, total - now[0]))


def _report_retries(tally: Tally, reporter: Reporter) -> None:
    if tally.starved:
        message = "Compilers were killed, most likely for memory, and ran again with fewer jobs."
        fix = "A lower --jobs would save that time."
        reporter.finding(Finding("compiler-killed", message, fix, tuple(tally.starved), "note"))
    if tally.fell_back:
        message = "These files did not compile with the speed-ups, and were compiled as upstream does."
        reporter.finding(Finding("stock-fallback", message, "", tuple(tally.fell_back), "note"))
