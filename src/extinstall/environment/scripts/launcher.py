"""Stand in for a compiler, and run what extinstall's job pool says. Usage: SOCKET NAME COMPILER... -- ARGS...

The launcher sends its arguments as a line of JSON. The pool answers with commands to run, and gets each outcome back,
until it sends an exit code. The open connection holds the job slot, so the slot is freed however the launcher ends.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys


def connect(path: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:  # A socket's path may have only 107 bytes.
        connection.connect(f"/proc/self/fd/{os.open(os.path.dirname(path), os.O_PATH)}/{os.path.basename(path)}")
    except OSError:
        return None
    return connection


def main() -> None:
    os.environ.pop("EXTINSTALL_MUTED", None)  # The build's observer leaves this script out, but not the compiler.
    path, name, *words = sys.argv[1:]
    program, arguments = words[: words.index("--")], words[words.index("--") + 1 :]
    is_planned = True
    if name == "cmake-nvcc":  # CMake's first argument is the compiler that it chose, which may not be the planned one.
        is_planned = os.path.realpath(arguments[0]) == os.path.realpath(program[0])
        name, program = "nvcc", [arguments.pop(0)]
    # nvcc may call the host compiler through us, from within a slot.
    connection = connect(path) if is_planned and "-c" in arguments and "EXTINSTALL_IN_SLOT" not in os.environ else None
    if connection is None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(program[0], [*program, *arguments])
    stream = connection.makefile("rw", encoding="utf-8")
    message: object = {"name": name, "program": program, "arguments": arguments, "folder": os.getcwd()}
    while True:
        print(json.dumps(message), file=stream, flush=True)
        order = json.loads(stream.readline() or '{"say": "extinstall has gone\\n", "exit": 1}')
        sys.stderr.buffer.write(order.get("say", "").encode("utf-8", "surrogateescape"))
        if "exit" in order:
            sys.exit(order["exit"])
        changed = {**os.environ, **order["env"], "EXTINSTALL_IN_SLOT": "1"}
        env = {name: value for name, value in changed.items() if value is not None}
        try:
            done = subprocess.run(order["run"], env=env, cwd=order["folder"], stderr=subprocess.PIPE)
            message = {"code": done.returncode, "said": done.stderr.decode("utf-8", "surrogateescape")}
        except OSError as error:
            message = {"code": 127, "said": f"{order['run'][0]}: {error.strerror}\n"}


if __name__ == "__main__":
    main()
