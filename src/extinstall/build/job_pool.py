"""Start the job pool for one build, with the speed-ups that its plan allows."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from extinstall._util import process
from extinstall._util.hashing import key_of
from extinstall._util.process import Variables
from extinstall.build.build_env import BuildEnv
from extinstall.build.compile.attempts import Tuning
from extinstall.build.compile.header_names import HeaderNames
from extinstall.build.compile.object_cache import Compilers, ObjectCache, started
from extinstall.build.compile.pool import Pool, Tally
from extinstall.build.compile.portable import PortablePaths
from extinstall.build.compile.porter import Porter
from extinstall.build.compile.times import CompileTimes, read_times, record_times
from extinstall.build.compile.trim.trimmer import Trimmer
from extinstall.build.observe.observer import MUTED
from extinstall.environment.machine import build_path
from extinstall.environment.scripts import SCRIPTS
from extinstall.plan.fingerprint import toolchain_key
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter
from extinstall.toolchain.activate import script_name, without_flags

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
    trimmer = Trimmer(torch.root / "include", work / "headers", porter.folder)
    # With more than two cores, one is idle while pip and setup.py start, and can read torch's headers meanwhile.
    if plan.speed_ups.trim_headers and plan.jobs > 2:
        threading.Thread(target=trimmer.read_ahead, daemon=True).start()
    with contextlib.ExitStack() as stack:
        variables = stack.enter_context(started(build_env.object_cache, work, reporter))
        tuning = Tuning(
            gencode=[flag for arch in plan.archs for flag in arch.gencode],
            replaces_archs=plan.replacements.archs,
            replaced_flags=plan.replacements.flags,
            # CMake asks nvcc for its toolkit, and so misses the headers that CUDA_HOME has from torch's wheels.
            added_includes=cuda_includes if uses_cmake else (),
            keep_debug=uses_cmake or bool(re.search(r"(^|\s)-g", users_flags)),
            trimmer=trimmer if plan.speed_ups.trim_headers else None,
            nvcc_flags=_assembler_flags(plan, build_env),
            nvcc_passes=_write_nvcc_passes(plan, build_env, folder),
            skip_includes=[plan.target.include, *cuda_includes],
            objects=_object_cache(plan, build_env, variables) if variables else None,
            environ=plan.facts.environ,
        )
        # An unknown setup.py may expect a compile to fail, as CMake's probes do.
        stop_at_failure = plan.speed_ups.queue_all and not plan.source.recipe.generic
        times = CompileTimes(plan.source.tree, {} if plan.options.no_cache else read_times(plan.name))
        stack.callback(lambda: record_times(plan.name, plan.source.tree, times.measured()))
        pool = Pool(plan.jobs, tuning, times, porter, stop_at_failure)
        try:
            stack.enter_context(pool.serving(folder / "pool"))
        except OSError as error:
            message = f"TMPDIR cannot hold a socket ({error.strerror}), so this build runs as with --stock."
            reporter.finding(Finding("io-error", message, "Point TMPDIR at a local disk.", severity="warning"))
            yield {}, Tally()
            return
        yield _write_launchers(plan, build_env, folder), pool.tally


def _object_cache(plan: Plan, build_env: BuildEnv, variables: Variables) -> ObjectCache:
    source, target = plan.source, plan.target
    assert build_env.object_cache and target.torch
    places = {
        **{f"build-packages-{at}": site for at, site in enumerate((*build_env.layer, *build_env.staged))},
        **({"cuda": build_env.cuda_home} if build_env.cuda_home else {}),
        "site-packages": target.torch.root.parent,
        "python-include": target.include,
        "environment": target.prefix,
    }
    paths = PortablePaths(source.work, source.root, places)
    header_names = HeaderNames(source.tree, source.top)
    return ObjectCache(build_env.object_cache, variables, _compilers(plan), paths, header_names)


def _compilers(plan: Plan) -> Compilers:
    """Identify the compilers. Their paths count, as ccache checks their own headers where it first saw those."""
    compiler, toolkit, environ = plan.toolchain.compiler, plan.toolchain.toolkit, plan.facts.environ
    assert compiler is not None
    # A feature reaches a compile through its command, if at all.
    env = {name: value for name, value in plan.request.env.items() if name not in plan.source.recipe.feature_variables}
    for_host = replace(plan, request=replace(plan.request, env=env), toolchain=replace(plan.toolchain, toolkit=None))
    path = build_path(plan.target, environ)
    programs = (shutil.which(without_flags(words)[-1], path=path) for words in (compiler.cxx, compiler.cc))
    host = key_of(toolchain_key(for_host), [os.path.realpath(name) for name in programs if name])
    # These may name folders of the environment, and are not in the command.
    for_nvcc = (
        compiler.cc,
        sorted(item for item in environ.items() if re.fullmatch(r"NVCC_\w+|(SYSTEM_)?INCLUDES", item[0])),
    )
    return Compilers(
        host=host,
        toolkit=key_of(toolkit.build, str(toolkit.nvcc), for_nvcc) if toolkit else "",
        cxx_is_gcc=compiler.family == "gcc",
        nvcc_host_is_gcc=(compiler.other_cc or [compiler.family])[0] == "gcc",
        processors=key_of(plan.facts.machine.cpu, sorted({gpu.name for gpu in plan.target.gpus})),
    )


def _assembler_flags(plan: Plan, build_env: BuildEnv) -> list[str]:
    """The nvcc flag that makes ptxas assemble a file's kernels in parallel, if this build may use it.

    With many cores, the slowest file sets the build time, and a third of that is assembly. NVIDIA does not promise the
    same code with the flag, so it goes with trimming, which was compared with stock builds together with it.
    """
    ptxas = build_env.cuda_home / "bin" / "ptxas" if build_env.cuda_home else None
    if not plan.speed_ups.trim_headers or plan.jobs < _ASSEMBLER_THREADS or ptxas is None or not ptxas.exists():
        return []
    offered = "--split-compile" in process.run([ptxas, "--help"]).stdout
    return [f"-Xptxas=--split-compile={_ASSEMBLER_THREADS}"] if offered else []


def _write_nvcc_passes(plan: Plan, build_env: BuildEnv, folder: Path) -> Path | None:
    """Write the script that runs nvcc's passes side by side, if this build may use it. sccache runs them itself."""
    uses_sccache = build_env.object_cache is not None and build_env.object_cache.name == "sccache"
    if not plan.speed_ups.trim_headers or plan.jobs == 1 or build_env.cuda_home is None or uses_sccache:
        return None
    (folder / "passes").mkdir(exist_ok=True)  # ccache knows nvcc by its name, which the launcher has too.
    script = [sys.executable, "-BES", str(SCRIPTS / "nvcc_passes.py"), str(folder / "pool")]
    return process.write_script(folder / "passes" / "nvcc", [*script, str(build_env.cuda_home / "bin" / "nvcc")], MUTED)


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
