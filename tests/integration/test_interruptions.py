"""Signals, kills and rivals leave the old install or the new one."""

import json
import os
import signal
import subprocess
import time

import pytest

from support.command import COMMAND
from support.projects import ONE_MODULE, project


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_build_and_its_children(env, tmp_path, number, code):
    marker = tmp_path / "pid"
    slow = f"""
        import subprocess
        child = subprocess.Popen(["sleep", "600"], preexec_fn=os.setpgrp)
        open({str(marker)!r}, "w").write(str(child.pid))
        child.wait()
    """
    (tmp_path / "tmp").mkdir()
    before = env.snapshot()

    stopped = start_until(env, project(tmp_path / "demo", slow), marker, TMPDIR=str(tmp_path / "tmp"))
    stopped.send_signal(number)

    assert json.loads(stopped.communicate()[0])["ok"] is False
    assert stopped.returncode == code
    wait_for(lambda: not is_running(marker.read_text()))
    assert env.snapshot() == before
    assert not list((tmp_path / "tmp").iterdir())


def test_an_install_that_was_killed_is_undone_by_the_next(env, tmp_path):
    env.extinstall(project(tmp_path / "old", answer=7)).expect(0)
    before, marker = env.snapshot(), tmp_path / "pid"
    # It stalls only when imported from the environment itself, which is in the middle of the transaction.
    stall = (
        f"import os, time\nif __file__.startswith({str(env.site)!r}):\n"
        f"    open({str(marker)!r}, 'w').write(str(os.getpid())); time.sleep(600)\n"
    )

    killed = start_until(env, project(tmp_path / "new", version="2.0", files={"demo/__init__.py": stall}), marker)
    killed.kill()
    killed.communicate()
    os.kill(int(marker.read_text()), signal.SIGKILL)

    env.extinstall("verify", "demo", "--check-timeout", "1").expect(1, "interrupted")
    run = env.extinstall(tmp_path / "old").expect(0)
    assert "interrupted" in run.codes and not run.json["changed"]
    assert env.snapshot() == before


def test_two_installs_at_once_leave_a_sound_one(env, tmp_path):
    command = [*COMMAND, project(tmp_path / "demo", ONE_MODULE), "--python", env.folder]

    children = [subprocess.Popen(command) for _ in range(2)]

    assert [child.wait() for child in children] == [0, 0]
    env.extinstall("verify", "demo").expect(0)


def start_until(env, source, marker, **variables):
    command = [*COMMAND, source, "--json", "--python", env.folder]
    child = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        env={**os.environ, **variables},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    )
    wait_for(lambda: marker.exists() and marker.read_text())
    return child


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
