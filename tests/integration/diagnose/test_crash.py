"""`extinstall run` says where a process died."""

import signal
import subprocess

import pytest

from support import fakes
from support.command import COMMAND, extinstall
from support.projects import write

#: Reading it shows torch's symbols in it, as in any extension.
EXTENSION = "void _ZN3c103fooEv(void) {}\nvoid fault(void) { *(volatile int *)0 = 1; }\n"
SCRIPT = """\
import ctypes, faulthandler, subprocess, sys

def train():
    {}

if sys.argv[1:] == ["parent"]:
    subprocess.run([sys.executable, __file__, "kernel"], stderr=subprocess.DEVNULL)
    sys.exit(3)
if sys.argv[1:] == ["kernel"]:
    faulthandler.enable()  # As notebook kernels do.
train()
"""


@pytest.fixture
def run(env):
    fakes.vendor_torch(env.site, "2.9.0", None)
    write(env.folder, {"bin/ninja": ""}).joinpath("bin/ninja").chmod(0o755)
    return lambda *program, **options: extinstall(
        "run", "--python", env.folder, "--", *program, as_json=False, **options
    )


@pytest.mark.parametrize(("role", "code"), [("alone", 128 + signal.SIGSEGV), ("parent", 3)])
def test_a_crash_in_an_extension(run, tmp_path, role, code):
    write(tmp_path, {"ops.c": EXTENSION, "train.py": SCRIPT.format(f'ctypes.CDLL("{tmp_path}/ops.so").fault()')})
    subprocess.run(["cc", "-shared", "-fPIC", "ops.c", "-o", "ops.so"], cwd=tmp_path, check=True)

    done = run("python", tmp_path / "train.py", role)

    assert done.code == code
    assert f"died of SIGSEGV at {tmp_path}/train.py:4 in train. The extension {tmp_path}/ops.so is on" in done.stderr
    assert done.stderr.count("[crash]") == 1
    assert done.stderr.partition("native: ")[2].startswith("ops.so fault")


def test_a_crash_elsewhere_is_not_blamed_on_an_install(run, tmp_path):
    write(tmp_path, {"train.py": SCRIPT.format("ctypes.CDLL(None).abort()")})

    done = run("python", tmp_path / "train.py")

    assert done.code == 128 + signal.SIGABRT
    assert "SIGABRT" in done.stderr and "No extension is on the stack" in done.stderr and "install " not in done.stderr


def test_a_killed_command_is_reported_and_an_exit_code_is_not(run):
    assert "sh died of SIGKILL" in run("sh", "-c", "kill -9 $$").stderr
    assert "[crash]" not in run("sh", "-c", "exit 139").stderr


def test_the_users_own_sitecustomize_still_runs(run, tmp_path):
    write(tmp_path, {"own/sitecustomize.py": "mark = 7"})

    done = run("python", "-c", "import sitecustomize; print(sitecustomize.mark)", env={"PYTHONPATH": tmp_path / "own"})

    assert done.stdout == "7\n"


def test_a_signal_for_us_reaches_the_command(run, env):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    command = [*COMMAND, "run", "--python", env.folder, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        running.terminate()

        assert running.wait(30) == 9
