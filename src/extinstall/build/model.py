"""What a build leaves."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping


@dataclass(frozen=True)
class BuiltWheel:
    wheel: Path
    #: Each module that setup.py declared, and whether it has a .cu file.
    declared: Mapping[str, bool] = field(default_factory=dict)
    #: The environment that built it, which its RPATH may name.
    prefix: Path | None = None
    #: None if it was not built in this run.
    log: Path | None = None
    #: Some file was compiled with trimmed headers.
    trimmed: bool = False
    #: Where it came from, if upstream built it.
    url: str | None = None
