"""`extinstall build`: build verified wheels, and install nothing."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from extinstall.cli.output import Output
from extinstall.cli.requests import to_options, to_requests
from extinstall.operations.prepare import build_packages


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[], packages=[])
    built = build_packages(to_requests(arguments), to_options(arguments), Path(os.path.abspath(arguments.output)), out)
    out.document["wheels"] = [str(wheel) for wheel, _ in built]
    for wheel, result in built:
        out.report(result)
        out.done(f"Built {wheel}")
    return 0
