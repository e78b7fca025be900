"""One job pool for all the compilers of a build. _target/launcher.py is its client."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import socketserver
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from extinstall._util import process
from extinstall.build.compile.attempts import Attempt, Tuning
from extinstall.build.compile.call import Call

#: A build announces its files within moments of each other. Waiting that long lets the longest start first.
_GATHERING = 0.5


_KILLED = re.compile(
    r"^(\S+: (fatal|internal compiler) error: Killed|nvcc error +: .* signal 9\b|(sh: .*)?Killed$"
    r"|virtual memory exhausted|cc1\w*: out of memory|LLVM ERROR: out of memory| +what\(\): +std::bad_alloc)",
    re.M,
)
Exchange = Callable[[Mapping[str, Any]], Mapping[str, Any]]


@dataclass
class Tally:
    """What happened to the files of one build."""

    trimmed: list[str] = field(default_factory=list)
    #: Those that compiled only with upstream's own command.
    fell_back: list[str] = field(default_factory=list)
    #: Those whose compiler was killed, and ran again among fewer.
    starved: list[str] = field(default_factory=list)


class Slots:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._changed = threading.Condition()
        self._waiting: list[tuple[float, int]] = []
        self._running = self._arrivals = 0
        self._opens = 0.0

    @contextlib.contextmanager
    def taken(self, weight: float) -> Iterator[int]:
        """Yields the limit under which the slot was given."""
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
        """Several compilers killed under one limit lower it once."""
        with self._changed:
            self.limit = min(self.limit, max(1, failed_under // 2))
            return self.limit


class Pool:
    def __init__(self, jobs: int, tuning: Tuning, stop_at_failure: bool = False) -> None:
        """`stop_at_failure` is for a build that has started all its files at once, where ninja cannot stop them."""
        self.slots, self.tuning, self.tally = Slots(jobs), tuning, Tally()
        self._stop_at_failure, self._failed = stop_at_failure, False

    @contextlib.contextmanager
    def serving(self, socket: Path) -> Iterator[None]:
        pool = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError, json.JSONDecodeError):  # The build was stopped.
                    asked = json.loads(self.rfile.readline())
                    words = tuple(asked["program"]), tuple(asked["arguments"])
                    ending = pool.compile(Call(*words, Path(asked["folder"]), asked["name"] == "nvcc"), self.exchange)
                    self.wfile.write(json.dumps(ending).encode() + b"\n")

            def exchange(self, order: Mapping[str, Any]) -> Any:
                self.wfile.write(json.dumps(order).encode() + b"\n")
                return json.loads(self.rfile.readline())

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads, request_queue_size = True, 256

        folder = os.open(socket.parent, os.O_PATH)
        try:
            server = Server(f"/proc/self/fd/{folder}/{socket.name}", Handler)
        finally:
            os.close(folder)
        with server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()
                socket.unlink()

    def compile(self, call: Call, exchange: Exchange) -> Mapping[str, Any]:
        """Has the client try each command in a slot, and returns the order to end with."""
        attempts, weight = self.tuning.attempts(call)
        name, notes, fell_back = call.source.name if call.source else "a file", "", False
        while True:
            with self.slots.taken(weight) as limit:
                if self._failed:
                    return {"say": "extinstall: not compiled, since another file failed\n", "exit": 1}
                started, attempt = time.monotonic(), attempts[0]
                outcome = exchange({"run": list(attempt.command), "folder": str(attempt.folder), "env": attempt.env})
                code, said = outcome["code"], outcome["said"]
                if code == 0:
                    break
                if _was_killed(outcome) and limit > 1:
                    self.tally.starved.append(name)
                    notes += f"extinstall: {name} is tried again, with {self.slots.halve(limit)} jobs at most\n"
                elif len(attempts) > 1 and not _was_killed(outcome):
                    notes += f"extinstall: {name} is tried again, with upstream's own command\n"
                    attempts, fell_back = attempts[1:], True
                else:
                    self._failed |= self._stop_at_failure and call.is_from_ninja
                    return {"say": notes + said + "Killed\n" * (code == -signal.SIGKILL), "exit": max(code, 1)}
            weight = float("inf")
        self.tally.trimmed += [name] * attempt.trimmed
        self.tally.fell_back += [name] * fell_back
        return {"say": notes + said + _trace(name, attempt, time.monotonic() - started) * call.is_from_ninja, "exit": 0}


def _was_killed(outcome: Mapping[str, Any]) -> bool:
    return outcome["code"] in (-signal.SIGKILL, 128 + signal.SIGKILL) or bool(_KILLED.search(outcome["said"][-2000:]))


def _trace(name: str, attempt: Attempt, seconds: float) -> str:
    return f"extinstall: {name} took {seconds:.1f} s: {process.describe(attempt.command)}\n"
