"""Signals, kills and a full disk leave the old install or the new one."""

import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from support import ROOT
from support.command import COMMAND
from support.processes import finish, is_running, start, wait_for, written
from support.projects import project
from support.wheels import c_wheel, stalling


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_stops_the_build_and_its_children(env, tmp_path, number, code):
    marker = tmp_path / "pids"
    slow = f"""
        import subprocess
        as_ninja_does = subprocess.Popen(["sleep", "600"], preexec_fn=os.setpgrp, env=dict(PATH=os.defpath))
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open({str(marker)!r}, "w").write(f"{{os.getpid()}} {{as_ninja_does.pid}} {{daemon.pid}}")
        daemon.wait()
    """
    (tmp_path / "tmp").mkdir()
    before = env.snapshot()
    stopped = start(project(tmp_path / "demo", slow), "--python", env.folder, env={"TMPDIR": tmp_path / "tmp"})
    children = written(marker).split()

    stopped.send_signal(number)

    run = finish(stopped)
    assert run.code == code
    wait_for(lambda: not any(map(is_running, children)) and not list((tmp_path / "tmp").iterdir()))
    if number == signal.SIGKILL:  # Its lock file is still there, and blocks nobody.
        env.extinstall("repair").expect(0)
    else:
        run.expect(code, "interrupted")
    assert env.snapshot() == before


def kill_in_the_transaction(env, tmp_path):
    new = c_wheel(tmp_path / "new", "2.0", files={**stalling(env, tmp_path / "pid"), "demo/added.py": ""})
    killed = start(new, "--python", env.folder)
    check = written(tmp_path / "pid")
    killed.kill()
    finish(killed)
    wait_for(lambda: not is_running(check))
    (tmp_path / "pid.go").touch()


def test_every_command_tells_of_a_killed_install_and_the_next_install_undoes_it(env, tmp_path):
    old = c_wheel(tmp_path / "old", answer=7)
    env.extinstall(old).expect(0)
    before = env.snapshot()

    kill_in_the_transaction(env, tmp_path)

    assert env.extinstall("verify", "demo").expect(1, "interrupted").codes.count("interrupted") == 1
    for command in (["plan", old], ["doctor"], ["env"]):
        assert "interrupted" in env.extinstall(*command).codes
    run = env.extinstall(old).expect(0)
    assert "interrupted" in run.codes and not run.json["changed"]
    assert env.snapshot() == before


def test_recovery_keeps_what_pip_has_installed_since(env, tmp_path):
    env.extinstall(c_wheel(tmp_path / "old", files={"demo/dropped/__init__.py": ""})).expect(0)
    kill_in_the_transaction(env, tmp_path)
    env.run("-m", "pip", "install", "--no-index", "--no-compile", c_wheel(tmp_path / "later", "3.0", answer=3))

    run = env.extinstall("repair", "demo").expect(0)

    assert run.cause["evidence"] == ["demo 3.0 was installed since, and stays"]
    assert env.value("demo.one", "demo.one.answer") == "3"
    assert {path.name for path in env.site.iterdir()} == {"demo", "demo-3.0.dist-info", "inherited.pth"}
    assert {path.name for path in (env.site / "demo").iterdir()} == {"__init__.py", "one.so"}


def test_a_disk_that_is_really_full_leaves_the_old_install(env, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("a small file system cannot be mounted here")
    env.extinstall(c_wheel(tmp_path / "old", answer=7)).expect(0)
    large = c_wheel(tmp_path / "new", "2.0", files={"demo/data": bytes(2_000_000)})
    shutil.copytree(env.site, tmp_path / "before")
    site, before = shlex.quote(str(env.site)), shlex.quote(str(tmp_path / "before"))
    script = f"""
        mount -t tmpfs -o size=1m none {site} && cp -a {before}/. {site} || exit 77
        {shlex.join(map(str, [*COMMAND, large, "--python", env.folder]))}
        echo "exit $?"; diff -r {before} {site}
    """

    done = subprocess.run(["unshare", "-Urm", "sh", "-c", script], capture_output=True, text=True)

    if done.returncode == 77:
        pytest.skip("a small file system cannot be mounted here")
    assert (done.returncode, done.stdout) == (0, "exit 4\n"), done.stderr
    assert "[disk-full]" in done.stderr


def test_a_short_soak_loses_nothing():
    soak = ROOT / "scripts" / "soak"
    options = ["--rounds", "5", "--seed", "1", "--upgrades", "wheel", "refused"]

    done = subprocess.run([sys.executable, soak, *options], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 of 5 rounds lost" in done.stdout and "reported, then recovered" in done.stdout
