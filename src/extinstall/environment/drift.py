"""How much TF32 rounds on the target's GPU."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from extinstall._util import process
from extinstall.environment.model import READ_ONLY, Environment
from extinstall.environment.scripts import SCRIPTS
from extinstall.reporting.errors import CannotBuild


@dataclass(frozen=True)
class Drift:
    operation: str
    #: The relative error with TF32 allowed, and without.
    on: float
    off: float
    #: Whether torch allows it unasked.
    default: bool


def measure_drift(target: Environment, work: Path) -> list[Drift]:
    answer = work / "drift.json"
    result = process.run([target.python, SCRIPTS / "drift.py", answer], env=READ_ONLY, cwd=work, timeout=120)
    if not result.ok:
        fix = "Check `nvidia-smi`, and that this torch supports this GPU."
        raise CannotBuild("no-gpu", "A GPU is visible, but torch cannot compute on it.", fix, result.tail(2))
    return [Drift(name, **values) for name, values in json.loads(answer.read_text(encoding="utf-8")).items()]
