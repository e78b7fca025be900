"""The job pool's slots, which limit how many compilers run and decide which goes next."""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Iterator

#: Seconds to wait for a build's other files before the first one starts, so that the slowest can go first.
_GATHERING = 0.5


class Slots:
    """A semaphore that serves the heaviest waiter first, and whose limit can be lowered."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._changed = threading.Condition()
        self._waiting: list[tuple[float, int]] = []
        self._running = self._arrivals = 0
        self._opens = 0.0

    @contextlib.contextmanager
    def taken(self, weight: float) -> Iterator[int]:
        """Wait for a slot and hold it. Yields the limit at the time that the slot was given."""
        with self._changed:
            self._arrivals += 1
            ticket = (-weight, self._arrivals)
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
