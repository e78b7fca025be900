"""`extinstall fetch`: download all that a later --offline install needs."""

from __future__ import annotations

from argparse import Namespace

from extinstall._util.storage import cache_root
from extinstall.cli.output import Output
from extinstall.cli.requests import to_options, to_requests
from extinstall.operations.prepare import fetch_packages


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[])
    fetch_packages(to_requests(arguments), to_options(arguments), arguments.tools, out)
    out.done(f"The downloads for this install are in {cache_root()}. Add --offline to use only those.")
    return 0
