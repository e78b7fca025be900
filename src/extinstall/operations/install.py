"""`install`: answer from the result cache if nothing has changed since the last time, or else run the pipeline."""

from __future__ import annotations

from typing import Sequence

from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation
from extinstall.pipeline.earlier import earlier_installation, install_cache_entry
from extinstall.reporting import Reporter


def install_packages(requests: Sequence[PackageRequest], options: RunOptions, reporter: Reporter) -> Installation:
    if earlier := earlier_installation(install_cache_entry(requests, options), options, reporter):
        return earlier
    from extinstall.pipeline.main import install

    return install(requests, options, reporter)
