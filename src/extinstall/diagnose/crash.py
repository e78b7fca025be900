"""Turn the stack traces that the crash handler wrote into a finding."""

from __future__ import annotations

import contextlib
import re
import signal
from pathlib import Path

from extinstall._util.mangling import demangle
from extinstall._util.process import signal_name
from extinstall.model.binary import read_binary
from extinstall.reporting import Finding

_NATIVE = re.compile(r"^(.+)\(([^()+]*)[^()]*\) ?\[0x[0-9a-f]+\]$", re.M)
#: Libraries whose frames only raise or deliver a signal, and do not cause it.
_SIGNAL_LIBRARIES = re.compile(r"(crash_handler|libc|libpthread|libstdc\+\+|libgcc_s)[.-]")


def read_crash(text: str, pid: int, number: int) -> Finding:
    """The finding for a process that died of signal `number`. `text` holds its native and Python stacks."""
    native = _native_frames(text)
    python = _python_frames(text)
    extensions = [path for path in dict.fromkeys(path for path, _ in native) if _is_extension(path)]
    where = f" at {python[0]}" if python else ""
    if extensions:
        verdict = f"The extension {extensions[0]} is on the stack."
        fix = "Run `extinstall verify`. If that passes, the fault is in the extension's code or its inputs: report it."
    else:
        verdict = f"No extension is on the stack{f': it was in {native[0][0].name}' if native else ''}."
        fix = "Building extensions again will not help. Reduce that call to a small case, and report it upstream."
    evidence = [f"native: {path.name} {function}".rstrip()[:200] for path, function in dict.fromkeys(native)][:6]
    evidence += [f"python: {frame}" for frame in python[:6]]
    return Finding("crash", f"Process {pid} died of {signal_name(number)}{where}. {verdict}", fix, tuple(evidence))


def bare_crash(program: str, number: int) -> Finding:
    """The finding for a program that died of signal `number` and left no stack trace."""
    fix = "It left no frames, as it is no Python process or ran with -I, -E or -S. Run it under gdb."
    if number == signal.SIGKILL:
        fix = "Usually the kernel or a scheduler killed it for its memory: see `dmesg` or the job's log."
    return Finding("crash", f"{program} died of {signal_name(number)}.", fix)


def _native_frames(text: str) -> list[tuple[Path, str]]:
    """The native frames as (library, function), innermost first, without those that only deliver the signal."""
    frames = [(Path(match[1]), demangle(match[2])) for match in _NATIVE.finditer(text)]
    # Python's faulthandler, or torch's in a data loader, passes the signal on: one frame between two of libc's.
    own = [not _SIGNAL_LIBRARIES.match(path.name) for path, _ in frames]
    return [
        frame
        for at, frame in enumerate(frames)
        if own[at] and not (frames[at - 1][1] in ("raise", "gsignal") and not any(own[at + 1 : at + 2]))
    ]


def _python_frames(text: str) -> list[str]:
    """The Python frames of the thread that crashed or, if it ran no Python, of the main thread, listed last."""
    threads = re.split(r"^(?=(?:Current thread|Thread) 0x)", text, flags=re.M)[1:]
    chosen = next((thread for thread in threads if thread.startswith("Current")), threads[-1] if threads else "")
    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', chosen)
    return [f"{file}:{line} in {function}" for file, line, function in frames if not file.startswith("<frozen")]


def _is_extension(path: Path) -> bool:
    if path.parent.name == "torch" or path.parts[-3:-1] == ("torch", "lib"):
        return False
    with contextlib.suppress(ValueError):
        return read_binary(path.name.partition(".")[0], path).uses_torch
    return False
