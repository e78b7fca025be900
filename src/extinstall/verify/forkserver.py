"""Keep a process with torch imported, for the checks to be forked from."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

from extinstall._util import process
from extinstall._util.files import atomic_path
from extinstall.environment.scripts import SCRIPTS

if TYPE_CHECKING:
    from extinstall.environment.distributions import Distribution
    from extinstall.environment.staging import StagedWheel


@dataclass
class _Forkserver:
    python: Path
    env: process.Variables
    folder: Path
    running: process.Running
    begun: int = field(default_factory=time.time_ns)
    orders: int = 0


_current: ContextVar[_Forkserver | None] = ContextVar("forkserver", default=None)


def check_variables(*folders: str) -> dict[str, str | None]:
    """The environment variables of a check process: it writes no bytecode, and also finds libraries in `folders`."""
    search = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])) or None
    return {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONOPTIMIZE": None, "PYTHONSAFEPATH": None, "LD_LIBRARY_PATH": search}


@contextlib.contextmanager
def forkserver(python: Path, timeout: float, work: Path) -> Iterator[None]:
    """Within the block, the packages that are verified share one `import torch`, which starts now."""
    folder, env = Path(tempfile.mkdtemp(prefix="forkserver-", dir=work)), check_variables()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # If this Python cannot start, the probe reports why.
            command: process.Command = [python, SCRIPTS / "forkserver.py", folder, str(timeout)]
            running = stack.enter_context(process.in_background(command, env=env, cwd=folder))
            stack.callback(_current.reset, _current.set(_Forkserver(python, env, folder, running)))
        yield


def run_in_forkserver(
    job: Path, own: Distribution, staged: Sequence[StagedWheel], python: Path, env: process.Variables, timeout: float
) -> process.Result | None:
    """Run check.py on the folder `job` in a fork of the server. Returns None if the caller must start a new process."""
    server = _current.get()
    plugs_into_torch = any(line.startswith("[torch") for line in own.lines("entry_points.txt"))
    if server is None or (server.python, server.env) != (python, env) or plugs_into_torch:
        return None
    entries = {name for item in staged for site in item.sites for name in os.listdir(site)}
    # A package installed since the server started may have added files to one that torch has imported.
    if own.info.exists() and own.info.stat().st_ctime_ns >= server.begun:
        entries.update(name.partition("/")[0] for name in own.files if not os.path.isabs(name))
    order = {"job": str(job), "distribution": own.name, "entries": sorted(entries)}
    done, deadline = server.folder / f"{server.orders}.done", time.monotonic() + timeout
    with atomic_path(done.with_suffix(".json")) as file:
        file.write_text(json.dumps(order), encoding="utf-8")
    server.orders += 1
    while server.running.is_running() and time.monotonic() < deadline:
        if done.exists() and done.read_text().endswith("\n"):
            return process.Result(int(done.read_text()))
        time.sleep(0.01)
    _current.set(None)
    return server.running.wait(0) if (job / "shared.jsonl").exists() else None
