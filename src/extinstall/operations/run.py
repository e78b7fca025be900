"""`run`: start a command with the crash handler in each of its Python processes, and report where one died."""

from __future__ import annotations

import os
import shutil
import signal
from pathlib import Path
from typing import Sequence

from extinstall._util import process
from extinstall._util.files import atomic_path
from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_dir
from extinstall.diagnose.crash import bare_crash, read_crash
from extinstall.environment.scripts import SCRIPTS
from extinstall.operations.shell import Shell
from extinstall.reporting import Finding, Reporter

#: People and pipelines end programs with these, so they need no report.
_ORDINARY = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGQUIT)


def run_watched(command: Sequence[str], shell: Shell, records: Path, reporter: Reporter) -> int:
    """Run the command to its end, and return its exit code as a shell would. Raises OSError if it cannot start."""
    env, hook = dict(shell.variables), _hook(shell, records, reporter)
    if hook:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hook), os.environ.get("PYTHONPATH")]))
        env["EXTINSTALL_CRASH_RECORDS"] = str(records)
    signals = set()

    def collect() -> None:  # At once, since a notebook server outlives its kernels by days.
        for record in sorted(records.glob("*.crash")):
            pid, number = map(int, record.stem.split("-"))
            reporter.finding(read_crash(record.read_text("utf-8", "replace"), pid, number))
            signals.add(number)
            record.unlink()

    code = process.run_in_foreground(command, env, collect)
    collect()
    if code < 0 and -code not in (*_ORDINARY, *signals):
        reporter.finding(bare_crash(command[0], -code))
    return code if code >= 0 else 128 - code


def _hook(shell: Shell, work: Path, reporter: Reporter) -> Path | None:
    """A folder for PYTHONPATH with the compiled crash handler, and the sitecustomize that loads it."""
    handler, site = SCRIPTS / "crash_handler.c", SCRIPTS / "crash_site.py"
    system = os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")
    folder = cache_dir("tools") / f"crash-{key_of(system, handler.read_bytes(), site.read_bytes())}"
    if not folder.is_dir():
        built = work / "crash_handler.so"
        result = process.run([*shell.cc, "-shared", "-fPIC", handler, "-o", built], env=shell.variables, timeout=120)
        if not result.ok:
            message = "The crash handler did not compile, so a crash will be reported without its frames."
            reporter.finding(Finding("compiler-missing", message, "Run `extinstall doctor`.", result.tail(3), "note"))
            return None
        with atomic_path(folder) as fresh:
            fresh.mkdir()
            shutil.copy(built, fresh)
            shutil.copyfile(site, fresh / "sitecustomize.py")
    return folder
