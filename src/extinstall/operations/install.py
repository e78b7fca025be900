"""`install`. A command that has run before is answered without importing the pipeline, in a tenth of a second."""

from __future__ import annotations

from typing import Sequence

from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation
from extinstall.pipeline.earlier import earlier_installation, install_results
from extinstall.reporting import Reporter


def install_packages(requests: Sequence[PackageRequest], options: RunOptions, reporter: Reporter) -> Installation:
    if earlier := earlier_installation(install_results(requests, options), options, reporter):
        return earlier
    from extinstall.pipeline.main import install

    return install(requests, options, reporter)
