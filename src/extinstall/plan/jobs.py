"""How many compilers to run at once."""

from __future__ import annotations

from typing import Iterator

from extinstall.environment.machine import Machine
from extinstall.model.recipe import DEFAULT_MEMORY_PER_JOB_GB, Recipe
from extinstall.reporting.findings import Finding

_GB = 1 << 30


def choose_jobs(option: int | None, variable: str | None, machine: Machine, gb_per_job: float) -> tuple[int, str]:
    """The number, and the reason for it."""
    if option is not None:
        return option, "from --jobs"
    if variable and variable.isdecimal() and int(variable) > 0:
        return int(variable), "from MAX_JOBS"
    if machine.memory is not None and machine.memory < machine.cores * gb_per_job * _GB:
        jobs = max(1, int(machine.memory / (gb_per_job * _GB)))
        return jobs, f"{machine.memory / _GB:.1f} GB of memory is free, at {gb_per_job:g} GB a job"
    return machine.cores, "one for each usable core"


def memory_findings(jobs: int, why: str, machine: Machine, recipe: Recipe) -> Iterator[Finding]:
    """The user's own number of jobs stands, but a recipe that is known to be hungry warns."""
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
