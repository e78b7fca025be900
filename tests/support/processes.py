"""Start extinstall without waiting for it, and watch processes."""

import ctypes
import os
import signal
import subprocess
import time

from support.command import COMMAND, Run

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


def start(*arguments, env=None, cwd=None, privileged=True):
    """Unless it is `privileged`, permissions bind even root."""
    prctl = ctypes.CDLL(None).prctl

    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background shell ignores it.
        if not privileged:
            prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE)

    return subprocess.Popen(
        [*COMMAND, *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        cwd=cwd,
        preexec_fn=prepare,
    )


def finish(child):
    stdout, stderr = child.communicate(timeout=1500)
    return Run(child.returncode, stdout, stderr)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def written(file):
    """Its text, once it has any."""
    wait_for(lambda: file.exists() and file.read_text())
    return file.read_text()


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def faults(run):
    """The codes of its errors and warnings."""
    return [item["code"] for item in run.json["findings"] if item["severity"] != "note"]
