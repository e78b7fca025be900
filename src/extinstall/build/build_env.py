"""The build layer: what the build sees on top of the target, and verification never does."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from extinstall.build.compile.object_cache import find_object_cache
from extinstall.environment.pip import private_pip
from extinstall.environment.resolver import DependencyResolver
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.staging import stage_wheel
from extinstall.plan.model import Plan
from extinstall.toolchain.conda import Conda
from extinstall.toolchain.cuda_home import compose_cuda_home


@dataclass(frozen=True)
class BuildEnv:
    python_path: tuple[Path, ...]
    programs: tuple[Path, ...]
    cuda_home: Path | None
    #: ccache or sccache.
    object_cache: Path | None


def make_build_env(plan: Plan, resolver: DependencyResolver, folder: Path) -> BuildEnv:
    folder.mkdir()
    work = resolver.work
    wheels = resolver.for_building(plan.build_requires)
    staged = [stage_wheel(wheel, plan.target, folder) for wheel in wheels]
    python_path = [_hook(folder / "hook"), *(site for item in staged for site in item.sites)]
    if plan.delivery.private_pip:
        python_path += filter(None, [private_pip(resolver.index, work).path])
    return BuildEnv(
        python_path=tuple(python_path),
        programs=tuple(item.scripts for item in staged if item.scripts.is_dir()),
        cuda_home=compose_cuda_home(plan.cuda, work) if plan.cuda else None,
        object_cache=find_object_cache(Conda(resolver.index, work))
        if plan.pooled and not plan.request.no_cache
        else None,
    )


def _hook(folder: Path) -> Path:
    """A folder in which our setuptools plugin looks installed."""
    info = folder / "extinstall_build_hook-1.dist-info"
    info.mkdir(parents=True)
    shutil.copyfile(SCRIPTS / "build_hook.py", folder / "extinstall_build_hook.py")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extinstall-build-hook\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[setuptools.finalize_distribution_options]\nextinstall = extinstall_build_hook:observe\n"
    )
    return folder
