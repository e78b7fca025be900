"""Start the job pool for one build, with the speed-ups that its plan allows."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Iterator

from extinstall._util import process
from extinstall._util.storage import cache_root
from extinstall.build.build_env import BuildEnv
from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.header_names import HeaderNames
from extinstall.build.compile.object_cache import object_cache
from extinstall.build.compile.pool import Pool, Tally
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.trim import Trimmer
from extinstall.build.observe.observer import MUTED
from extinstall.environment.machine import build_path
from extinstall.environment.scripts import SCRIPTS
from extinstall.plan.fingerprint import toolchain_key
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter
from extinstall.toolchain.activate import script_name

_OBJECT_CACHES = ("ccache", "sccache")
_CMAKE_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER"
#: A constant, because the count is part of the command, and so of the object cache's key.
_ASSEMBLER_THREADS = 4


@contextlib.contextmanager
def job_pool(
    plan: Plan, build_env: BuildEnv, porter: Porter, reporter: Reporter
) -> Iterator[tuple[dict[str, str], Tally]]:
    """Run the pool. Yields the variables that send the compilers through it, and its tally of the files compiled."""
    torch, work = plan.target.torch, plan.source.work
    if not plan.speed_ups.pooled or torch is None:
        yield {}, Tally()
        return
    folder, environ = work / "launchers", {**os.environ, **plan.request.env}
    folder.mkdir(exist_ok=True)
    uses_cmake = plan.source.project.cmake_finds_torch
    users_flags = f"{environ.get('CFLAGS', '')} {environ.get('CXXFLAGS', '')}"
    cuda_includes = [build_env.cuda_home / "include"] if build_env.cuda_home else []
    with contextlib.ExitStack() as stack:
        objects = stack.enter_context(object_cache(build_env.object_cache, toolchain_key(plan), work, reporter))
        tuning = Tuning(
            work=work,
            gencode=[flag for arch in plan.archs for flag in arch.gencode],
            replaces_archs=plan.replacements.archs,
            replaced_flags=plan.replacements.flags,
            # CMake asks nvcc for its toolkit, and so misses the headers that CUDA_HOME has from torch's wheels.
            added_includes=cuda_includes if uses_cmake else (),
            keep_debug=uses_cmake or bool(re.search(r"(^|\s)-g", users_flags)),
            trimmer=Trimmer(torch.root / "include", work / "headers") if plan.speed_ups.trim_headers else None,
            nvcc_flags=_assembler_flags(plan, build_env),
            skip_includes=[plan.target.include, *cuda_includes],
            objects=objects,
            header_names=HeaderNames(plan.source.tree, [torch.root, plan.target.include, cache_root()], environ),
        )
        # An unknown setup.py may expect a compile to fail, as CMake's probes do.
        stop_at_failure = plan.speed_ups.queue_all and not plan.source.recipe.generic
        pool = Pool(plan.jobs, tuning, stop_at_failure, porter)
        try:
            stack.enter_context(pool.serving(folder / "pool"))
        except OSError as error:
            message = f"TMPDIR cannot hold a socket ({error.strerror}), so this build runs as with --stock."
            reporter.finding(Finding("io-error", message, "Point TMPDIR at a local disk.", severity="warning"))
            yield {}, Tally()
            return
        yield _write_launchers(plan, build_env, folder), pool.tally


def _assembler_flags(plan: Plan, build_env: BuildEnv) -> list[str]:
    """The nvcc flag that makes ptxas assemble a file's kernels in parallel, if this build may use it.

    With many cores, the slowest file sets the build time, and a third of that is assembly. NVIDIA does not promise the
    same code with the flag, so it is only for recipes whose result was compared with a stock build.
    """
    ptxas = build_env.cuda_home / "bin" / "ptxas" if build_env.cuda_home else None
    if not plan.speed_ups.trim_headers or plan.jobs < _ASSEMBLER_THREADS or ptxas is None or not ptxas.exists():
        return []
    offered = "--split-compile" in process.run([ptxas, "--help"]).stdout
    return [f"-Xptxas=--split-compile={_ASSEMBLER_THREADS}"] if offered else []


def _write_launchers(plan: Plan, build_env: BuildEnv, folder: Path) -> dict[str, str]:
    """Write the scripts that stand in for the compilers, and return the variables that point a build at them."""
    launch = [sys.executable, "-I", "-S", str(SCRIPTS / "launcher.py"), str(folder / "pool")]
    compiler = plan.toolchain.compiler
    assert compiler is not None
    words = [word for word in compiler.cxx if Path(word).name not in _OBJECT_CACHES]  # The pool adds its own.
    cxx = [shutil.which(words[0], path=build_path(plan.target, plan.facts.environ)) or words[0], *words[1:]]
    script = process.write_script(folder / script_name(cxx), [*launch, "c++", *cxx, "--"], MUTED)
    env = {"CXX": str(script), "TORCH_NO_COMPILER_WRAPPER": "1"}
    if build_env.cuda_home and "PYTORCH_NVCC" not in plan.request.env:
        nvcc = str(build_env.cuda_home / "bin" / "nvcc")
        env["PYTORCH_NVCC"] = str(process.write_script(folder / "nvcc", [*launch, "nvcc", nvcc, "--"], MUTED))
        for_cmake = process.write_script(folder / "cmake-nvcc", [*launch, "cmake-nvcc", nvcc, "--"], MUTED)
        env[_CMAKE_LAUNCHER] = plan.request.env.get(_CMAKE_LAUNCHER, str(for_cmake))
    return env
