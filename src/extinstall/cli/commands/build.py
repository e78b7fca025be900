"""`extinstall build`."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from extinstall.cli.output import Output
from extinstall.cli.requests import to_requests
from extinstall.operations.prepare import build_all


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[], packages=[])
    built = build_all(to_requests(arguments), Path(os.path.abspath(arguments.output)), out)
    out.document["wheels"] = [str(wheel) for wheel, _ in built]
    for wheel, result in built:
        out.report(result)
        out.done(f"Built {wheel}")
    return 0
