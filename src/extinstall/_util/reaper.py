"""Kill all the descendants of a program. Runs as a script once extinstall itself has died: argv[1] is the mark.

Each program runs in its own session, with a unique environment variable, the mark. A descendant that leaves the
session keeps the mark, and one that clears its environment keeps the session.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Callable


def kill_all(is_doomed: Callable[[int], bool]) -> None:
    """Kill every process whose pid satisfies `is_doomed`. Repeats until none is new, since any may have forked."""
    killed = {os.getpid()}
    while True:
        found = {pid for pid in _pids() if pid not in killed and _matches(is_doomed, pid)}
        if not found:
            return
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found


def kill_marked(mark: str) -> None:
    """Kill every process that has the variable `mark`, and every other process in the same sessions."""
    sessions: set[int] = set()

    def in_marked_session(pid: int) -> bool:
        with open(f"/proc/{pid}/environ", "rb") as stream:
            if f"\0{mark}=".encode() in b"\0" + stream.read():
                sessions.add(os.getsid(pid))
        return os.getsid(pid) in sessions

    for pid in _pids():  # Collect the sessions before anything is killed.
        _matches(in_marked_session, pid)
    kill_all(in_marked_session)


def _pids() -> list[int]:
    return [int(entry) for entry in os.listdir("/proc") if entry.isdigit()] if os.path.isdir("/proc") else []


def _matches(predicate: Callable[[int], bool], pid: int) -> bool:
    try:
        return predicate(pid)
    except OSError:  # It has ended, or is another user's.
        return False


if __name__ == "__main__":
    kill_marked(sys.argv[1])
    time.sleep(0.1)  # A program that was just being started shows its variables only after a moment.
    kill_marked(sys.argv[1])
