"""Import torch, wait for a job, and do it as check.py does. argv is a folder to watch, and torch's time limit.

The environment may change in the meantime. This process takes the job only if a new one would have imported the same
torch in the same way, and otherwise ends without writing `taken`.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import signal
import site
import sys
import time
from typing import Any

import check  # type: ignore[import-not-found]

del sys.modules["check"]  # The name may be that of a package under test.


class Watch:
    """As an import hook, it notes what is looked for, found or not: torch differs with some packages at hand."""

    def __init__(self, folder: str) -> None:
        self.order_file = os.path.join(folder, "order.json")
        self.order: Any = None
        self.sought = {"sitecustomize", "usercustomize", *(name.partition(".")[0] for name in sys.modules)}
        self.folders = [*sys.path, *site.getsitepackages(), site.getusersitepackages()]
        self.begun, self.before = time.time_ns(), entries(self.folders)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.sought.add(name.partition(".")[0])
        if self.order is None and os.path.exists(self.order_file):  # If this import is in vain, nobody waits for it.
            self.leave_if_outdated()

    def leave_if_outdated(self) -> None:
        with open(self.order_file, encoding="utf-8") as stream:
            self.order = json.load(stream)
        changed = {name for _, name, _, _ in self.before ^ entries(self.folders)}
        if any(matters(name, self.sought, self.order["distribution"]) for name in (*changed, *self.order["entries"])):
            os._exit(1)
        if any(not os.path.exists(path) or os.stat(path).st_ctime_ns >= self.begun for path in check.loaded_files()):
            os._exit(1)


def entries(folders: list[str]) -> set[tuple[str, str, int, int]]:
    """What the folders hold, in a form that differs once an entry is replaced. An empty name is a folder itself."""
    found = set()
    for folder in filter(os.path.isdir, folders):
        found.add((folder, "", 0, 0))
        for name in os.listdir(folder):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(folder, name))
                found.add((folder, name, status.st_ino, status.st_ctime_ns))
    return found


def matters(entry: str, sought: set[str], distribution: str) -> bool:
    """Whether a change to this entry can alter `import torch`. `distribution` is the one that is being checked."""
    if entry.endswith((".dist-info", ".egg-info")):
        return re.sub(r"[_.]+", "-", entry.rpartition(".")[0].partition("-")[0]).lower() != distribution
    return not entry or entry.endswith((".pth", ".egg", ".egg-link")) or entry.partition(".")[0] in sought


def main() -> None:
    parent, folder = os.getppid(), sys.argv[1]
    check.prepare()
    watch = Watch(folder)
    sys.meta_path.insert(0, watch)
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[2]))
    importlib.import_module("torch")
    signal.setitimer(signal.ITIMER_REAL, 0)
    sys.meta_path.remove(watch)

    while not os.path.exists(watch.order_file):
        if os.getppid() != parent:
            os._exit(1)
        time.sleep(0.02)
    watch.leave_if_outdated()
    open(os.path.join(folder, "taken"), "w").close()
    importlib.invalidate_caches()
    os.chdir(watch.order["job"])
    check.work_on(watch.order["job"])


if __name__ == "__main__":
    main()
