"""Cache an answer about an environment for as long as nothing that it depends on changes.

A lookup starts no program and imports little, since a pre-commit hook pays for it on every commit.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import time
from pathlib import Path
from typing import Any, Iterable

from extinstall.__about__ import __version__
from extinstall._util.files import atomic_path, file_stamp, text_or_empty
from extinstall._util.hashing import key_of
from extinstall._util.session import settings_in
from extinstall._util.storage import cache_dir, cache_root
from extinstall.reporting import StepFailed

FORMAT = 1
#: Among an answer's variables, stands for all that are not the session's.
EVERY_SETTING = "*"
#: Prefixes of the environment variables that Python, the loader, the driver and torch read.
_VARIABLES = ("PYTHON", "LD_", "GLIBC_", "CUDA", "NVIDIA_", "TORCH", "PYTORCH", "HOME")
#: Files that identify the boot, the driver and the GPUs. A new boot or another host may have other GPUs.
_MACHINE = ("/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version", "/proc/driver/nvidia/gpus/*/information")
_LOADER = ("/etc/ld.so.cache", "/etc/ld.so.preload")


class ResultCache:
    """The stored answer to a `question` about one Python. Create it before reading what the answer depends on."""

    def __init__(self, python: Path, *question: object) -> None:
        self.python, self.begun = python, time.time_ns()
        self._name = key_of(str(python), os.uname().nodename, os.getcwd(), *question) + ".json"

    def get(self) -> Any:
        """The stored answer; None if there is none, or it may be out of date."""
        try:
            entry = json.loads((cache_root() / "results" / self._name).read_bytes())
            if entry["format"] == FORMAT and entry["state"] == _state(entry["paths"], entry["variables"]):
                return entry["answer"]
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def delete(self) -> None:
        with contextlib.suppress(OSError):
            (cache_root() / "results" / self._name).unlink()

    def put(
        self, answer: Any, read: Iterable[Path], variables: Iterable[str], later: tuple[int, Iterable[Path]] = (0, ())
    ) -> None:
        """Store `answer`, unless a path that it depends on changed while it was being worked out.

        It depends on `variables` and on the paths in `read`, whether they exist or not. `later` is (time, paths) for
        further paths, which this run itself changed and then read after that time.
        """
        early, late = _with_folders([*read, self.python]), _with_folders(later[1])
        searched = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        paths, names = sorted({*early, *late, *searched, *_LOADER}), sorted(variables)
        entry = {"format": FORMAT, "paths": paths, "variables": names, "state": _state(paths, names), "answer": answer}
        # Of the late paths only files count, since ending a transaction changes folders.
        if _changed_since(early, self.begun) or _changed_since(filter(os.path.isfile, late), later[0]):
            return
        with contextlib.suppress(OSError, StepFailed), atomic_path(cache_dir("results") / self._name) as file:
            file.write_text(json.dumps(entry), encoding="utf-8")


def _with_folders(paths: Iterable[Path]) -> set[str]:
    """The paths, plus the folder of each module among them: a new file beside a module can shadow another."""
    files = set(map(str, paths))
    return files | {os.path.dirname(name) for name in files if name.endswith((".py", ".so")) and os.path.exists(name)}


def _changed_since(paths: Iterable[str], since: int) -> bool:
    return any(stamp[-1] >= since for stamp in filter(None, map(file_stamp, paths)))


def _state(paths: Iterable[str], variables: list[str]) -> str:
    """A digest of all that an answer depends on: our version, the user, the variables, the GPUs and the paths."""
    names = {*variables, *(settings_in(os.environ) if EVERY_SETTING in variables else ())}
    environ = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES) or item[0] in names)
    machine = [text_or_empty(Path(name)) for pattern in _MACHINE for name in sorted(glob.glob(pattern))]
    devices = sorted(glob.glob("/dev/nvidia[0-9]*") + glob.glob("/dev/dxg"))
    return key_of(__version__, os.getuid(), environ, machine, devices, list(map(file_stamp, paths)))
