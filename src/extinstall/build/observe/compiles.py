"""Tell from a trace how a build's compiles went."""

from __future__ import annotations

import os
import re
from pathlib import Path

from extinstall._util.storage import text_or_empty
from extinstall.build.observe.programs import COMPILER
from extinstall.build.observe.trace import Trace

_PROBE_NAME = re.compile(r"(?<![a-z])(check|test|probe|try|detect|have|has|cmake|conf)", re.I)
_MAIN = re.compile(r"\bmain\s*\(")


def failed_sources(trace: Trace, source: Path) -> list[str]:
    """The files under `source` whose last compile failed, relative to it. Tests of the compiler are meant to fail."""
    ends = (item for item in trace.of("failed", "succeeded") if COMPILER.fullmatch(item.program))
    last = {Path(os.path.normpath(item.value)): item.kind for item in ends}
    failed = (path for path, kind in last.items() if kind == "failed" and source in path.parents and path.is_file())
    return sorted(str(path.relative_to(source)) for path in failed if not _is_probe(path, source, trace.begun))


def had_cache_hits(trace: Trace) -> bool:
    """Whether ccache supplied an object without a compiler, whose search for headers could have been observed."""
    ends = [item for item in trace.of("succeeded") if COMPILER.fullmatch(item.program)]
    return bool({item.value for item in ends} - {item.value for item in ends if item.program != "ccache"})


def _is_probe(path: Path, source: Path, begun: int) -> bool:
    """Whether the build itself wrote the file, it is a whole program, or its name says that it is a test."""
    is_generated = path.stat().st_ctime_ns >= begun
    return is_generated or bool(_PROBE_NAME.search(str(path.relative_to(source))) or _MAIN.search(text_or_empty(path)))
