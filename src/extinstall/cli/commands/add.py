"""`extinstall add`: declare packages in the project's pyproject.toml, and sync."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.commands.install import show
from extinstall.cli.output import Output
from extinstall.cli.requests import to_options, to_requests
from extinstall.operations.add import add_packages
from extinstall.reporting import UsageError


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[], packages=[])
    requests = to_requests(arguments)
    if not requests:
        raise UsageError("bad-usage", "`extinstall add` needs a target.", "See `extinstall add --help`.")
    added = add_packages(requests, to_options(arguments), out, arguments.wrapper)
    show(added.installation, out)
    out.document["lock_changed"] = added.installation.lock_changed
    out.done(f"Declared {', '.join(added.names)} in {added.file}")
    return 0
