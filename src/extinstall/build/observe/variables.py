"""Work out from a trace which variables a build read."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from extinstall._util.files import text_or_empty
from extinstall._util.session import is_incidental, is_setting
from extinstall.build.observe.programs import GIT, MAKE, SHELL, asks_for_variables_by_name
from extinstall.build.observe.trace import PYTHON, Trace

_MENTION = re.compile(r"(?:\$[{(#]*|\bifn?def +|^(?=\w+ *\?=))([A-Za-z_]\w*)", re.M)
#: Shell code that can read a variable without a `$` in front of its name.
_READS_ANY = re.compile(
    r"\b(eval|declare|typeset|compgen|let)\b|\$\{!|\(\(|-v +\w+ +\]|\b(env|set|export( -p)?) *[|>)`]"
)
_MAX_SCRIPT_BYTES = 1 << 20


@dataclass(frozen=True)
class VariablesRead:
    #: Those that were asked for by name, whether they are set or not.
    named: frozenset[str]
    #: Some program read the whole environment, so any setting may have mattered.
    every_setting: bool


def variables_read(trace: Trace, source: Path) -> VariablesRead:
    """`source` is the private copy. A variable of the session, such as USER, counts only if code from there asks."""
    by_project = trace.values("variable")
    by_tools = {item.value for item in trace.of("getenv") if not GIT.fullmatch(item.program)}
    every_setting = bool(trace.of("environ")) or _has_unwatched_program(trace)
    for text, is_projects in _scripts(trace, source):
        every_setting |= text is None or _READS_ANY.search(text) is not None
        (by_project if is_projects else by_tools).update(_MENTION.findall(text or ""))
    named = {*(name for name in by_project if not is_incidental(name)), *filter(is_setting, by_tools)}
    return VariablesRead(frozenset(name for name in named if name.isprintable()), every_setting)


def _has_unwatched_program(trace: Trace) -> bool:
    """Whether a program ran that reads variables out of our sight. `python -I` is one, since it skips our hook."""
    hooked = trace.values("hooked")
    return any(
        pid not in hooked
        if program == PYTHON
        else not (SHELL.fullmatch(program) or asks_for_variables_by_name(program))
        for _, program, pid in trace.of("start")
    )


def _scripts(trace: Trace, source: Path) -> Iterator[tuple[str | None, bool]]:
    """The text of all that shells and make ran, and whether it is the project's. None for one that cannot be read."""
    yield from ((command, True) for command in trace.values("command", by=SHELL))
    scripts = trace.values("read", by=SHELL) | trace.values("read", by=MAKE)
    for path in (Path(name) for name in scripts if not name.startswith(("/dev/", "/proc/"))):
        if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
            yield text_or_empty(path), source in path.parents
        elif not path.is_dir():
            yield None, False
