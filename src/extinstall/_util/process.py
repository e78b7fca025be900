"""The only place that starts programs."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Callable, ContextManager, Iterator, Mapping, Optional, Sequence, Union

from extinstall._util.reaper import kill_all, kill_marked
from extinstall.reporting import STOP_SIGNALS, Terminated, redact, redact_variable
from extinstall.reporting.redaction import LogCopier

Command = Sequence[Union[str, Path]]
#: Changes to our own environment; None removes a variable.
Variables = Mapping[str, Optional[str]]

_TICK_SECONDS = 0.25
_FORWARDED = (*STOP_SIGNALS, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1
_REAPER = str(Path(__file__).with_name("reaper.py"))


@dataclass(frozen=True)
class Result:
    #: Negative for a signal; 127 if the program could not be started.
    returncode: int
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    def tail(self, count: int = 8) -> tuple[str, ...]:
        """The last non-blank lines of stderr, or else of stdout, redacted for a finding's evidence."""
        text = self.stderr if self.stderr.strip() else self.stdout
        return tuple([redact(line.rstrip())[:500] for line in text.splitlines() if line.strip()][-count:])


@dataclass(frozen=True)
class Running:
    child: subprocess.Popen[bytes]
    # Files rather than pipes: a stray grandchild that holds a pipe open would block us.
    stdout: IO[bytes]
    stderr: IO[bytes]

    def is_running(self) -> bool:
        return self.child.poll() is None

    def wait(self, timeout: float | None) -> Result:
        try:
            return Result(self.child.wait(timeout), _read_text(self.stdout), _read_text(self.stderr))
        except subprocess.TimeoutExpired:
            return Result(-signal.SIGKILL, _read_text(self.stdout), _read_text(self.stderr), timed_out=True)


def run(
    command: Command, *, env: Variables | None = None, cwd: Path | None = None, timeout: float | None = None
) -> Result:
    """Run a program to its end and collect what it wrote."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            with _started(command, env or {}, cwd, out, err) as child:
                return Running(child, out, err).wait(timeout)
        except OSError as error:
            return Result(127, stderr=f"{command[0]}: {error.strerror}\n")


def run_logged(
    command: Command, *, env: Variables, cwd: Path, log: Path, tick: Callable[[], None] = lambda: None
) -> int:
    """Run a program with all its output appended to `log` without secrets, calling `tick` a few times a second."""
    with log.open("ab", buffering=0) as stream, tempfile.TemporaryFile(buffering=0) as raw:
        stream.write(os.fsencode(f"$ cd {shlex.quote(str(cwd))}\n$ {describe(command, env)}\n"))
        copier = LogCopier(raw, stream, env)
        try:
            with _started(command, env, cwd, raw, raw) as child:
                while child.poll() is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(_TICK_SECONDS)
                    copier.copy()
                    tick()
                return child.returncode
        finally:
            copier.copy(finished=True)


@contextlib.contextmanager
def in_background(command: Command, *, env: Variables, cwd: Path | None = None) -> Iterator[Running]:
    """Start a program, and kill it when the block ends. Raises OSError if it cannot start."""
    with tempfile.TemporaryFile() as out, _started(command, env, cwd, out, out) as child:
        yield Running(child, out, out)


def run_in_foreground(command: Command, env: Variables, tick: Callable[[], None]) -> int:
    """Run the user's own program with our terminal, files and signals. Raises OSError if it cannot start."""
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_FORWARDED, signal.SIGCHLD])

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(list(map(str, command)), env=_environ_with(env), close_fds=False, preexec_fn=prepare)
        while child.poll() is None:
            got = signal.sigtimedwait([*_FORWARDED, signal.SIGCHLD], _TICK_SECONDS)
            # The terminal's own Ctrl-C has no sender, and reaches the child without us.
            if got and got.si_signo != signal.SIGCHLD and (got.si_pid or got.si_signo == signal.SIGHUP):
                child.send_signal(got.si_signo)
            tick()
        while signal.sigtimedwait(_FORWARDED, 0):  # Discard signals that arrived after the child had ended.
            pass
        return child.returncode
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def signal_name(number: int) -> str:
    return next((item.name for item in signal.Signals if item == number), f"signal {number}")


def describe(command: Command, env: Variables | None = None) -> str:
    """The command as one would type it, without secrets."""
    words = [
        f"{name}={shlex.quote(redact_variable(name, value))}"
        for name, value in (env or {}).items()
        if value is not None
    ]
    return " ".join([*words, *(shlex.quote(redact(str(word))) for word in command)])


def removed_if_killed(folder: Path) -> ContextManager[None]:
    """Remove `folder` if this process is killed within the block: a build's scratch folder can hold gigabytes."""
    return _if_killed('sleep 1; rm -rf -- "$FOLDER"', FOLDER=str(folder))  # Let the compilers there die first.


def write_script(path: Path, command: list[str], env: Mapping[str, str] | None = None) -> Path:
    """Write an executable shell script that runs `command` with its own arguments appended."""
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in (env or {}).items())
    path.write_bytes(os.fsencode(f'#!/bin/sh\n{exports}exec {shlex.join(command)} "$@"\n'))
    path.chmod(0o755)
    return path


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignore the stop signals within the block, so that a second Ctrl-C cannot cut a rollback short."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as stack:
        for number in numbers:
            if signal.getsignal(number) is not None:
                stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield


@contextlib.contextmanager
def _started(
    command: Command, env: Variables, cwd: Path | None, out: IO[bytes], err: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program in its own session, and kill that session when the block ends.

    If this process is interrupted or dies, descendants that left the session are killed too.
    """
    words, mark = [str(word) for word in command], f"EXTINSTALL_CHILD_{os.urandom(8).hex()}"
    marked = _environ_with({**env, mark: "1"})
    with _if_killed('exec "$PYTHON" -I -S "$SCRIPT" "$MARK"', PYTHON=sys.executable, SCRIPT=_REAPER, MARK=mark):
        try:
            child = subprocess.Popen(
                words, env=marked, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
            try:
                yield child
            finally:
                with contextlib.suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
                kill_all(lambda pid: os.getsid(pid) == child.pid)  # ninja gives each compiler its own process group.
                child.wait()
        except (KeyboardInterrupt, Terminated):
            kill_marked(mark)
            raise


@contextlib.contextmanager
def _if_killed(script: str, **values: str) -> Iterator[None]:
    """Have a shell run `script` if this process dies within the block. The shell notices when its stdin closes.

    It has its own session, and its command line does not name extinstall, so what kills us is likely to miss it.
    """
    try:
        guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; {script}"],
            env={**os.environ, **values},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:  # An image without a shell has no compiler either.
        guard = None
    with guard or contextlib.nullcontext():
        try:
            yield
        finally:
            if guard:
                guard.kill()


def _environ_with(env: Variables) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **env}.items() if value is not None}


def _read_text(stream: IO[bytes]) -> str:
    stream.seek(0)
    return stream.read().decode("utf-8", "replace")
