"""Run a build with pip, and follow its progress."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Mapping, Sequence

from packaging.utils import canonicalize_name

from extinstall._util import process
from extinstall._util.storage import cache_dir, copy_atomically
from extinstall.build.build_env import BuildEnv, build_variables
from extinstall.build.compile.pool import Tally
from extinstall.build.job_pool import job_pool
from extinstall.build.leave_copy import InTree, leave_copy
from extinstall.build.log import failure, new_log
from extinstall.build.observe.compiles import failed_sources
from extinstall.build.observe.inputs import (
    Observation,
    named_variables,
    record_inputs,
    surroundings_of,
    unobserved_parts,
)
from extinstall.build.observe.links import compiled_files
from extinstall.build.observe.observer import MUTED
from extinstall.model.inputs import UNOBSERVED, Inputs, has_input
from extinstall.model.receipt import is_library
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter


@dataclass(frozen=True)
class BuiltWheel:
    wheel: Path
    #: Each module that setup.py set out to build, and whether it has a .cu file.
    declared: Mapping[str, bool] = field(default_factory=dict)
    #: The prefix of the environment that built the wheel, which its RPATHs may name.
    prefix: Path | None = None
    #: The build log; None if the wheel was not built in this run.
    log: Path | None = None
    #: Some file was compiled with trimmed headers.
    trimmed: bool = False
    #: The download URL, if upstream built the wheel.
    url: str | None = None
    #: What its build looked at besides the source; None if that is not known.
    inputs: Inputs | None = None
    #: The shell's variables that its build asked for by name.
    variables: Sequence[str] = ()
    #: The project's files that did not compile, though the build carried on.
    failed_sources: Sequence[str] = ()
    #: The base names of the native files that its build made; None if that is not known.
    compiled: list[str] | None = None
    in_tree: InTree = field(default_factory=InTree)

    @property
    def distribution(self) -> str:
        return canonicalize_name(self.wheel.name.partition("-")[0])


def build_wheel(plan: Plan, build_env: BuildEnv, dependencies: Sequence[Path], reporter: Reporter) -> BuiltWheel:
    """Run `pip wheel` on the private copy of the source. `dependencies` are the staged folders of what it will need."""
    work = plan.source.work
    output, log = work / "built", new_log(plan.name)
    shutil.rmtree(output, ignore_errors=True)
    attempted = work / "attempted"
    attempted.write_bytes(b"")
    reporter.step(f"Building {plan.name}; the log is {log}")
    progress, command = _BuildProgress(work / "declared.json", log, reporter), pip_command(plan, str(output))
    with job_pool(plan, build_env, reporter) as (launchers, tally):
        queue_all = plan.speed_ups.queue_all and bool(launchers)
        hook = {
            "declared": str(progress.declaration),
            "attempted": str(attempted),
            "launchers": launchers,
            "queue_all": queue_all,
            "side_by_side": queue_all and plan.speed_ups.side_by_side,
        }
        env = {**build_variables(plan, build_env), **launchers, **MUTED, "EXTINSTALL_HOOK": json.dumps(hook)}
        code = process.run_logged(command, env=env, cwd=plan.source.tree, log=log, tick=progress.tick)
    progress.tick(finished=code == 0)
    wheels = list(output.glob("*.whl"))
    if code != 0 or len(wheels) != 1:
        raise failure(plan.name, log)
    _report_retries(tally, reporter)
    modules = _due_modules(plan, progress.declared, attempted, wheels[0], reporter)
    trace = build_env.observer.trace()
    in_tree = leave_copy(plan, wheels[0], trace.begun, reporter)
    compiled = compiled_files(trace, wheels[0], plan.source.tree, in_tree.outputs)
    built = BuiltWheel(wheels[0], modules, plan.target.prefix, log, tally.trimmed, compiled=compiled, in_tree=in_tree)

    # The compilers that we name are those of the shell's CC and CXX, so these still count.
    ours = env.keys() - {"CC", "CXX", "NVCC_CCBIN", *(plan.request.earlier_variables.keys() - plan.env.keys())}
    seen = Observation(trace, ours, tally.include_folders, in_tree.names_the_folder)
    around = surroundings_of(plan, built.distribution, build_env.staged)
    inputs = record_inputs(plan, seen, around, build_env.layer, dependencies)
    if has_input(inputs, UNOBSERVED):
        message = f"Not all that the build of {plan.name} read could be observed, so every install builds it again."
        reporter.finding(Finding("cache-unusable", message, "", tuple(unobserved_parts(seen.trace)), "note"))
    failed = failed_sources(seen.trace, plan.source)
    return replace(built, inputs=inputs, variables=named_variables(plan, seen), failed_sources=failed)


def _due_modules(
    plan: Plan, declared: Mapping[str, Sequence[str]], attempted: Path, wheel: Path, reporter: Reporter
) -> dict[str, bool]:
    """The modules that the wheel must hold, and whether each has a .cu file.

    They are those that any run of setup() began to compile. One that was declared and never begun is left out on
    purpose, as a module for another platform is, unless it holds the CUDA code that was asked for.
    """
    begun = dict(map(json.loads, attempted.read_text(encoding="utf-8").splitlines()))
    modules = {name: any(path.endswith(".cu") for path in files) for name, files in {**declared, **begun}.items()}
    with zipfile.ZipFile(wheel) as bundle:
        present = {name.partition(".")[0].replace("/", ".") for name in bundle.namelist() if is_library(name)}
    wants_cuda = any(feature.kernels for feature in plan.features)
    skipped = [name for name, cuda in modules.items() if name not in {*begun, *present} and not (cuda and wants_cuda)]
    if skipped and len(skipped) < len(modules):
        message = f"The setup.py of {plan.name} declares {', '.join(skipped)}, and chose not to compile that here."
        reporter.finding(Finding("usage", message, "If you need a module, name it with --expect.", severity="note"))
        return {name: cuda for name, cuda in modules.items() if name not in skipped}
    return modules


def pip_command(plan: Plan, output: str) -> list[str]:
    """The command to run in the source tree. No index, cache or pip.conf can change what it builds."""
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
