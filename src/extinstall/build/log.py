"""Create a build's log file, and turn the log of a failed build into an error."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections import deque
from pathlib import Path
from typing import BinaryIO

from extinstall._util.storage import cache_dir
from extinstall.diagnose.explain import explain
from extinstall.diagnose.logs.lines import blocks, read_text
from extinstall.diagnose.logs.scan import shown
from extinstall.reporting import StepFailed

_COMPILER = re.compile(
    r"(?!.{0,400}\bwarning\b)"
    r"(\S.{0,400}?[:)] ?(fatal |catastrophic )?error( #[\w-]+)?:"  # gcc, clang and nvcc's front end
    r"|\w+ (fatal|error) +:"  # nvcc and ptxas themselves
    r"|.*\bld: (cannot|error)|.*undefined reference to)"
)
_CONFIGURE = re.compile(r"CMake Error\b|\S*meson\.build:\d+:\d+: ERROR:")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b(:|$)")
_LAST_RESORT = re.compile(r"(error|ERROR):(?! (subprocess-exited|metadata-generation|failed-wheel|Command errored))")
#: (pattern, lines to quote), best first. pip, setuptools and ninja only repeat the compiler's or setup.py's error.
_ERRORS = ((_COMPILER, 3), (_CONFIGURE, 1), (_EXCEPTION, 1), (_LAST_RESORT, 1))


def new_log(name: str) -> Path:
    prefix = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-"
    handle, path = tempfile.mkstemp(prefix=prefix, suffix=".log", dir=cache_dir("logs"))
    os.close(handle)
    return Path(path)


def failure(name: str, log: Path) -> StepFailed:
    """The error for a failed build: the cause that `explain` finds in the log, or else the log's first error."""
    failed, where = f"Building {name} failed.", f"The whole log is in {log}"
    with log.open("rb") as stream:
        cause = next(iter(explain(stream, known=["own"])), None)
    if cause:
        return StepFailed(cause.code, f"{failed} {cause.message} {where}", cause.fix, cause.evidence)
    with log.open("rb") as stream:
        lines = _first_error(stream)
    fix = "Start from the error above; the log has the command that gave it."
    return StepFailed("build-failed", f"{failed} {where}", fix, map(shown, lines))


def _first_error(stream: BinaryIO) -> list[str]:
    """The lines of the first error of the best kind in `_ERRORS`, or the log's last lines if it has none."""
    first: dict[re.Pattern[str], list[str]] = {}
    tail: deque[str] = deque(maxlen=8)
    for block in blocks(read_text(stream)):
        for index in block.own:
            line = block.lines[index]
            if not line or line.startswith("$ "):
                continue
            tail.append(line)
            for pattern, context in _ERRORS:
                if pattern not in first and pattern.match(line):
                    # The longer messages of torch and CMake start on the next line.
                    following = list(filter(None, block.lines[index : index + 8]))
                    first[pattern] = following[: 3 if line.endswith(":") else context]
            if _COMPILER in first:
                return first[_COMPILER]
    return next((first[pattern] for pattern, _ in _ERRORS if pattern in first), list(tail))
