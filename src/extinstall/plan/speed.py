"""Choose how many compilers run at once, and which speed-ups the build gets."""

from __future__ import annotations

import glob
from dataclasses import dataclass
from typing import Iterator, Sequence

from extinstall.environment.machine import Machine
from extinstall.model.recipe import DEFAULT_MEMORY_PER_JOB_GB, Feature, Recipe
from extinstall.model.request import PackageRequest
from extinstall.model.settings import Setting
from extinstall.model.versions import release
from extinstall.reporting import Finding
from extinstall.source.model import Source
from extinstall.toolchain.model import Facts

_GB = 1 << 30


@dataclass(frozen=True)
class SpeedUps:
    #: The compilers go through our job pool. Every other speed-up, and every replacement, is done there.
    pooled: bool = False
    #: nvcc goes through the job pool too.
    pools_nvcc: bool = False
    #: No module is optional, so every file may be started at once and wait in the pool.
    queue_all: bool = False
    #: The modules are built at the same time, and not one after another.
    side_by_side: bool = False
    trim_headers: bool = False
    #: pip runs setup.py only for the wheel, and not first for the metadata, which costs an import of torch.
    one_run: bool = False


def choose_speed_ups(request: PackageRequest, source: Source, features: Sequence[Feature], facts: Facts) -> SpeedUps:
    recipe, project, torch = source.recipe, source.project, facts.target.torch
    if torch is None or not project.uses_torch or request.stock:
        return SpeedUps()
    # An older torch has no PYTORCH_NVCC, through which nvcc joins the job pool.
    pools_nvcc = release(torch.version) >= release("2.1") and "PYTORCH_NVCC" not in request.env
    queue_all = pools_nvcc and (not recipe.generic or "optional" not in project.setup.words)
    return SpeedUps(
        pooled=True,
        pools_nvcc=pools_nvcc,
        queue_all=queue_all,
        side_by_side=queue_all and recipe.independent_modules,
        trim_headers=all(item.trim_headers for item in features),
        one_run=_may_skip_metadata_run(source),
    )


def _may_skip_metadata_run(source: Source) -> bool:
    """Whether pip may run setup.py only for the wheel.

    That is kept to shipped recipes, since another project may package files that only the metadata run writes.
    """
    # pip finds the early wheel with a glob that holds the scratch folder's path, where `[` or `*` would break it.
    pip_finds_the_wheel = not glob.has_magic(str(source.work))
    return source.recipe.shipped and source.project.backend.startswith("setuptools.build_meta") and pip_finds_the_wheel


def choose_jobs(setting: Setting | None, machine: Machine, gb_per_job: float) -> tuple[int, str]:
    """The number of compilers to run at once, and the reason."""
    if setting:
        return int(setting.value), setting.why
    if machine.memory is not None and machine.memory < machine.cores * gb_per_job * _GB:
        jobs = max(1, int(machine.memory / (gb_per_job * _GB)))
        return jobs, f"{machine.memory / _GB:.1f} GB of memory is free, at {gb_per_job:g} GB a job"
    return machine.cores, "one for each usable core"


def memory_findings(jobs: int, why: str, machine: Machine, recipe: Recipe) -> Iterator[Finding]:
    """Warn if a recipe that needs much memory will not have enough for `jobs`. The user's own number still stands."""
    each = recipe.memory_per_job_gb
    if each > DEFAULT_MEMORY_PER_JOB_GB and machine.memory is not None and machine.memory < jobs * each * _GB:
        fitting = int(machine.memory / (each * _GB))
        yield Finding(
            "compiler-killed",
            f"{recipe.name} may need {each:g} GB a job, {machine.memory / _GB:.1f} GB is free, "
            f"and the build runs {jobs} ({why}).",
            f"Use --jobs {fitting}." if fitting else "Free some memory, or build the wheel on a larger machine.",
            severity="warning",
        )
