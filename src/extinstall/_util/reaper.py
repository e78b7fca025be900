"""Kill all that a program started. As a script, it runs once extinstall itself has died: argv[1] is the mark.

A program runs in a session of its own, with the mark among its variables. What leaves the session keeps the mark,
and what clears its variables keeps the session.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import Callable


def kill_all(is_doomed: Callable[[int], bool]) -> None:
    """Until no new one turns up: any of them may have been starting another."""
    killed = {os.getpid()}
    while True:
        found = {pid for pid in _processes() if pid not in killed and _ask(is_doomed, pid)}
        if not found:
            return
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found


def kill_marked(mark: str) -> None:
    sessions: set[int] = set()

    def note(pid: int) -> bool:
        with open(f"/proc/{pid}/environ", "rb") as stream:
            if f"\0{mark}=".encode() in b"\0" + stream.read():
                sessions.add(os.getsid(pid))
        return os.getsid(pid) in sessions

    for pid in _processes():
        _ask(note, pid)
    kill_all(note)


def _processes() -> list[int]:
    return [int(entry) for entry in os.listdir("/proc") if entry.isdigit()] if os.path.isdir("/proc") else []


def _ask(question: Callable[[int], bool], pid: int) -> bool:
    try:
        return question(pid)
    except OSError:  # It has ended, or is another user's.
        return False


if __name__ == "__main__":
    kill_marked(sys.argv[1])
    time.sleep(0.1)  # A program that was just being started shows its variables only now.
    kill_marked(sys.argv[1])
