"""How the pipeline tells its caller what is happening."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from extinstall.findings import Finding
    from extinstall.plan.model import Plan
    from extinstall.probe.target import Target


class Reporter:
    """Ignores everything; a front end overrides what it shows."""

    def target(self, target: Target) -> None:
        """The environment is known."""

    def plan(self, plan: Plan, cuda_home: Path | None) -> None:
        """Everything is decided."""

    def step(self, text: str) -> None:
        """A stage has begun."""

    def progress(self, done: int, total: int) -> None:
        """`done` of `total` source files are compiled."""

    def output(self, line: str) -> None:
        """The build wrote a line."""

    def committing(self) -> None:
        """The change is about to become final, so from now on the run must end in success."""

    def finding(self, finding: Finding) -> None:
        """A warning or a note; the work goes on."""
