"""`extinstall plan`: show every decision and its reason, and compile nothing."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.output import Output
from extinstall.cli.requests import to_options, to_requests
from extinstall.operations.prepare import plan_packages


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[])
    out.plan_is_result = True
    plan_packages(to_requests(arguments), to_options(arguments), out)
    return 0
