"""Excuse the code that fails to load only because this machine has no NVIDIA driver."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable

from extinstall.diagnose.explain import cause_of
from extinstall.environment.model import Environment
from extinstall.reporting import Finding
from extinstall.verify.model import VerifySpec


def is_driverless(target: Environment) -> bool:
    return target.driver is None and not target.driver_failed


def names_driver_library(error: str) -> bool:
    """Whether this is the loader's message that one of the driver's libraries is missing."""
    return "cannot open shared object" in error and cause_of(error) == "no-gpu"


def excuse_missing_driver(spec: VerifySpec, findings: Iterable[Finding]) -> list[Finding]:
    """The findings, with those about the driver turned into notes."""
    fix = (
        "Its other libraries and symbols resolve. "
        f"Finish the proof on a GPU with `extinstall verify {spec.recipe.name} --require-gpu`."
    )
    return [replace(item, fix=fix, severity="note") if item.code == "no-gpu" else item for item in findings]
