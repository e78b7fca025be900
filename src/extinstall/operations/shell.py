"""`run` and `env`: the toolchain as shell variables, for builds that the user starts."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Mapping

from packaging.requirements import Requirement

from extinstall._util.files import atomic_path
from extinstall._util.storage import cache_dir, unquoted_folder
from extinstall.environment.index import Index
from extinstall.environment.machine import build_path
from extinstall.environment.staging import stage_wheel
from extinstall.model.settings import choose_setting
from extinstall.pipeline.context import Context
from extinstall.plan.toolchain import toolchain_for_torch
from extinstall.toolchain.activate import compiler_scripts, toolchain_variables
from extinstall.toolchain.choose_archs import named_archs
from extinstall.toolchain.cuda_home import compose_cuda_home
from extinstall.toolchain.ensure import ensure_toolchain
from extinstall.toolchain.facts import GUESSED_ARCHS, probe_facts


@dataclass(frozen=True)
class Shell:
    #: The variables to export. They name only folders that outlive this run.
    variables: Mapping[str, str]
    #: The command of the C compiler.
    cc: tuple[str, ...]


def make_shell(context: Context) -> Shell:
    """Choose and fetch the toolchain for the target's torch, and name it in variables."""
    options, target = context.options, context.target
    probe, choose = partial(probe_facts, target, options), partial(toolchain_for_torch, options)
    facts = ensure_toolchain(probe(), choose, probe, context.index, context.work, not options.no_cache)
    toolchain = choose(facts)
    for finding in toolchain.findings:
        context.reporter.finding(finding)
    cuda_home = compose_cuda_home(toolchain, context.work, fallback=unquoted_folder())
    first = [*([cuda_home / "bin"] if cuda_home else []), Path(target.scheme["scripts"])]
    first += [] if facts.machine.ninja else [_ninja(context.index, context.work)]
    folders = [*map(str, first), *build_path(target, os.environ).split(os.pathsep)]
    variables = toolchain_variables(toolchain, cuda_home, facts)
    variables["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    # Archs from a file must not come back as a variable, which would override a later edit of that file.
    if toolchain.toolkit and not named_archs(choose_setting("arch", options.arch, facts.environ, ()), target).named:
        variables[GUESSED_ARCHS] = variables["TORCH_CUDA_ARCH_LIST"]
    if variables.get("CC"):  # A CC of the user's own stays as it is.
        variables.update(compiler_scripts(toolchain, unquoted_folder(), {}))
    assert toolchain.compiler is not None
    return Shell(variables, toolchain.compiler.cc)


def _ninja(index: Index, work: Path) -> Path:
    """A folder that holds ninja, without which torch's JIT builds do not start."""
    folder = cache_dir("tools") / f"ninja-{os.uname().machine}"
    if not folder.is_dir():
        # From this release on, the wheel holds the program itself rather than a Python launcher.
        staged = stage_wheel(index.fetch(Requirement("ninja>=1.11.1.2"), sdist=False), index.target, work)
        with atomic_path(folder) as fresh:
            shutil.copytree(staged.scripts, fresh)
    return folder
