"""`plan`, `fetch` and `build`, from start to end. None of them changes the environment."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping, Sequence

from extinstall._util.storage import nearest_existing, scratch, sharing_cache
from extinstall.model.request import Request
from extinstall.model.results import PackageResult
from extinstall.pipeline.batch import Batch
from extinstall.pipeline.context import open_target, workspace
from extinstall.pipeline.old_pipeline import check_request
from extinstall.reporting.errors import UsageError
from extinstall.reporting.reporter import Reporter


def plan_all(requests: Sequence[Request], reporter: Reporter) -> list[Mapping[str, Any]]:
    """The plans as JSON, in the order of building."""
    with sharing_cache(), scratch() as work:
        return [pipeline.describe() for pipeline in _batch(requests, work, reporter).pipelines]


def fetch_all(requests: Sequence[Request], all_tools: bool, reporter: Reporter) -> None:
    """Put all that an offline install needs into the cache."""
    with sharing_cache(), scratch() as work:
        pipelines = _batch(requests, work, reporter).pipelines
        for pipeline in pipelines:
            pipeline.fetch(all_tools, {name for other in pipelines if other is not pipeline for name in other.names})


def build_all(requests: Sequence[Request], output: Path, reporter: Reporter) -> list[tuple[Path, PackageResult]]:
    """Each verified wheel, in `output`. The installed copies play no part."""
    existing = nearest_existing(output)
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        message = f"{existing} is not a folder that can be written to."
        raise UsageError("bad-usage", message, "Name another with -o DIR.")
    with workspace(reporter) as work:
        batch = _batch([replace(request, fresh=True) for request in requests], work, reporter)
        return [(wheel, report.result) for wheel, report in batch.build(output)]


def _batch(requests: Sequence[Request], work: Path, reporter: Reporter) -> Batch:
    for request in requests:
        check_request(request)
    return Batch(requests, open_target(requests[0], work, reporter), work, reporter)
