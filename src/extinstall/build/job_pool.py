"""Set the speed-ups up for one build."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Iterator

from extinstall._util import process
from extinstall._util.process import write_script
from extinstall.build.build_env import BuildEnv
from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.object_cache import object_cache
from extinstall.build.compile.pool import Pool, Tally
from extinstall.build.compile.trim import Trimmer
from extinstall.environment.machine import build_path
from extinstall.environment.scripts import SCRIPTS
from extinstall.plan.fingerprint import toolchain_key
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter
from extinstall.toolchain.activate import script_name

_CACHES = ("ccache", "sccache")
#: Fixed, since an object cache takes each number for another command.
_ASSEMBLER_THREADS = 4


@contextlib.contextmanager
def job_pool(plan: Plan, build_env: BuildEnv, reporter: Reporter) -> Iterator[tuple[dict[str, str], Tally]]:
    """The variables that send a build's compilers through our pool, and what becomes of them there."""
    torch, work = plan.target.torch, plan.source.work
    if not plan.speed_ups.pooled or torch is None:
        yield {}, Tally()
        return
    folder, environ = work / "launchers", {**os.environ, **plan.request.env}
    folder.mkdir(exist_ok=True)
    with object_cache(
        build_env.object_cache, toolchain_key(plan), work, reporter
    ) as objects, contextlib.ExitStack() as stack:
        tuning = Tuning(
            work=work,
            gencode=[flag for arch in plan.archs for flag in arch.gencode],
            replaces_archs=plan.replacements.archs,
            replaced_flags=plan.replacements.flags,
            keep_debug=bool(re.search(r"(^|\s)-g", f"{environ.get('CFLAGS', '')} {environ.get('CXXFLAGS', '')}")),
            trimmer=Trimmer(torch.root / "include", work / "headers") if plan.speed_ups.trim_headers else None,
            nvcc_flags=_threaded_assembler(plan, build_env),
            toolchain=[plan.target.include, *([build_env.cuda_home / "include"] if build_env.cuda_home else [])],
            objects=objects,
        )
        # An unknown setup.py may expect a compile to fail, as CMake's probes do.
        pool = Pool(plan.jobs, tuning, stop_at_failure=plan.speed_ups.queue_all and not plan.source.recipe.generic)
        try:
            stack.enter_context(pool.serving(folder / "pool"))
        except OSError as error:
            message = f"TMPDIR cannot hold a socket ({error.strerror}), so this build runs as with --stock."
            reporter.finding(Finding("io-error", message, "Point TMPDIR at a local disk.", severity="warning"))
            yield {}, Tally()
            return
        yield _launchers(plan, build_env, folder), pool.tally


def _threaded_assembler(plan: Plan, build_env: BuildEnv) -> list[str]:
    """With many cores the slowest file sets the time, and a third of that goes to assembling one kernel after another.

    NVIDIA does not promise the same code, so this is for the recipes whose result was compared with stock.
    """
    ptxas = build_env.cuda_home / "bin" / "ptxas" if build_env.cuda_home else None
    if not plan.speed_ups.trim_headers or plan.jobs < _ASSEMBLER_THREADS or ptxas is None or not ptxas.exists():
        return []
    offered = "--split-compile" in process.run([ptxas, "--help"]).stdout
    return [f"-Xptxas=--split-compile={_ASSEMBLER_THREADS}"] if offered else []


def _launchers(plan: Plan, build_env: BuildEnv, folder: Path) -> dict[str, str]:
    launch = [sys.executable, "-I", "-S", str(SCRIPTS / "launcher.py"), str(folder / "pool")]
    compiler = plan.toolchain.compiler
    assert compiler is not None
    words = [word for word in compiler.cxx if Path(word).name not in _CACHES]  # We put one in front ourselves.
    cxx = [shutil.which(words[0], path=build_path(plan.target, plan.facts.environ)) or words[0], *words[1:]]
    name = script_name(cxx)
    env = {"CXX": str(write_script(folder / name, [*launch, "c++", *cxx, "--"])), "TORCH_NO_COMPILER_WRAPPER": "1"}
    if build_env.cuda_home and "PYTORCH_NVCC" not in plan.request.env:
        nvcc = str(build_env.cuda_home / "bin" / "nvcc")
        env["PYTORCH_NVCC"] = str(write_script(folder / "nvcc", [*launch, "nvcc", nvcc, "--"]))
    return env
