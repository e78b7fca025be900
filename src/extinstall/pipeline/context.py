"""What a run that builds starts with: a scratch folder, a share of the cache, and the target."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator

from extinstall._util import process
from extinstall._util.eviction import prune
from extinstall._util.storage import scratch, sharing_cache, size_limit
from extinstall.environment import recovery, transaction
from extinstall.environment.distributions import scan
from extinstall.environment.model import Environment, probe_environment
from extinstall.model.request import Request
from extinstall.reporting.errors import Terminated
from extinstall.reporting.reporter import Reporter


@contextlib.contextmanager
def workspace(reporter: Reporter) -> Iterator[Path]:
    """The scratch folder of a run that may add to the cache, which is then pruned to its limit."""
    limit = size_limit()
    try:
        with sharing_cache(), scratch() as work, process.removed_if_killed(work):
            yield work
    finally:
        with contextlib.suppress(OSError):
            removed = prune(limit).removed
            if removed:
                reporter.step(f"The cache was over its limit, and lost its {len(removed)} least recently used entries")


def open_target(request: Request, work: Path, reporter: Reporter, warn: bool = True) -> Environment:
    """For a run that only reads it. Waits while its files are being replaced, and can `warn` of a killed install."""
    target = _probe(request, work, reporter)
    if recovery.await_running(target, reporter):
        target = _probe(request, work, reporter)
    for finding in recovery.interruptions(target, "warning") if warn else ():
        reporter.finding(finding)
    return target


@contextlib.contextmanager
def changing_target(request: Request, work: Path, reporter: Reporter) -> Iterator[Environment]:
    """For a run that may change it, of which there is one at a time. An install that was killed is undone first."""
    target = _probe(request, work, reporter)
    with transaction.reserved(target, reporter) as waited:
        if recovery.recover(target, reporter) or waited or tuple(scan(target.path)) != target.copies:
            target = _probe(request, work, reporter)
        for finding in recovery.interruptions(target, "warning"):  # In an environment that this one inherits from.
            reporter.finding(finding)
        try:
            yield target
        except (KeyboardInterrupt, Terminated):  # It may have come just as the transaction began to undo itself.
            recovery.recover(target, Reporter())
            raise


def _probe(request: Request, work: Path, reporter: Reporter) -> Environment:
    target = probe_environment(request.python, work, request.user, request.prefix)
    reporter.target(str(target))
    return target
