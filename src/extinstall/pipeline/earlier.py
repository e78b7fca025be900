"""Answer an install from the result of an earlier, identical one. It imports no other part of the pipeline."""

from __future__ import annotations

from typing import Sequence

from extinstall._util.result_cache import ResultCache
from extinstall.environment.interpreter import find_interpreter
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation, PackageResult
from extinstall.reporting import Finding, Reporter


def install_cache_entry(requests: Sequence[PackageRequest], options: RunOptions) -> ResultCache:
    """The place in the result cache for this command."""
    python, origin = find_interpreter(options.python)
    return ResultCache(python, "install", origin, list(requests), options)


def earlier_installation(cache_entry: ResultCache, options: RunOptions, reporter: Reporter) -> Installation | None:
    """The stored result, if no file or variable that it depends on has changed since."""
    stored = None if options.force or options.no_cache else cache_entry.get()
    if not stored:
        return None
    reporter.target(stored["target"])
    for note in stored["notes"]:
        reporter.finding(Finding.from_json(note))
    return Installation(stored["prefix"], stored["plans"], list(map(PackageResult.from_cached, stored["packages"])))
