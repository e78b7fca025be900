"""The build log: where it is kept, and the first real error in it."""

from __future__ import annotations

import os
import re
import tempfile
import time
from pathlib import Path

from extinstall.errors import StepFailed
from extinstall.storage import cache_dir

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_COMPILER = re.compile(
    r"\S.*?[:)] ?(fatal |catastrophic )?error( #[\w-]+)?:"  # gcc, clang and nvcc's front end
    r"|\w+ (fatal|error) +:"  # nvcc and ptxas themselves
    r"|Killed$|.*\bld: (cannot|error)|.*undefined reference to"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b(:|$)")
_LAST_RESORT = re.compile(r"(error|ERROR):(?! (subprocess-exited|metadata-generation|failed-wheel|Command errored))")

# The first that matches the error names its cause.
_CAUSES = (
    (r"No space left on device", "disk-full", "Free some space, or point TMPDIR at a larger disk."),
    (r"Killed signal|signal 9|^Killed", "compiler-killed", "The compiler ran out of memory: lower --jobs."),
    (r"Python\.h: No such", "missing-python-header", "Install this Python's development headers."),
    (r"\b(cu|nccl|nv)\w*\.h: No such", "missing-cuda-header", "Name a whole toolkit with --cuda-home PATH."),
    (r"cannot find -l(cu|nccl|nv)", "missing-cuda-library", "Name a whole toolkit with --cuda-home PATH."),
    (r"cannot find -l", "missing-system-library", "Install that library's development package."),
    (
        r"Unsupported gpu architecture|Unknown CUDA arch",
        "unsupported-arch",
        "Choose another --arch. If setup.py names that arch itself, choose another revision with --ref.",
    ),
    (
        r"unsupported (GNU|clang) version",
        "unsupported-compiler",
        "Set CC and CXX to a compiler that nvcc accepts.",
    ),
    (
        r"version of Cuda that does not match",
        "cuda-mismatch",
        "This project needs exactly torch's CUDA version.",
    ),
    (
        r"option --\S+ not recognized",
        "build-failed",
        "This setup.py does not know that flag: check its spelling.",
    ),
    (r"No module named", "missing-build-requirement", "Install that module in the target, and try again."),
)


def new_log(name: str) -> Path:
    prefix = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-"
    handle, path = tempfile.mkstemp(prefix=prefix, suffix=".log", dir=cache_dir("logs"))
    os.close(handle)
    return Path(path)


def failure(name: str, log: Path) -> StepFailed:
    lines = first_error(log.read_text(encoding="utf-8", errors="replace"))
    code, fix = next(
        ((code, fix) for pattern, code, fix in _CAUSES if re.search(pattern, "\n".join(lines), re.M)),
        ("build-failed", "Start from the error above; the log has the command that gave it."),
    )
    return StepFailed(code, f"Building {name} failed. The whole log is in {log}", fix, lines)


def first_error(text: str) -> list[str]:
    """pip, setuptools and ninja each report a failure in turn. The compiler's or setup.py's own comes first."""
    lines = [line.strip() for line in _COLOUR.sub("", text).splitlines() if not line.startswith("$ ")]
    lines = [line[:400] for line in lines if line]
    for pattern, context in ((_COMPILER, 3), (_EXCEPTION, 1), (_LAST_RESORT, 1)):
        for index, line in enumerate(lines):
            if pattern.match(line) and not (pattern is _COMPILER and re.search(r"\bwarning\b.*error", line)):
                # torch's longer messages start on the line after the exception's name.
                return lines[index : index + (3 if line.endswith(":") else context)]
    return lines[-8:]
