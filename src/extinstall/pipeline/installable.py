"""Refuse a package that could not be installed where it is to go, before anyone waits for its build."""

from __future__ import annotations

import shlex
from pathlib import Path

from extinstall.environment.distributions import listed_files
from extinstall.environment.model import Environment
from extinstall.environment.transaction import require_changeable, require_writable, unwritable
from extinstall.pipeline.context import Context
from extinstall.pipeline.torch_guard import refuse_torch_packages
from extinstall.plan.model import Plan
from extinstall.plan.preconditions import require_runnable_archs
from extinstall.reporting import CannotBuild, UsageError


def require_installable(plan: Plan, context: Context) -> None:
    target, names = plan.target, plan.names
    require_runnable_archs(plan)
    refuse_torch_packages(names, target)
    require_changeable(target, context.index, plan.options.break_system_packages)
    _require_first(names, target)
    old = {path.parent for item in target.own_copies if item.name in names for path in listed_files(item)}
    require_writable((folder for folder in old if any(site in folder.parents for site in target.sites)), target)
    if plan.source.project.has_scripts:
        require_writable([Path(target.scheme["scripts"])], target)
    if plan.checkout:
        _require_editable(plan, plan.checkout)


def _require_editable(plan: Plan, checkout: Path) -> None:
    target = plan.target
    if target.site.resolve() not in (folder.resolve() for folder in target.site_folders):
        message = f"-e works through a .pth file, and {target.python} reads none in {target.site}."
        raise UsageError("bad-usage", message, "Leave out -e or --prefix.")
    if len(f"{checkout}".splitlines()) > 1 or checkout.name != checkout.name.rstrip():
        raise UsageError("bad-usage", f"A .pth file cannot name {str(checkout)!r}.", "Rename the folder.")
    packages = (checkout.joinpath(*name.split(".")) for name in sorted(plan.source.project.packages))
    homes = (path for path in packages if path.name == plan.name.replace("-", "_"))
    for folder in unwritable([checkout, *homes]):
        message = f"{folder} is not writable, and -e puts the compiled modules there."
        raise CannotBuild("not-writable", message, "Use a checkout of your own, or leave -e out.")


def _require_first(names: set[str], target: Environment) -> None:
    """Refuse if another site folder has the package and comes earlier on the path. That copy is not ours to remove."""
    own = {site.resolve() for site in target.sites}
    order = [entry.resolve() for entry in target.path]
    ahead = order[: min((order.index(site) for site in own if site in order), default=0)]
    sites = {folder.resolve() for folder in target.site_folders}.intersection(ahead)
    for other in (item for item in target.copies if item.name in names and item.root.resolve() in sites):
        message = f"Python would find the {other.name} in {other.root} before the one in {target.site}."
        fix = f"To remove it: {shlex.join([str(target.python), '-m', 'pip', 'uninstall', other.name])}"
        if other.root == target.user_site:
            fix = f"To replace that one, add --user. {fix}"
        elif target.place:
            fix = f"To replace that one, leave {target.place[0]} out. {fix}"
        raise CannotBuild("shadowed", message, fix)
