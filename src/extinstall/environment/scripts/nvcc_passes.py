"""Stand in for nvcc, and run its passes over one file side by side. Usage: SOCKET NVCC ARGS...

nvcc reads a file once for the host and once for each arch, and then joins the results. `nvcc --dryrun` prints those
steps as shell commands. This script runs the same commands, and asks the job pool for a slot for each pass. The pool
knows the file by EXTINSTALL_JOB. If the steps are not one chain of commands for each pass, followed by the joining,
nvcc itself compiles the file.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Callable, NamedTuple

from launcher import connect  # type: ignore[import-not-found]

_VARIABLE = re.compile(r"(\w+)=(.*)")
#: This step is not a shell command. In it, nvcc writes the list of headers that the passes read to the named file.
_DEPENDENCIES = re.compile(r"-- Filter Dependencies -- > (.*)")
_MODULE_ID = re.compile(r'--module_id_file_name "(.*?)"')


class Steps(NamedTuple):
    """What nvcc would do for one file."""

    variables: dict[str, str]
    #: The commands of each pass. The first is always the preprocessor's.
    passes: list[list[str]]
    #: The commands that join the passes' results into the object file.
    joining: list[str]
    #: The file that is to list the headers, if any.
    depfile: str | None


def read_steps(dry_run: str, scratch: str) -> Steps | None:
    """Sort the output of `nvcc --dryrun` into passes. Returns None unless it has the usual form."""
    lines = re.findall(r"^#\$ (?!rm )(.*)", dry_run, re.M)
    variables = {match[1]: match[2] for match in map(_VARIABLE.match, lines) if match}
    depfile = next((match[1] for match in map(_DEPENDENCIES.match, lines) if match), None)
    commands = [line for line in lines if not _VARIABLE.match(line) and not _DEPENDENCIES.match(line)]
    join = next((at for at, command in enumerate(commands) if command.startswith("fatbinary ")), 0)
    passes: list[list[str]] = []
    for command in commands[:join]:
        # A command goes on with the pass that wrote its input.
        files = re.findall(rf'{re.escape(scratch)}/[^"]+\.(?:ii|ptx)"', command)
        if earlier := [item for item in passes if any(file in " ".join(item) for file in files)]:
            earlier[0].append(command)
        elif " -E " in command and files and " 2>" not in command:  # Under --threads, nvcc itself collects the output.
            passes.append([command])
        else:
            return None
    is_compile = len(passes) > 1 and " -c " in commands[-1] and all(len(item) > 1 for item in passes)
    return Steps(variables, passes, commands[join:], depfile) if is_compile else None


def compile_file(steps: Steps, arguments: list[str], scratch: str, pool: str) -> int:
    """Run the steps, print their messages in nvcc's order, and return the exit code."""
    outcomes: dict[int, subprocess.CompletedProcess[bytes]] = {}

    def run(number: int, commands: list[str]) -> bool:
        env = {**os.environ, **steps.variables}
        outcomes[number] = subprocess.run(" && ".join(commands), shell=True, env=env, stderr=subprocess.PIPE)
        return outcomes[number].returncode == 0

    passes = _sharing_module_id(steps.passes, arguments)
    if steps.depfile:
        target = shlex.quote(arguments[arguments.index("-MT" if "-MT" in arguments else "-o") + 1])
        for number, commands in enumerate(passes):
            commands[0] += f" -MD -MQ {target} -MF {shlex.quote(scratch)}/{number}.d"
    # The host's pass is the shortest, so it goes last.
    order = sorted(range(len(passes)), key=lambda number: "cudafe++ " in passes[number][-1])
    tasks: list[Callable[[], bool]] = [partial(run, number, passes[number]) for number in order]
    is_compiled = _side_by_side(tasks, partial(run, len(passes), steps.joining), pool)
    sys.stderr.buffer.writelines(outcomes[number].stderr for number in sorted(outcomes))
    code = next((outcome.returncode for outcome in outcomes.values() if outcome.returncode), 0 if is_compiled else 1)
    if steps.depfile and not code:
        Path(steps.depfile).write_bytes(b"".join(map(Path.read_bytes, sorted(Path(scratch).glob("*.d")))))
    return code if code >= 0 else 128 - code


def _sharing_module_id(passes: list[list[str]], arguments: list[str]) -> list[list[str]]:
    """Write the file's module ID, and return commands that only read it, so that no pass waits for another to make it.

    The ID makes the names of a file's static and anonymous symbols unique. This one has the form of nvcc's own.
    """
    text = "\n".join(command for commands in passes for command in commands)
    source = re.findall(r'--orig_src_file_name "(.*?)"', text)[0]
    name = re.sub(r"[^A-Za-z0-9]", "_", os.path.basename(source))
    digest = hashlib.sha256(json.dumps([os.getcwd(), *arguments]).encode()).hexdigest()
    Path(_MODULE_ID.findall(text)[0]).write_text(f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}", encoding="ascii")
    return [[command.replace("--gen_module_id_file ", "") for command in commands] for commands in passes]


def _side_by_side(tasks: list[Callable[[], bool]], last: Callable[[], bool], pool: str) -> bool:
    """Run each task in a slot of its own, and then `last` in the slot that ends last. Returns whether all succeeded."""
    waiting, succeeded = deque(tasks), itertools.count(1)
    connections = list(filter(None, (connect(pool) for _ in tasks)))

    def run_next() -> bool:
        if not waiting.popleft()():
            return False
        all_have_succeeded = next(succeeded) == len(tasks)
        return last() if all_have_succeeded else True

    def run_in_a_slot(connection: socket.socket) -> bool:
        with connection:  # The slot is held until this is closed.
            connection.sendall(json.dumps({"pass_of": os.environ["EXTINSTALL_JOB"]}).encode() + b"\n")
            has_slot = bool(connection.recv(1))
            if has_slot and run_next():
                connection.sendall(b"succeeded")
                return True
            for other in connections:  # After a failure, the tasks that still wait for a slot give up.
                with contextlib.suppress(OSError):
                    other.shutdown(socket.SHUT_RD)
            return False

    with ThreadPoolExecutor(len(tasks)) as threads:
        return sum(threads.map(run_in_a_slot, connections)) == len(tasks)


def main() -> None:
    os.environ.pop("EXTINSTALL_MUTED", None)  # The build's observer leaves this script out, but not the compilers.
    pool, *command = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        dry_run = subprocess.run([*command, "--dryrun"], env={**os.environ, "TMPDIR": scratch}, stderr=subprocess.PIPE)
        steps = read_steps(os.fsdecode(dry_run.stderr), scratch)
        if steps and dry_run.returncode == 0 and "-o" in command:
            sys.stderr.buffer.write(re.sub(rb"(?m)^#\$ .*\n", b"", dry_run.stderr))  # nvcc's own warnings.
            sys.exit(compile_file(steps, command[1:], scratch, pool))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
