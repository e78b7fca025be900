"""How long a project's files take to compile: recorded in the cache, and used to order a build and foresee its end."""

from __future__ import annotations

import contextlib
import heapq
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Iterable, Iterator, NamedTuple, Sequence

from extinstall._util.files import atomic_path
from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_dir, cache_root
from extinstall.reporting import StepFailed


class Timing(NamedTuple):
    seconds: float
    #: What was guessed from the file's text and flags. It tells how the time changes with those.
    guess: float


@dataclass
class Turn:
    """A span of time in one slot of the job pool."""

    start: float
    end: float | None = None


@dataclass
class Job:
    """One file on its way through the job pool."""

    name: str
    guess: float
    #: Seconds, by the times of earlier builds.
    expected: float
    #: Its turns in a slot, in the present attempt. nvcc's passes have one each, and these may overlap.
    turns: list[Turn] = field(default_factory=list)
    has_ended: bool = False
    #: How long it took to compile, summed over its turns. None if it failed, or came from the object cache.
    seconds: float | None = None

    @contextlib.contextmanager
    def taking_a_turn(self) -> Iterator[None]:
        self.turns.append(turn := Turn(time.monotonic()))
        try:
            yield
        finally:
            turn.end = time.monotonic()

    @property
    def slots_held(self) -> int:
        return sum(turn.end is None for turn in self.turns)

    @property
    def seconds_so_far(self) -> float:
        return sum((turn.end or time.monotonic()) - turn.start for turn in self.turns)

    def seconds_left(self, pace: float) -> float:
        """`pace` is how many times longer than expected files take. An overdue file is taken to need a tenth more."""
        return max(self.expected * pace - self.seconds_so_far, self.seconds_so_far / 10)


class CompileTimes:
    """The times of one build's files, and those that earlier builds of the project recorded."""

    def __init__(self, tree: Path, recorded: dict[str, Timing] | None = None) -> None:
        self._tree, self._recorded = tree, recorded or {}
        self._seconds_per_guess = _ratio(self._recorded.values())
        self._jobs: list[Job] = []

    def add(self, source: Path | None, guess: float) -> Job:
        """Note that a file has reached the pool. One without a record is taken to be guessed as badly as the others."""
        name = self._name(source or "")
        scale = _ratio([self._recorded[name]]) if name in self._recorded else self._seconds_per_guess
        self._jobs.append(job := Job(name, guess, guess * scale))
        return job

    def seconds_left(self, sources: Sequence[str], unfinished: int, slots: int) -> float | None:
        """The time that the last `unfinished` of the declared `sources` need, longest first; None if nothing tells."""
        jobs = list(self._jobs)
        compiled = [(job.seconds, job.expected) for job in jobs if job.seconds]
        unseen = {*map(self._name, sources)} - {job.name for job in jobs}
        known = [self._recorded[name].seconds for name in unseen & self._recorded.keys()]
        typical = known or [job.expected for job in jobs]
        if not typical or not (compiled or self._recorded):
            return None
        pace = _ratio(compiled)  # The machine may be busier than last time.
        in_pool = [(job.seconds_left(pace), job.slots_held) for job in jobs if not job.has_ended]
        running = [seconds / count for seconds, count in in_pool for _ in range(count)]
        waiting = [seconds for seconds, count in in_pool if not count]
        yet_to_come = [fmean(typical) * pace] * (unfinished - len(in_pool))
        return _time_to_finish(running, [*waiting, *yet_to_come], slots)

    def measured(self) -> dict[str, Timing]:
        return {job.name: Timing(job.seconds, job.guess) for job in self._jobs if job.seconds and job.guess}

    def _name(self, source: Path | str) -> str:
        return os.path.relpath(self._tree / source, self._tree)


def read_times(project: str) -> dict[str, Timing]:
    """The recorded times by each file's path in the project. There are none if the record is missing or damaged."""
    try:
        entries = json.loads((cache_root() / "times" / _file_name(project)).read_bytes())
        timings = {name: Timing(*map(float, entry)) for name, entry in entries.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
    return {name: timing for name, timing in timings.items() if all(1e-6 < value < 1e6 for value in timing)}


def record_times(project: str, tree: Path, measured: dict[str, Timing]) -> None:
    """Add to the record, and drop the files that `tree` does not have. Of two runs at one moment, the last wins."""
    timings = {**read_times(project), **measured}
    kept = {name: timing for name, timing in timings.items() if not name.startswith("..") and (tree / name).is_file()}
    with contextlib.suppress(OSError, StepFailed), atomic_path(cache_dir("times") / _file_name(project)) as file:
        file.write_text(json.dumps(kept), encoding="utf-8")


def _time_to_finish(running: list[float], waiting: list[float], slots: int) -> float:
    """When the last slot is free, if each takes the longest waiting file as soon as it can."""
    ends = sorted(running + [0.0] * (slots - len(running)))
    for seconds in sorted(waiting, reverse=True):
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def _file_name(project: str) -> str:
    return f"{key_of(project)}.json"


def _ratio(pairs: Iterable[tuple[float, float]]) -> float:
    """The sum of the first values over that of the second; 1 if there are none."""
    first, second = map(sum, zip((0, 0), *pairs))
    return first / second if second else 1.0
