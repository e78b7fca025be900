"""`extinstall plan`."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.output import Output
from extinstall.cli.requests import to_requests
from extinstall.operations.prepare import plan_all


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[])
    out.plan_is_result = True
    plan_all(to_requests(arguments), out)
    return 0
