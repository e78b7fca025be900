"""Run extinstall's command line with one fault at a chosen point, for scripts/soak. Usage: FAULT_JSON ARGS...

An audit hook sees every change to a file and every program that is started, so the product needs no test switches.
A point is a phase and the number of such steps within it. Each step is logged as a line: its phase, and its time.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

_STEPS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.utime", "subprocess.Popen"}


class Injector:
    def __init__(self, log: str, root: str, kind: str = "", phase: str = "", step: int = 0, delay: float = 0) -> None:
        self.log, self.root = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), root
        self.kind, self.point, self.delay = kind, (phase, step), delay
        self.phase, self.counts, self.struck = "preparing", {}, False

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _STEPS or threading.current_thread() is not threading.main_thread():
            return
        if event == "open" and not (isinstance(arguments[0], (str, Path)) and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        path = " ".join(map(str, arguments[1])) if event == "subprocess.Popen" else str(arguments[0])
        self._advance(event, path)
        step = self.counts[self.phase] = self.counts.get(self.phase, -1) + 1
        os.write(self.log, f"{self.phase} {time.monotonic()}\n".encode())
        if self.struck and self.kind == "SIGINT twice":
            self.kind = "SIGINT"
            os.kill(os.getpid(), signal.SIGINT)
        elif not self.struck and (self.phase, step) >= self.point and self.phase == self.point[0]:
            if self.delay:
                timer, self.point = threading.Timer(self.delay, self._strike), ("", 0)
                timer.daemon = True
                timer.start()
            elif self.kind != "I/O error" or event != "os.rmdir":  # That could only leave an empty folder.
                self._strike()
        needs_room = event in ("open", "os.mkdir") and not os.path.lexists(path)
        if self.struck and self.kind == "disk full" and needs_room:  # And it stays full.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        if event == "os.rename" and path.endswith("plan.part"):
            self.phase = "replacing"
        if event == "os.remove" and path.endswith("plan.json"):
            self.phase = "ending"

    def _advance(self, event: str, path: str) -> None:
        is_inside = event != "subprocess.Popen" and path.startswith(self.root)
        if self.phase in ("preparing", "building"):
            is_build = event == "subprocess.Popen" and "--no-build-isolation" in path
            self.phase = "copying" if path.endswith(".extinstall-journal") else "building" if is_build else "preparing"
        elif self.phase == "replacing" and not is_inside:
            self.phase = "verifying"
        elif self.phase == "verifying" and is_inside and not path.endswith("plan.json"):
            self.phase = "undoing"

    def _strike(self) -> None:
        self.struck = True
        os.write(self.log, f"struck {self.phase}\n".encode())
        if self.kind.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, self.kind.split()[0]))
        elif self.kind == "I/O error":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        elif self.kind == "child killed":
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError):
                    name, _, rest = Path("/proc", pid, "stat").read_text().rpartition(")")
                    if int(rest.split()[1]) == os.getpid() and "python" in name:
                        os.kill(int(pid), signal.SIGKILL)


if __name__ == "__main__":
    from extinstall.cli.main import main

    sys.dont_write_bytecode = True
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
    sys.addaudithook(Injector(**json.loads(sys.argv[1])))
    sys.exit(main(sys.argv[2:]))
