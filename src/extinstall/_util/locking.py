"""Let one process at a time do something."""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path
from typing import Callable, Iterator


@contextlib.contextmanager
def exclusive(file: Path, waiting: Callable[[], object]) -> Iterator[None]:
    """Calls `waiting` if another process has the lock. The lock dies with its holder, and the file goes with it.

    It is on a file that is open for writing, since NFS passes no other lock between hosts. Where the file cannot be
    made, or its file system has no locks, the block runs without one.
    """
    handle = None
    with contextlib.suppress(OSError):
        handle = _acquire(file, waiting)
    try:
        yield
    finally:
        if handle is not None:
            with contextlib.suppress(OSError):
                file.unlink()
            os.close(handle)


@contextlib.contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[bool]:
    """Hold a folder, or a file that stays, against other extinstall processes. Yields whether it is held."""
    with contextlib.ExitStack() as stack:
        try:
            handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, handle)
            fcntl.flock(handle, mode)
            held = True
        except OSError:  # Another has it; or this is one of the cluster file systems that have no locks.
            held = False
        yield held


def _acquire(file: Path, waiting: Callable[[], object]) -> int:
    told = False
    while True:
        with contextlib.ExitStack() as stack:
            handle = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, handle)
            with contextlib.suppress(OSError):  # Should we be killed, the next user must be able to open it.
                os.fchmod(handle, 0o666)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not told:
                    told = True
                    waiting()
                fcntl.flock(handle, fcntl.LOCK_EX)
            except OSError:
                file.unlink()
                raise
            with contextlib.suppress(FileNotFoundError):  # The holder before us removed the file that we waited on.
                if os.path.samestat(os.fstat(handle), file.stat()):
                    stack.pop_all()
                    return handle
