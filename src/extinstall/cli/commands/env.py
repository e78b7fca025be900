"""`extinstall env`: print the toolchain that matches torch as shell exports."""

from __future__ import annotations

import shlex
from argparse import Namespace

from extinstall.cli.output import Output
from extinstall.cli.requests import to_options
from extinstall.operations.shell import make_shell
from extinstall.pipeline.context import shared_environment


def main(arguments: Namespace, out: Output) -> int:
    with shared_environment(to_options(arguments), out) as context:
        out.document["env"] = make_shell(context).variables
    out.end_progress()
    if not arguments.json:
        for name, value in out.document["env"].items():
            out.verbatim(f"export {name}={shlex.quote(value)}")
    return 0
