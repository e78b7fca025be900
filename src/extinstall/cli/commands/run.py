"""`extinstall run`: run a program with the toolchain that matches torch."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.output import Output
from extinstall.cli.requests import to_options
from extinstall.operations.run import run_watched
from extinstall.operations.shell import make_shell
from extinstall.pipeline.context import shared_environment
from extinstall.reporting import UsageError


def main(arguments: Namespace, out: Output) -> int:
    with shared_environment(to_options(arguments), out) as context:
        shell = make_shell(context)
        out.end_progress()
        try:
            return run_watched(arguments.program, shell, context.work, out)
        except OSError as error:
            message = f"'{arguments.program[0]}' cannot be run: {error.strerror}."
            raise UsageError("bad-usage", message, "Check its name and its permissions.") from error
