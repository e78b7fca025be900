"""`extinstall repair`: rebuild the installed packages that fail verification."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.output import Output
from extinstall.cli.requests import to_options
from extinstall.operations.repair import repair


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[], packages=[])
    done = repair(arguments.names, to_options(arguments), arguments.no_binary, out)
    out.document.update(changed=bool(done.changed), removed=list(done.removed))
    for result in done.packages:
        out.report(result)
    for path in done.removed:
        out.result(f"Removed the copy {path}")
    out.done(f"Repaired {', '.join(done.changed)}." if done.changed else "There is nothing to repair.")
    return 0
