"""How the lower layers tell a front end what is happening."""

from __future__ import annotations

from typing import Any, Mapping

from extinstall.reporting.findings import Finding


class Reporter:
    """Receives the events of a run. This base class ignores them; the CLI and the API override what they show."""

    def target(self, description: str) -> None:
        """The target environment has been probed."""

    def plan(self, document: Mapping[str, Any]) -> None:
        """A package has been planned. `document` is the plan as JSON. Called again if a tool is fetched."""

    def step(self, text: str) -> None:
        """A stage has begun."""

    def compiling(self, done: int, total: int, seconds_left: float | None) -> None:
        """`done` of `total` source files are compiled. `seconds_left` is an estimate, if there is one."""

    def downloading(self, name: str, done: int, total: int) -> None:
        """`done` bytes of a file have been downloaded. `total` is 0 if unknown."""

    def output(self, line: str) -> None:
        """The build wrote a line."""

    def committing(self) -> None:
        """The install is about to become final, so from now on the run must end in success."""

    def finding(self, finding: Finding) -> None:
        """There is a warning or a note, and the work goes on."""
