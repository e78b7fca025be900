"""Runs that overlap with each other, with pruning, and with programs that use the package."""

import subprocess
import sys

import pytest

from support.command import extinstall
from support.environments import Environment
from support.processes import faults, finish, start, written
from support.projects import ONE_MODULE, project
from support.wheels import c_wheel, stalling


def test_eight_ranks_build_once_and_replace_files_once(env, tmp_path):
    source = project(tmp_path / "demo")

    runs = [finish(rank).expect(0) for rank in [start(source, "--python", env.folder) for _ in range(8)]]

    assert sum("Building demo" in run.stderr for run in runs) == 1
    assert sum("Installing demo" in run.stderr for run in runs) == 1
    assert sum(run.json["changed"] for run in runs) == 1
    assert env.value("demo.one", "demo.one.answer") == "42"
    assert not list(env.folder.rglob(".extinstall*"))


def test_verify_waits_for_a_running_transaction(env, tmp_path):
    installing = start(c_wheel(tmp_path / "new", files=stalling(env, tmp_path / "pid")), "--python", env.folder)
    written(tmp_path / "pid")

    checking = start("verify", "demo", "--python", env.folder)
    assert any(line.startswith("Waiting for another extinstall") for line in iter(checking.stderr.readline, ""))
    (tmp_path / "pid.go").touch()

    finish(installing).expect(0)
    assert not faults(finish(checking).expect(0))


def test_a_process_that_has_the_old_module_loaded_goes_on(env, tmp_path):
    env.extinstall(c_wheel(tmp_path / "old", answer=7)).expect(0)
    # It reads the module's mapped bytes, which a write in place would change or take away.
    program = """
import ctypes, demo.one
def code():
    rows = map(str.split, open("/proc/self/maps"))
    spans = [row[0].split("-") for row in rows if (row[1], row[4]) == ("r-xp", inode)]
    return [ctypes.string_at(int(low, 16), int(high, 16) - int(low, 16)) for low, high in spans]
inode = next(line.split()[4] for line in open("/proc/self/maps") if line.endswith("one.so\\n"))
before = code()
print("loaded", flush=True)
input()
print(bool(before) and code() == before)
"""
    user = subprocess.Popen([env.python, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert user.stdout.readline() == "loaded\n"

    env.extinstall(c_wheel(tmp_path / "new", "2.0", answer=8)).expect(0)

    assert (user.communicate("\n")[0], user.returncode) == ("True\n", 0)
    assert env.value("demo.one", "demo.one.answer") == "8"


@pytest.mark.slow
def test_environments_share_a_cache_while_it_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("EXTINSTALL_CACHE_DIR", str(tmp_path / "cache"))
    marker = tmp_path / "building"
    waits = f"""
import time
open({str(marker)!r}, "w").write("yes")
while not os.path.exists({f"{marker}.go"!r}):
    time.sleep(0.05)
{ONE_MODULE}"""
    source = project(tmp_path / "demo", waits)
    envs = [Environment(tmp_path / f"{at}", "pip", "setuptools", "wheel", python=sys.executable) for at in range(6)]
    installs = [start(source, "--python", env.folder) for env in envs]
    written(marker)

    extinstall("cache", "clear").expect(0)
    assert list((tmp_path / "cache" / "logs").glob("demo*"))  # The running build's.
    (tmp_path / "building.go").touch()
    while any(install.poll() is None for install in installs):
        extinstall("cache", "clear").expect(0)

    for env, install in zip(envs, installs):
        assert "cache-unusable" not in finish(install).expect(0).codes
        assert env.value("demo.one", "demo.one.answer") == "42"
