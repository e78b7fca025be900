"""The packages of `plan`, `fetch` and `build`: the targets, or with none, those of the project."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields, replace

from extinstall.cli.requests import to_requests
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.operations.locked import locked_requests
from extinstall.reporting import Reporter, UsageError

#: The fields of a request that may be given for a whole project. Its declarations say the rest.
_FOR_A_PROJECT = ("stock", "exact", "no_binary")


def targets_or_project(arguments: Namespace, options: RunOptions, reporter: Reporter) -> list[PackageRequest]:
    if arguments.targets or arguments.requirement_files:
        if arguments.locked:
            message = "--locked is for the project's packages, and a target was given."
            raise UsageError("bad-usage", message, "Leave out one or the other.")
        return to_requests(arguments)
    _refuse_package_options(arguments)
    requests = locked_requests(options, reporter, stock=arguments.stock, locked_only=arguments.locked)
    return [replace(item, editable=False) for item in requests] if arguments.command == "build" else requests


def _refuse_package_options(arguments: Namespace) -> None:
    plain = PackageRequest("")
    for name in (item.name for item in fields(plain) if item.name not in _FOR_A_PROJECT):
        if (value := getattr(arguments, name, None)) and value != getattr(plain, name):
            what = f"'{value[0]}'" if name == "features" else f"The {name.replace('_', '-')} option"
            fix = "Name the target. For a package of the project, put it into its table in pyproject.toml."
            raise UsageError("bad-usage", f"{what} describes a target, and none was given.", fix)
