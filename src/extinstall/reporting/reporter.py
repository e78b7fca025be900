"""How the pipeline tells its caller what is happening."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

if TYPE_CHECKING:
    from pathlib import Path

    from extinstall.plan.model import Plan
    from extinstall.reporting.findings import Finding
    from extinstall.toolchain.fetch import Download


class Reporter:
    """Ignores everything; a front end overrides what it shows."""

    def target(self, description: str) -> None:
        """The environment is known."""

    def plan(self, plan: Plan, cuda_home: Path | None, downloads: Sequence[Download] = ()) -> None:
        """Everything is decided. Comes again, with more detail, once a missing tool has been fetched."""

    def step(self, text: str) -> None:
        """A stage has begun."""

    def progress(self, done: int, total: int) -> None:
        """`done` of `total` source files are compiled."""

    def downloading(self, name: str, done: int, total: int) -> None:
        """`done` bytes of a file have come. `total` is 0 if unknown."""

    def output(self, line: str) -> None:
        """The build wrote a line."""

    def committing(self) -> None:
        """The change is about to become final, so from now on the run must end in success."""

    def finding(self, finding: Finding) -> None:
        """A warning or a note; the work goes on."""
