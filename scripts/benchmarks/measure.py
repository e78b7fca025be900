"""Time and memory of a command with all that it starts."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Sequence, Union

EXTINSTALL = [sys.executable, "-m", "extinstall"]
#: A comparison has at least this many rounds, and goes on for at least this many seconds.
_ROUNDS, _SECONDS = 7, 25
#: The words of a command, or a function that prepares each round and returns them.
Command = Union[Sequence[object], Callable[[], Sequence[object]]]


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    #: The most anonymous memory that its processes held together, in bytes.
    memory: int


def environment(python: str, folder: Path) -> Path:
    """The interpreter of a new venv that sees the packages of `python`."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    where = subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0])"], text=True)
    (next(folder.glob("lib/*/site-packages")) / "inherited.pth").write_text(where)
    return folder / "bin" / "python"


def measure(
    *commands: Sequence[object], env: Mapping[str, str] | None = None, code: int = 0, interval: float | None = 0.25
) -> Cost:
    """The commands run one after another, and each must exit with `code`. Memory is sampled at `interval`."""
    peak, finished = [0], threading.Event()

    def sample() -> None:
        while interval and not finished.wait(interval):
            peak[0] = max(peak[0], _memory_of_descendants())

    threading.Thread(target=sample, daemon=True).start()
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    for command in commands:
        words, merged = list(map(str, command)), {**os.environ, **(env or {})}
        done = subprocess.run(words, env=merged, cwd=tempfile.gettempdir(), capture_output=True, errors="replace")
        if done.returncode != code:
            sys.exit(f"{' '.join(words)}\nexited {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    finished.set()
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak[0])


def medians(commands: Mapping[str, tuple[Command, int]], env: Mapping[str, str] | None = None) -> None:
    """Prints each against the first. They are interleaved, so that a busy moment slows all alike."""

    def wall(command: Command, code: int) -> float:
        return measure(command() if callable(command) else command, env=env, code=code, interval=None).wall

    rounds, end = [], time.monotonic() + _SECONDS
    while len(rounds) < _ROUNDS or time.monotonic() < end:
        rounds.append({name: wall(*entry) for name, entry in commands.items()})
    times = {name: statistics.median(taken[name] for taken in rounds) for name in commands}
    for name, seconds in times.items():
        print(f"{name:<44}{seconds:7.3f} s {seconds / next(iter(times.values())):6.3f}x", flush=True)


def show(name: str, cost: Cost, base: Cost | None = None) -> None:
    line = f"{name:<44}{cost.wall:7.1f} s wall {cost.cpu:7.1f} s CPU {cost.memory / 1e6:7.0f} MB"
    if base:
        line += f"   {cost.wall / base.wall:.2f}x {cost.cpu / base.cpu:.2f}x {cost.memory / max(base.memory, 1):.2f}x"
    print(line, flush=True)


def _memory_of_descendants() -> int:
    children: dict[int, list[tuple[int, int]]] = {}
    for file in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError, KeyError):
            fields = dict(re.findall(r"^(PPid|RssAnon):\s+(\d+)", file.read_text(errors="replace"), re.M))
            children.setdefault(int(fields["PPid"]), []).append((int(file.parent.name), int(fields["RssAnon"])))
    found = list(children.get(os.getpid(), ()))
    for pid, _ in found:
        found += children.get(pid, ())
    return 1024 * sum(size for _, size in found)
