"""Start the checks' process early, so that torch is imported while other work goes on."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from extinstall import process
from extinstall._target import SCRIPTS
from extinstall.storage import published

if TYPE_CHECKING:
    from extinstall.probe.distributions import Distribution


@dataclass(frozen=True)
class _Standby:
    python: Path
    env: process.Variables
    folder: Path
    running: process.Background


_waiting: ContextVar[_Standby | None] = ContextVar("standby", default=None)


def check_variables(*folders: str) -> dict[str, str | None]:
    """Those of a process that checks modules. It writes no bytecode, and also looks for libraries in `folders`."""
    search = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders])) or None
    return {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONOPTIMIZE": None, "LD_LIBRARY_PATH": search}


@contextlib.contextmanager
def importing_torch(python: Path, timeout: float, work: Path) -> Iterator[None]:
    """Within the block, the first installed package that is verified need not wait for `import torch`."""
    folder, env = Path(tempfile.mkdtemp(prefix="standby-", dir=work)), check_variables()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # The probe says what is wrong with such a Python.
            command: process.Command = [python, SCRIPTS / "standby.py", folder, str(timeout)]
            running = stack.enter_context(process.in_background(command, env=env, cwd=folder))
            stack.callback(_waiting.reset, _waiting.set(_Standby(python, env, folder, running)))
        yield


def run_on_standby(
    job: Path, own: Distribution, python: Path, env: process.Variables, timeout: float
) -> process.Result | None:
    """Run check.py on the folder `job`, for an installed package. None if a new process has to do that."""
    standby = _waiting.get()
    plugs_into_torch = any(line.startswith("[torch") for line in own.lines("entry_points.txt"))
    if standby is None or (standby.python, standby.env) != (python, env) or plugs_into_torch:
        return None
    _waiting.set(None)
    entries = sorted({name.partition("/")[0] for name in own.files} - {""})
    with published(standby.folder / "order.json") as order:
        order.write_text(json.dumps({"job": str(job), "distribution": own.name, "entries": entries}), encoding="utf-8")
    result = standby.running.wait(timeout)
    return replace(result, stdout="", stderr=result.stdout) if (standby.folder / "taken").exists() else None
