"""`extinstall verify`: check the installed torch extensions."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.commands import FAULT
from extinstall.cli.output import Output
from extinstall.cli.requests import to_options
from extinstall.environment.interpreter import hide_working_tree
from extinstall.operations.verify import verify_packages


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(packages=[])
    if arguments.hook:
        hide_working_tree()
    result = verify_packages(arguments.names, to_options(arguments), out, arguments.hook)
    out.document["cached"] = result.cached
    out.verification(result)
    if not result.packages and not result.findings:
        out.done("There is no torch extension in this environment.")
    return 0 if result.ok else FAULT
