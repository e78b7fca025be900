"""Import torch once, and run check.py's jobs in forks of this process. Usage: FOLDER TORCH_IMPORT_TIMEOUT

Job N is ordered by the file N.json in that folder, and its exit status comes back in N.done. The environment may change
in the meantime, so this process ends as soon as a new one might import torch in another way.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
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


class ImportWatcher:
    """An import hook that records every name looked for, found or not: torch differs if some packages are present."""

    def __init__(self, folder: str) -> None:
        self.first_order: str | None = os.path.join(folder, "0.json")
        self.sought = {"sitecustomize", "usercustomize", *(name.partition(".")[0] for name in sys.modules)}
        self.folders = [*sys.path, *site.getsitepackages(), site.getusersitepackages()]
        self.begun, self.before = time.time_ns(), snapshot(self.folders)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.sought.add(name.partition(".")[0])
        if self.first_order and os.path.exists(self.first_order):  # Exit early if this import will be of no use.
            file, self.first_order = self.first_order, None
            self.accept(file)

    def accept(self, file: str) -> str:
        """Read an order and return its job's folder. Exits instead if a fresh `import torch` might differ from ours."""
        with open(file, encoding="utf-8") as stream:
            order = json.load(stream)
        changed = {name for _, name, _, _ in self.before ^ snapshot(self.folders)}
        if any(affects_torch(name, self.sought, order["distribution"]) for name in (*changed, *order["entries"])):
            os._exit(1)
        loaded = check.loading.loaded_files()
        if any(not os.path.exists(path) or os.stat(path).st_ctime_ns >= self.begun for path in loaded):
            os._exit(1)
        return str(order["job"])


def snapshot(folders: list[str]) -> set[tuple[str, str, int, int]]:
    """A snapshot of the folders' entries that changes when one is replaced. An empty name stands for the folder."""
    found = set()
    for folder in filter(os.path.isdir, folders):
        found.add((folder, "", 0, 0))
        for name in os.listdir(folder):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(folder, name))
                found.add((folder, name, status.st_ino, status.st_ctime_ns))
    return found


def affects_torch(entry: str, sought: set[str], distribution: str) -> bool:
    """Whether a change to this entry can alter `import torch`. `distribution` is the one that is being checked."""
    if entry.endswith((".dist-info", ".egg-info")):
        return re.sub(r"[_.]+", "-", entry.rpartition(".")[0].partition("-")[0]).lower() != distribution
    return not entry or entry.endswith((".pth", ".egg", ".egg-link")) or entry.partition(".")[0] in sought


def main() -> None:
    parent, folder = os.getppid(), sys.argv[1]
    check.prepare()
    watch = ImportWatcher(folder)
    sys.meta_path.insert(0, watch)
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv[2]))
    importlib.import_module("torch")
    signal.setitimer(signal.ITIMER_REAL, 0)
    sys.meta_path.remove(watch)

    for name in (os.path.join(folder, str(number)) for number in itertools.count()):
        while not os.path.exists(f"{name}.json"):
            if os.getppid() != parent:
                os._exit(1)
            time.sleep(0.01)
        job = watch.accept(f"{name}.json")
        child = os.fork()
        if child == 0:
            os.setpgid(0, 0)
            os.chdir(job)
            importlib.invalidate_caches()
            check.run_job(job)
            return
        status = os.waitpid(child, 0)[1]
        with contextlib.suppress(OSError):  # Whatever a module has left running.
            os.killpg(child, signal.SIGKILL)
        with open(f"{name}.done", "w") as stream:
            stream.write(f"{check.exit_code(status)}\n")


if __name__ == "__main__":
    main()
