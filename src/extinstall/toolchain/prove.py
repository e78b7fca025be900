"""Prove a toolkit and a host compiler: compile and link one small kernel with them, and cache the verdict."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Callable

from extinstall._util import process
from extinstall._util.files import atomic_path, file_stamp, require_space
from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_dir, cache_root, mark_used
from extinstall.environment.machine import build_path
from extinstall.reporting import CannotBuild, StepFailed
from extinstall.toolchain.activate import compiler_scripts, compiler_variables
from extinstall.toolchain.cuda_home import link_toolkit
from extinstall.toolchain.model import Facts, Failure, Toolchain

#: It includes the headers of a newer glibc or libstdc++ that an older nvcc rejects, and one that needs CCCL.
_SOURCE = """
#include <cmath>
#include <functional>
#ifdef __CUDACC__
#include <cuda_fp16.h>
__global__ void kernel(__half *x) { *x = __float2half(rsqrtf(2)); }
void launch(__half *x) { kernel<<<1, 1>>>(x); }
#endif
"""
#: The variables that nvcc, the compiler and the linker read.
_SETTINGS = re.compile(r"NVCC_\w+|CUDAFE_FLAGS|PTXAS_FLAGS|CC|CPATH|CPLUS_INCLUDE_PATH|(LD_)?LIBRARY_PATH|GCC_\w+")
_ADDED_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_MISSING_FILE = re.compile(r"No such file or directory|: not found|file not found|cannot find|Permission denied")
_TIMEOUT = 300

Choose = Callable[[Facts], Toolchain]


def with_verdicts(facts: Facts, choose: Choose, work: Path, trust_cache: bool) -> Facts:
    """Prove each pair that `choose` picks, until one passes or has to be fetched. Returns facts with the failures.

    A cached failure is trusted only if a later pair has a cached pass. Otherwise the pair is tried again, since its
    fault may be gone, and giving it up could cost a download or a feature.
    """
    if trust_cache:
        with contextlib.suppress(KeyError, CannotBuild):
            known = until_one_passes(facts, choose, lambda toolchain: StoredVerdict(toolchain, facts).get())
            if (toolchain := choose(known)).needs_proof and _is_here(toolchain):
                return known

    def judge(toolchain: Toolchain) -> Failure | None:
        stored = StoredVerdict(toolchain, facts)
        with contextlib.suppress(KeyError):
            if trust_cache and stored.get() is None:
                return None
        failure = prove(toolchain, facts, work)
        stored.put(failure)
        return failure

    return until_one_passes(facts, choose, judge)


def until_one_passes(facts: Facts, choose: Choose, judge: Callable[[Toolchain], Failure | None]) -> Facts:
    while (toolchain := choose(facts)).needs_proof and _is_here(toolchain) and (failure := judge(toolchain)):
        facts = replace(facts, failures=(*facts.failures, failure))
    return facts


def prove(toolchain: Toolchain, facts: Facts, work: Path) -> Failure | None:
    """Try the pair as torch would use it. Returns None if it works."""
    toolkit, compiler = toolchain.toolkit, toolchain.compiler
    assert toolkit and compiler
    folder = Path(tempfile.mkdtemp(prefix="proof-", dir=work))
    (folder / "kernel.cu").write_text(_SOURCE)
    home = link_toolkit(toolkit, folder / "cuda")
    env = {
        **facts.environ,
        **compiler_variables(compiler),
        **compiler_scripts(toolchain, folder, facts.environ),
        "PATH": build_path(facts.target, facts.environ),
        "TMPDIR": str(folder),
        "LC_ALL": "C",
    }
    host = ["-ccbin", env["CC"]] if env.get("CC") else []
    flags = [f"-std=c++{_standard(facts)}", "-c", "-o", "kernel.o", "kernel.cu"]
    nvcc = ["/bin/sh", str(home / "bin" / "nvcc")]  # The scratch folder may be mounted noexec.
    command = [*nvcc, *host, f"-I{home}/include", "-Xcompiler=-fPIC", *flags]
    result = process.run(command, env=env, cwd=folder, timeout=_TIMEOUT)
    if result.returncode > 0 and any(map(env.get, _ADDED_FLAGS)):
        # The flags may be wrong, or name a file of the project. No other tool would help, and the build will tell.
        bare = process.run(command, env={**env, **dict.fromkeys(_ADDED_FLAGS)}, cwd=folder, timeout=_TIMEOUT)
        result = bare if bare.ok else result
    if result.ok:  # torch links with CXX. Given CC, nvcc would look for a g++ beside it, where there may be none.
        linking = ["--no-device-link", "--cudart=none", "--cudadevrt=none", f"-L{home}/lib64", "-lcudart"]
        link = [*nvcc, "-ccbin", env.get("CXX") or compiler.cxx[0], "-shared", "-o", "kernel.so", "kernel.o", *linking]
        result = process.run(link, env=env, cwd=folder, timeout=_TIMEOUT)
    if result.ok:
        return None
    require_space(folder)
    if result.returncode < 0:  # It was killed, which says nothing of the tools.
        message = f"{toolkit.nvcc} was stopped while it compiled a small kernel."
        raise StepFailed("compiler-killed", message, "Check this machine's memory and load.", result.tail(3))
    error = _first_error(result).replace(f"{home}/", "")
    # A missing file is the toolkit's if the compiler gets by without nvcc.
    alone = [env.get("CC") or "gcc", "-x", "c++", "-fPIC", *flags]
    is_incomplete = bool(_MISSING_FILE.search(error)) and process.run(alone, env=env, cwd=folder, timeout=_TIMEOUT).ok
    return Failure(toolkit.nvcc, compiler, error, is_incomplete)


class StoredVerdict:
    """The cached verdict on one pair. It is found again only while the tools, glibc and the settings are the same."""

    def __init__(self, toolchain: Toolchain, facts: Facts) -> None:
        toolkit, compiler = toolchain.toolkit, toolchain.compiler
        assert toolkit and compiler
        self._pair, path, parts = (toolkit.nvcc, compiler), build_path(facts.target, facts.environ), toolkit.parts
        programs = [shutil.which(name, path=path) for name in (compiler.cc[0], "gcc", "as", "ld")]
        files = [toolkit.nvcc, *parts.headers.values(), *parts.libraries.values(), *filter(None, programs)]
        folders = [toolkit.nvcc.parent, toolkit.root / "nvvm" / "bin"]
        tools = toolkit.nvcc, compiler.cxx, compiler.cc, compiler.identity, facts.nvidia_packages, _standard(facts)
        settings = sorted(item for item in facts.environ.items() if _SETTINGS.fullmatch(item[0]))
        stamps = [file_stamp(item) for item in map(str, (*files, *folders))]
        self._name = f"proof-{key_of(_SOURCE, tools, facts.machine.platform, settings, stamps)}.json"

    def get(self) -> Failure | None:
        """The failure, or None for a pass. Raises KeyError if no verdict is stored."""
        file = cache_root() / "results" / self._name
        try:
            error, is_incomplete = json.loads(mark_used(file).read_bytes())
        except (OSError, ValueError, TypeError) as problem:
            raise KeyError(self._name) from problem
        return Failure(*self._pair, error, is_incomplete) if error else None

    def put(self, failure: Failure | None) -> None:
        with contextlib.suppress(OSError, StepFailed), atomic_path(cache_dir("results") / self._name) as file:
            file.write_text(json.dumps([failure.error, failure.is_incomplete] if failure else [None, False]))


def _is_here(toolchain: Toolchain) -> bool:
    return toolchain.toolkit not in toolchain.missing and toolchain.compiler not in toolchain.missing


def _standard(facts: Facts) -> int:
    return (facts.target.torch.cxx_standard if facts.target.torch else None) or 14


def _first_error(result: process.Result) -> str:
    lines = result.tail(1000)
    telling = (line for line in lines if re.search(r"\b(error|fatal)\b", line) or _MISSING_FILE.search(line))
    return next(telling, lines[-1] if lines else f"nvcc exited with {result.returncode}").strip()
