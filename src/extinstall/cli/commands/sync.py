"""`extinstall sync`: make the environment match the project's [tool.extinstall], or check that it does."""

from __future__ import annotations

from argparse import Namespace

from extinstall.cli.commands import FAULT
from extinstall.cli.commands.install import show
from extinstall.cli.output import Output
from extinstall.cli.requests import to_options
from extinstall.environment.interpreter import hide_working_tree
from extinstall.operations.sync import check_project, sync
from extinstall.reporting import UsageError

#: Each option that forbids changes, with the options that ask for those.
_FORBIDS = {"locked": ("upgrade", "upgrade-package"), "check": ("upgrade", "upgrade-package", "force")}


def main(arguments: Namespace, out: Output) -> int:
    out.document.update(plans=[], packages=[])
    for one, other in ((one, other) for one, others in _FORBIDS.items() for other in others):
        if getattr(arguments, one) and getattr(arguments, other.replace("-", "_")):
            raise UsageError("bad-usage", f"--{one} forbids the changes that --{other} asks for.", "Give one of them.")
    if arguments.hook and not arguments.check:
        raise UsageError("bad-usage", "A hook never builds, so --hook goes with --check.", "Add --check.")
    if arguments.check:
        return _check(arguments, out)
    done = sync(
        to_options(arguments),
        out,
        stock=arguments.stock,
        locked_only=arguments.locked,
        upgrade=arguments.upgrade,
        upgrade_packages=arguments.upgrade_package,
    )
    show(done, out)
    out.document["lock_changed"] = done.lock_changed
    if not done.packages:
        out.done("The project declares no package.")
    if done.lock_changed:
        out.done("Wrote extinstall.lock")
    return 0


def _check(arguments: Namespace, out: Output) -> int:
    if arguments.hook:
        hide_working_tree()
    result = check_project(to_options(arguments), out, arguments.stock, arguments.hook)
    out.verification(result)
    if result.ok:
        out.done("The environment and extinstall.lock match the project.")
    return 0 if result.ok else FAULT
