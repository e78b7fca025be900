"""A pytest plugin. It runs each test once to see which checks it reaches, and again with each of them removed."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

#: After this many tests that miss a removal, it is tried only with those that are quick or name its cause code.
_PATIENCE = 1


def pytest_runtestloop(session: pytest.Session) -> bool:
    """The quickest tests come first. Leaving a test out can only make a removal seem unnoticed."""
    root, misses = session.config.rootpath, Counter()
    alive = {int(number): codes for number, codes in json.loads((root / "due.json").read_text()).items()}
    if session.testsfailed:
        raise session.Interrupted("the tests cannot be collected")
    for item in sorted(session.items, key=_slowness):
        text, is_quick = inspect.getsource(item.function) + item.name, not any(_slowness(item)[:-1])
        likely = {number for number, codes in alive.items() if is_quick or any(code in text for code in codes)}
        if not likely:
            continue
        started = time.monotonic()
        if _run(item, None, 1800) != "passed":
            _note(root, test=item.nodeid, verdict="fails as it is")
            continue
        limit, reached = 20 + 5 * (time.monotonic() - started), set(map(int, (root / "reached").read_text().split()))
        for number in sorted(reached & alive.keys()):
            if number in likely or misses[number] < _PATIENCE:
                verdict = _run(item, number, limit)
                _note(root, test=item.nodeid, verdict=verdict, site=number)
                misses[number] += not is_quick
                if verdict != "passed":
                    del alive[number]
    return True


def _slowness(item: pytest.Function) -> tuple[bool, ...]:
    marked = (item.get_closest_marker(name) is not None for name in ("slow", "matrix"))
    runs_commands = "env" in item.fixturenames or not {"extinstall", "Environment"}.isdisjoint(vars(item.module))
    return (*marked, "torch_env" in item.fixturenames, runs_commands, item.path.parent.name != "unit")


def _run(item: pytest.Function, removed: int | None, limit: float) -> str:
    """In a fork, so that no fixture or cache carries over."""
    root = item.config.rootpath
    (root / "removed").write_text(str(removed))
    (root / "reached").write_text("")
    for folder in item.config._tmp_path_factory.getbasetemp().glob("test*"):
        shutil.rmtree(folder, ignore_errors=True)
    child = os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            os._exit(any(report.failed for report in runtestprotocol(item, log=False)))
        finally:
            os._exit(1)
    deadline = time.monotonic() + limit
    try:
        while time.monotonic() < deadline:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return "failed" if status else "passed"
            time.sleep(0.01)
        return "timed out"
    finally:
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _note(root: Path, **event: object) -> None:
    with (root / "events.jsonl").open("a") as stream:
        stream.write(json.dumps(event) + "\n")
