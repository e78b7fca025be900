"""Tell from a trace how a build's compiles went."""

from __future__ import annotations

import os
import re
from pathlib import Path

from extinstall._util.files import text_or_empty
from extinstall.build.observe.programs import COMPILER
from extinstall.build.observe.trace import Trace
from extinstall.source.model import Source

_PROBE_NAME = re.compile(r"(?<![a-z])(check|test|probe|try|detect|have|has|cmake|conf)", re.I)
_MAIN = re.compile(r"\bmain\s*\(")


def failed_sources(trace: Trace, source: Source) -> list[str]:
    """The source's files whose last compile failed, by relative path. Tests of the compiler are meant to fail."""
    ends = (item for item in trace.of("failed", "succeeded") if COMPILER.fullmatch(item.program))
    last = {Path(os.path.normpath(item.value)): item.kind for item in ends}
    failed = (path for path, kind in last.items() if kind == "failed" and source.top in path.parents and path.is_file())
    names = {path: os.path.relpath(path, source.tree) for path in failed}
    return sorted(name for path, name in names.items() if not _is_probe(path, name, trace.begun))


def had_cache_hits(trace: Trace) -> bool:
    """Whether ccache supplied an object without a compiler, whose search for headers could have been observed."""
    ends = [item for item in trace.of("succeeded") if COMPILER.fullmatch(item.program)]
    return bool({item.value for item in ends} - {item.value for item in ends if item.program != "ccache"})


def _is_probe(path: Path, name: str, begun: int) -> bool:
    """Whether the build itself wrote the file, it is a whole program, or its name says that it is a test."""
    is_generated = path.stat().st_ctime_ns >= begun
    return is_generated or bool(_PROBE_NAME.search(name) or _MAIN.search(text_or_empty(path)))
