"""What a run that builds starts with: a scratch folder, a share of the cache, and the target."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator

from extinstall.cache.upkeep import prune
from extinstall.events import Reporter
from extinstall.install import apply
from extinstall.probe.target import Target, probe_target
from extinstall.request import Request
from extinstall.storage import scratch, sharing_cache, size_limit


@contextlib.contextmanager
def workspace(reporter: Reporter) -> Iterator[Path]:
    """The scratch folder of a run that may add to the cache, which is then pruned to its limit."""
    limit = size_limit()
    try:
        with sharing_cache(), scratch() as work:
            yield work
    finally:
        with contextlib.suppress(OSError):
            removed = prune(limit).removed
            if removed:
                reporter.step(f"The cache was over its limit, and lost its {len(removed)} least recently used entries")


def open_target(request: Request, work: Path, reporter: Reporter) -> Target:
    """For a run that only reads it."""
    target = probe_target(request.python, work, request.user, request.prefix)
    reporter.target(str(target))
    return target


@contextlib.contextmanager
def changing_target(request: Request, work: Path, reporter: Reporter) -> Iterator[Target]:
    """For a run that may change it. An install that was killed there is undone first."""
    target = open_target(request, work, reporter)
    yield open_target(request, work, reporter) if apply.recover(target, reporter) else target
