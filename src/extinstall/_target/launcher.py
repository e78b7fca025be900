"""Start a compiler once one of the build's job slots is free. Usage: SLOTS JOBS GENCODE COMPILER ARGS...

Every module has its own ninja, and each would use all the jobs. A slot is a locked file, which the
compiler inherits and the kernel frees however it ends.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import time

_ARCH_FLAGS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture")


def take_slot(folder: str, jobs: int) -> None:
    slots = [os.open(os.path.join(folder, str(index)), os.O_CREAT | os.O_RDWR, 0o600) for index in range(jobs)]
    with open(os.path.join(folder, "queue"), "w") as queue:
        fcntl.flock(queue, fcntl.LOCK_EX)  # Only the first in line polls.
        while True:
            for slot in slots:
                try:
                    fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                os.set_inheritable(slot, True)
                return
            time.sleep(0.02)


def main() -> None:
    folder, jobs, gencode, *command = sys.argv[1:]
    if "-c" in command and "EXTINSTALL_IN_SLOT" not in os.environ:
        # torch drops the arch list when any flag holds "arch", as a path like /research does.
        if not any(word.startswith(_ARCH_FLAGS) for word in command):
            command += gencode.split()
        try:
            take_slot(folder, int(jobs))
        except OSError as error:
            sys.stderr.write(f"extinstall: no job slots on this file system ({error})\n")
        os.environ["EXTINSTALL_IN_SLOT"] = "1"
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
