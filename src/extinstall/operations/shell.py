"""The toolchain for builds that are not ours: `run` and `env`."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from packaging.requirements import Requirement

from extinstall._util.storage import atomic_path, cache_dir, plain_folder
from extinstall.build.command import compiler_scripts, toolchain_variables
from extinstall.environment.index import Index
from extinstall.environment.machine import build_path, probe_machine
from extinstall.environment.staging import stage_wheel
from extinstall.model.request import Request
from extinstall.pipeline.context import open_target
from extinstall.plan.model import Toolchain
from extinstall.plan.toolchain import toolchain_for_torch
from extinstall.reporting.reporter import Reporter
from extinstall.toolchain.cuda_home import compose_cuda_home
from extinstall.toolchain.facts import GUESSED_ARCHS, probe_facts
from extinstall.toolchain.fetch import Supplier


@dataclass(frozen=True)
class Shell:
    #: They name only folders that outlive this run.
    variables: Mapping[str, str]
    #: The command of the C compiler.
    cc: tuple[str, ...]


def make_shell(request: Request, work: Path, reporter: Reporter) -> Shell:
    target = open_target(request, work, reporter)
    index = Index(target, request.offline, reporter)

    def choose(can_fetch: bool) -> Toolchain:
        return toolchain_for_torch(request, probe_facts(request, target, can_fetch))

    toolchain = Supplier(index, work).complete(choose(True), choose)
    for finding in toolchain.findings:
        reporter.finding(finding)
    cuda_home = compose_cuda_home(toolchain.cuda, plain_folder()) if toolchain.cuda else None
    first = [cuda_home / "bin"] if cuda_home else []
    first.append(Path(target.scheme["scripts"]))
    first += [] if probe_machine(target, os.environ).ninja else [_ninja(index, work)]
    folders = [*map(str, first), *build_path(target, os.environ).split(os.pathsep)]
    variables = {**toolchain_variables(toolchain, cuda_home), "PATH": os.pathsep.join(dict.fromkeys(folders))}
    if toolchain.cuda and not toolchain.cuda.archs_named:
        variables[GUESSED_ARCHS] = variables["TORCH_CUDA_ARCH_LIST"]
    if variables.get("CC"):  # A CC of the user's own stays as it is.
        variables.update(compiler_scripts(toolchain, plain_folder(), {}))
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
