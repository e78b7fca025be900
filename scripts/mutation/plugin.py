"""A pytest plugin. It runs each test once to see which checks it reaches, and again with each of them removed."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol


def pytest_runtestloop(session: pytest.Session) -> bool:
    """Each removal first meets the tests that are quick or name its cause code, and only then all the others."""
    root = session.config.rootpath
    alive = {int(number): codes for number, codes in json.loads((root / "due.json").read_text()).items()}
    if session.testsfailed:
        raise session.Interrupted("the tests cannot be collected")
    untried: dict[pytest.Function, set[int]] = {}
    limits = {}
    for is_thorough in (False, True):
        for item in sorted(session.items, key=_slowness):
            due = {number for number, codes in alive.items() if is_thorough or _is_likely(item, codes)}
            if due and item not in untried:
                untried[item], limits[item] = _try_as_it_is(item)
            for number in sorted(due & untried.get(item, set())):
                untried[item].remove(number)
                verdict = _run(item, number, limits[item])
                _note(root, test=item.nodeid, verdict=verdict, site=number)
                if verdict != "passed":
                    del alive[number]
    return True


def _try_as_it_is(item: pytest.Function) -> tuple[set[int], float]:
    """The checks that it reaches, and the time after which it counts as hung."""
    root, started = item.config.rootpath, time.monotonic()
    if _run(item, None, 1800) != "passed":
        _note(root, test=item.nodeid, verdict="fails as it is")
        return set(), 0
    return set(map(int, (root / "reached").read_text().split())), 20 + 5 * (time.monotonic() - started)


def _is_likely(item: pytest.Function, codes: list[str]) -> bool:
    text = inspect.getsource(item.function) + item.name
    return not any(_slowness(item)[:-1]) or any(code in text for code in codes)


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
