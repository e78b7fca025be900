"""One exception for each exit code. That for exit 5 carries a report, and is in verify/model.py."""

from __future__ import annotations

import signal
from typing import Iterable

from extinstall.reporting.findings import Finding


class ExtinstallError(Exception):
    exit_code: int

    def __init__(self, code: str, message: str, fix: str = "", evidence: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.finding = Finding(code, message, fix, tuple(evidence))


class UsageError(ExtinstallError):
    """Bad usage or a bad recipe."""

    exit_code = 2


class CannotBuild(ExtinstallError):
    """Refused before compiling: this environment cannot build that."""

    exit_code = 3


class StepFailed(ExtinstallError):
    """Fetching, building or installing failed."""

    exit_code = 4


class Terminated(BaseException):
    """SIGTERM or SIGHUP, raised in the main thread so that clean-up runs as it does for Ctrl-C."""


#: The signals by which a user or a scheduler asks a run to end.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
