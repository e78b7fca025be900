"""Gather what planning needs to know. The rest of this package only chooses."""

from __future__ import annotations

import os
from dataclasses import replace

from extinstall._util.storage import FROM_CACHE
from extinstall.environment.machine import probe_machine
from extinstall.environment.model import Environment
from extinstall.model.request import Request
from extinstall.plan.model import Facts
from extinstall.toolchain.compilers import find_compilers, newest_loadable_gcc, torch_cxx_standard, torch_gcc_limits
from extinstall.toolchain.toolkits import Parts, find_toolkits, toolkit_at, wheel_parts

#: `env` and `run` copy an arch list here if they chose it themselves, so that it is not taken for the user's.
GUESSED_ARCHS = "EXTINSTALL_GUESSED_ARCHS"
#: The CPU types for which tools can be fetched, with conda's names for them.
FETCHABLE_MACHINES = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def probe_facts(request: Request, target: Environment, can_fetch: bool, uses_torch: bool = True) -> Facts:
    environ = {**os.environ, **request.assumed, **request.env}
    if environ.get(GUESSED_ARCHS) == environ.get("TORCH_CUDA_ARCH_LIST"):
        environ.pop("TORCH_CUDA_ARCH_LIST", None)
    toolkits, parts = [], Parts()
    if target.torch and target.torch.cuda:
        parts = wheel_parts(target)
        if request.cuda_home is None:
            toolkits = find_toolkits(target, environ)
        else:
            toolkits = list(filter(None, [toolkit_at(request.cuda_home, "--cuda-home")]))
    return Facts(
        target=target,
        machine=probe_machine(target, environ),
        toolkits=tuple(toolkits),
        wheel_parts=parts,
        compilers=tuple(find_compilers(target, environ, needs_cxx=uses_torch)),
        torch_gcc_limits=torch_gcc_limits(target),
        newest_loadable_gcc=newest_loadable_gcc(),
        environ=environ,
        can_fetch=can_fetch
        and not request.offline
        and request.cuda_home is None
        and os.uname().machine in FETCHABLE_MACHINES,
        torch_cxx_standard=torch_cxx_standard(target),
    )


def without_local_tools(facts: Facts) -> Facts:
    """As on a machine that shares the cache, and has no toolkit and no compiler."""
    return replace(
        facts,
        toolkits=tuple(item for item in facts.toolkits if item.origin == FROM_CACHE),
        compilers=tuple(item for item in facts.compilers if item.origin == FROM_CACHE),
        environ={name: value for name, value in facts.environ.items() if name not in ("CC", "CXX", "CUDA_HOME")},
    )
