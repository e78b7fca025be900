"""Run a build with pip, and follow its progress."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from extinstall._util import process
from extinstall._util.storage import cache_dir, copy_atomically
from extinstall.build.build_env import BuildEnv, build_variables
from extinstall.build.compile.pool import Tally
from extinstall.build.job_pool import job_pool
from extinstall.build.log import failure, new_log
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter


@dataclass(frozen=True)
class BuiltWheel:
    wheel: Path
    #: Each module that setup.py declared, and whether it has a .cu file.
    declared: Mapping[str, bool] = field(default_factory=dict)
    #: The prefix of the environment that built the wheel, which its RPATHs may name.
    prefix: Path | None = None
    #: The build log; None if the wheel was not built in this run.
    log: Path | None = None
    #: Some file was compiled with trimmed headers.
    trimmed: bool = False
    #: The download URL, if upstream built the wheel.
    url: str | None = None


def build_wheel(plan: Plan, build_env: BuildEnv, reporter: Reporter) -> BuiltWheel:
    """Run `pip wheel` on the private copy of the source."""
    work = plan.source.work
    output, log = work / "built", new_log(plan.name)
    shutil.rmtree(output, ignore_errors=True)
    reporter.step(f"Building {plan.name}; the log is {log}")
    progress, command = _BuildProgress(work / "declared.json", log, reporter), pip_command(plan, str(output))
    with job_pool(plan, build_env, reporter) as (launchers, tally):
        queue_all = plan.speed_ups.queue_all and bool(launchers)
        hook = {
            "declared": str(progress.declaration),
            "launchers": launchers,
            "queue_all": queue_all,
            "side_by_side": queue_all and plan.speed_ups.side_by_side,
        }
        env = {**build_variables(plan, build_env), **launchers, "EXTINSTALL_HOOK": json.dumps(hook)}
        code = process.run_logged(command, env=env, cwd=plan.source.tree, log=log, tick=progress.tick)
    progress.tick(finished=code == 0)
    wheels = list(output.glob("*.whl"))
    if code != 0 or len(wheels) != 1:
        raise failure(plan.name, log)
    _report_retries(tally, reporter)
    declared = {name: any(path.endswith(".cu") for path in files) for name, files in progress.declared.items()}
    return BuiltWheel(wheels[0], declared, plan.target.prefix, log, tally.trimmed)


def pip_command(plan: Plan, output: str) -> list[str]:
    """The command to run in the source tree. No index, no cache and no user setting can change what it builds."""
    pip = [str(plan.target.python), "-m", "pip", "wheel", "--verbose", "--isolated", "--disable-pip-version-check"]
    only_this = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    return [*pip, *only_this, *plan.delivery.arguments, "--wheel-dir", output, "."]


def keep_for_study(built: BuiltWheel) -> list[str]:
    """Copy a refused wheel into the cache, and return the lines that tell the user where it and its log are.

    Its build may have taken half an hour, so the latest wheel of each name is kept.
    """
    if built.log is None:
        return []
    kept = cache_dir("refused") / built.wheel.name
    copy_atomically(built.wheel, kept)
    return [f"log: {built.log}", f"wheel: {kept}"]


class _BuildProgress:
    """Reports a build's output, and its progress as a count of .o files, which works with any build tool."""

    def __init__(self, declaration: Path, log: Path, reporter: Reporter) -> None:
        self.declaration, self.log, self.reporter = declaration, log, reporter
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
        total = sum(map(len, self.declared.values()))
        walk = os.walk(os.path.join(declaration["folder"], "build"))
        objects = sum(name.endswith(".o") for _, _, names in walk for name in names)
        now = (total if finished else min(total, max(objects, self._shown[0])), total)
        if now != self._shown:
            self._shown = now
            self.reporter.progress(*now)


def _report_retries(tally: Tally, reporter: Reporter) -> None:
    if tally.starved:
        message = "Compilers were killed, most likely for memory, and ran again with fewer jobs."
        fix = "A lower --jobs would save that time."
        reporter.finding(Finding("compiler-killed", message, fix, tuple(tally.starved), "note"))
    if tally.fell_back:
        message = "These files did not compile with the speed-ups, and were compiled as upstream does."
        reporter.finding(Finding("stock-fallback", message, "", tuple(tally.fell_back), "note"))
