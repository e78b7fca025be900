"""Run the build."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Iterator

from extinstall._util import process
from extinstall._util.storage import atomic_path, cache_dir
from extinstall.build.build_env import BuildEnv
from extinstall.build.command import build_variables, pip_command
from extinstall.build.compile.pool import Tally
from extinstall.build.compile.session import speed_ups
from extinstall.build.log import failure, new_log
from extinstall.build.model import BuiltWheel
from extinstall.build.progress import Watch
from extinstall.environment.distributions import wheel_info
from extinstall.environment.scripts import SCRIPTS
from extinstall.plan.model import Plan
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter
from extinstall.source.project import Metadata


def ask_metadata(plan: Plan, layer: BuildEnv, work: Path) -> Metadata:
    """For a project that computes its name or its requirements. Compiles nothing."""
    project, folder, log = plan.source.project, work / "metadata", new_log(plan.name)
    folder.mkdir()
    script = SCRIPTS / "metadata.py"
    command: process.Command = [plan.target.python, script, project.backend, folder, *project.backend_path]
    env = build_variables(plan, layer, work)
    if process.run_logged(command, env=env, cwd=plan.source.tree, log=log, tick=lambda: None) != 0:
        raise failure(plan.name, log)
    log.unlink()
    return Metadata.parse(wheel_info([folder])[0].metadata)


def build_wheel(plan: Plan, layer: BuildEnv, work: Path, reporter: Reporter) -> BuiltWheel:
    output, log = work / "built", new_log(plan.name)
    shutil.rmtree(output, ignore_errors=True)
    reporter.step(f"Building {plan.name}; the log is {log}")
    watch, command = Watch(work / "declared.json", log, reporter), pip_command(plan, str(output))
    with speed_ups(plan, layer, work, reporter) as (launchers, tally):
        queue_all = plan.queue_all and bool(launchers)
        hook = {
            "declared": str(watch.declaration),
            "launchers": launchers,
            "queue_all": queue_all,
            "side_by_side": queue_all and plan.side_by_side,
        }
        env = {**build_variables(plan, layer, work), **launchers, "EXTINSTALL_HOOK": json.dumps(hook)}
        code = process.run_logged(command, env=env, cwd=plan.source.tree, log=log, tick=watch.tick)
    watch.tick(finished=code == 0)
    wheels = list(output.glob("*.whl"))
    if code != 0 or len(wheels) != 1:
        raise failure(plan.name, log)
    for finding in _retries(tally):
        reporter.finding(finding)
    declared = {name: any(path.endswith(".cu") for path in files) for name, files in watch.declared.items()}
    return BuiltWheel(wheels[0], declared, plan.target.prefix, log, bool(tally.trimmed))


def keep_for_study(built: BuiltWheel) -> list[str]:
    """A refused wheel may have taken half an hour, so the latest of each name is kept. Says what is where."""
    if built.log is None:
        return []
    with atomic_path(cache_dir("refused") / built.wheel.name) as kept:
        shutil.copyfile(built.wheel, kept)
    return [f"log: {built.log}", f"wheel: {cache_dir('refused') / built.wheel.name}"]


def _retries(tally: Tally) -> Iterator[Finding]:
    if tally.starved:
        message = "Compilers were killed, most likely for memory, and ran again with fewer jobs."
        yield Finding("compiler-killed", message, "A lower --jobs would save that time.", (*tally.starved,), "note")
    if tally.fell_back:
        message = "These files did not compile with the speed-ups, and were compiled as upstream does."
        yield Finding("stock-fallback", message, evidence=(*tally.fell_back,), severity="note")
