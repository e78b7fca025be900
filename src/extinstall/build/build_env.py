"""The build environment: tools and variables added to the target for one build, and never installed or verified."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from packaging.requirements import Requirement

from extinstall.build.compile.object_cache import find_object_cache
from extinstall.build.observe.observer import Observer, prepare_observer
from extinstall.environment.machine import build_path
from extinstall.environment.model import READ_ONLY
from extinstall.environment.resolver import DependencyResolver, private_pip
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.staging import StagedWheel, stage_together
from extinstall.plan.model import Plan
from extinstall.source.git import GIT_ENV
from extinstall.toolchain.activate import compiler_scripts, toolchain_variables
from extinstall.toolchain.conda import Conda
from extinstall.toolchain.cuda_home import compose_cuda_home


@dataclass(frozen=True)
class BuildEnv:
    #: The scratch folder that holds the build requirements.
    folder: Path
    #: The folders of the build requirements, and of the command's earlier packages. Both go first on PYTHONPATH.
    layer: tuple[Path, ...]
    staged: tuple[Path, ...]
    #: Folders to put first on PATH.
    programs: tuple[Path, ...]
    observer: Observer
    cuda_home: Path | None
    #: The ccache or sccache program.
    object_cache: Path | None


def make_build_env(
    plan: Plan, requirements: Sequence[Requirement], staged: Sequence[StagedWheel], resolver: DependencyResolver
) -> BuildEnv:
    """Unpack the build requirements. The build can also import `staged`, the command's earlier packages."""
    index, work = resolver.index, plan.source.work
    folder = work / "build-env"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if requirements:
        index.reporter.step(f"Getting packages that only the build needs: {', '.join(map(str, requirements))}")
    sites, scripts = stage_together(resolver.for_building(requirements), plan.target, folder)
    pip = private_pip(index, work) if plan.delivery.private_pip else None
    tool_path = [_write_hook(folder / "hook"), *sites, *filter(None, [pip])]
    caches_objects = plan.speed_ups.pooled and not plan.options.no_cache
    return BuildEnv(
        folder=folder,
        layer=tuple(tool_path),
        staged=tuple(site for item in staged for site in item.sites),
        programs=(scripts,) if scripts.is_dir() else (),
        observer=prepare_observer(work, plan.toolchain.compiler.cc if plan.toolchain.compiler else ["cc"]),
        cuda_home=compose_cuda_home(plan.toolchain, work),
        object_cache=find_object_cache(Conda(index, work)) if caches_objects else None,
    )


def chosen_variables(plan: Plan, cuda_home: Path | None) -> dict[str, str | None]:
    """The environment variables for the plan's decisions: its own variables, the job count and the toolchain."""
    return {**plan.env, "MAX_JOBS": str(plan.jobs), **toolchain_variables(plan.toolchain, cuda_home, plan.facts)}


def build_variables(plan: Plan, build_env: BuildEnv) -> dict[str, str | None]:
    """All the environment variables of a build: `chosen_variables`, and those that activate `build_env`."""
    environ, work = {**os.environ, **plan.request.env}, plan.source.work
    programs = [*([build_env.cuda_home / "bin"] if build_env.cuda_home else []), *build_env.programs]
    imported = map(str, (build_env.observer.folder, *build_env.layer, *build_env.staged, *plan.target.added_path))
    (work / "tmp").mkdir(exist_ok=True)
    env = {
        **plan.request.earlier_variables,
        **READ_ONLY,
        **GIT_ENV,
        **build_env.observer.variables(environ),
        **chosen_variables(plan, build_env.cuda_home),
        **compiler_scripts(plan.toolchain, work / "compilers", environ),
        "PATH": os.pathsep.join([*map(str, programs), build_path(plan.target, plan.facts.environ)]),
        "PYTHONPATH": os.pathsep.join(filter(None, [*imported, environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "EXTINSTALL_HOOK": None,
        "EXTINSTALL_ONE_RUN": None,
        "PIP_CONFIG_FILE": os.devnull,
        "TMPDIR": str(work / "tmp"),  # What a killed compiler leaves goes with the scratch folder.
    }
    if build_env.cuda_home:
        env["CUDA_PATH"] = str(build_env.cuda_home)
        for name in ("PYTORCH_NVCC", "CUDACXX"):  # An inherited one may name another toolkit's nvcc.
            env[name] = plan.request.env.get(name)
    capabilities = sorted({arch.capability for arch in plan.archs})
    pretence = json.dumps({"capabilities": capabilities, "source": f"{plan.source.top}/"})
    env["EXTINSTALL_GPUS"] = pretence if plan.pretends_gpus else None
    if plan.options.no_cache:
        env.update(CCACHE_DISABLE="1", SCCACHE_RECACHE="1")  # torch uses either if it is on PATH.
    return env


def _write_hook(folder: Path) -> Path:
    """Write our modules for the build into `folder`, with a dist-info that registers the setuptools plugin."""
    info = folder / "extinstall_build_hook-1.dist-info"
    info.mkdir(parents=True)
    for name in ("build_hook.py", "one_run.py", "planned_gpus.py"):
        shutil.copyfile(SCRIPTS / name, folder / f"extinstall_{name}")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extinstall-build-hook\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[setuptools.finalize_distribution_options]\nextinstall = extinstall_build_hook:observe\n"
    )
    return folder
