"""The job pool's slots, which limit how many compilers run and decide which goes next."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Iterator

from extinstall.build.compile.times import Job

#: Seconds to wait for a build's other files before the first one starts, so that the slowest can go first.
_GATHERING = 0.5


class Slots:
    """A semaphore that serves the heaviest waiter first, and whose limit can be lowered."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._changed = threading.Condition()
        self._waiting: list[tuple[bool, float, int]] = []
        self._running = self._arrivals = 0
        self._opens = 0.0

    @contextlib.contextmanager
    def taken(self, weight: float, is_begun: bool = False) -> Iterator[int]:
        """Wait for a slot and hold it. Yields the limit at the time that the slot was given.

        `is_begun` marks a pass or a retry of a file that has started. It goes ahead of every file that has not.
        """
        with self._changed:
            self._arrivals += 1
            ticket = (not is_begun, -weight, self._arrivals)
            self._waiting.append(ticket)
            if self._arrivals == len(self._waiting):  # None has started yet.
                self._opens = time.monotonic() + _GATHERING
            while True:
                early = self._opens - time.monotonic()
                if early <= 0 and self._running < self.limit and ticket == min(self._waiting):
                    break
                self._changed.wait(early if early > 0 else None)
            self._waiting.remove(ticket)
            self._running += 1
            limit = self.limit
            self._changed.notify_all()
        try:
            yield limit
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def halve(self, failed_under: int) -> int:
        """Lower the limit to half of `failed_under`, so that several kills under one limit lower it only once."""
        with self._changed:
            self.limit = min(self.limit, max(1, failed_under // 2))
            return self.limit


class FileSlots:
    """The slots of one attempt at a file. It begins in one, and each of nvcc's passes over the file has one."""

    def __init__(self, slots: Slots, job: Job) -> None:
        self._slots, self._job, self._lock = slots, job, threading.Lock()
        #: The slots that the attempt holds and no pass has. Closing one frees it.
        self._idle: list[contextlib.ExitStack] = []
        self._has_ended = False

    @contextlib.contextmanager
    def for_the_attempt(self, is_retry: bool) -> Iterator[int]:
        """Wait for the first slot, and yield the limit at that time."""
        self._job.turns = []
        self._idle.append(slot := contextlib.ExitStack())
        limit = self._take(slot, is_retry)
        try:
            yield limit
        finally:
            with self._lock:
                self._has_ended = True
                while self._idle:
                    self._idle.pop().close()

    @contextlib.contextmanager
    def for_a_pass(self) -> Iterator[contextlib.ExitStack]:
        """The first pass takes over the attempt's slot, which would otherwise sit idle until the last has ended."""
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        with idle or contextlib.ExitStack() as slot:
            if idle is None:
                self._take(slot, is_begun=True)
            yield slot

    def keep(self, slot: contextlib.ExitStack) -> None:
        """Hold a pass's slot until the attempt ends."""
        with self._lock:
            if not self._has_ended:
                self._idle.append(slot.pop_all())

    def _take(self, slot: contextlib.ExitStack, is_begun: bool) -> int:
        limit = slot.enter_context(self._slots.taken(self._job.expected, is_begun))
        slot.enter_context(self._job.taking_a_turn())
        return limit
