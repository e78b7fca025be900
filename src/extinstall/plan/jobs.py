"""How many compilers to run at once."""

from __future__ import annotations

from extinstall.probe.machine import Machine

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
