"""Refuse a place that a package cannot be installed into, before anyone waits for its build."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Iterable, Iterator

from extinstall._util.storage import nearest_existing
from extinstall.environment.model import Environment
from extinstall.environment.old_files import listed_files
from extinstall.model.request import Request
from extinstall.model.spec import PackageSpec
from extinstall.plan.model import Plan
from extinstall.reporting.errors import CannotBuild, UsageError

_HAS_SCRIPTS = re.compile(r"console_scripts|\[project\.(gui-)?scripts\]|^\s*scripts\s*=", re.M)


def require_checkout(request: Request, wanted: PackageSpec) -> None:
    if request.editable and (wanted.location is None or wanted.location.kind != "folder"):
        message = f"-e uses a folder as it stands, and '{request.source or request.target}' does not name one."
        if request.ref:
            message = "-e uses a folder as it stands, so --ref cannot apply."
        raise UsageError("bad-usage", message, "Check the source out, and name its folder: extinstall -e ./dir")


def checkout_of(plan: Plan) -> Path | None:
    """The user's own project folder, if the package is to be imported from there."""
    location = plan.source.location
    return Path(os.path.abspath(Path(location.where, location.subdirectory or ""))) if plan.request.editable else None


def require_place(plan: Plan) -> None:
    """What depends on the package. `apply.require_installable` asks the rest."""
    target, checkout = plan.target, checkout_of(plan)
    names = {plan.name, *plan.source.recipe.distributions}
    _require_first(names, target)
    old = {path.parent for item in target.own_copies if item.name in names for path in listed_files(item)}
    require_writable((folder for folder in old if any(site in folder.parents for site in target.sites)), target)
    if _has_scripts(plan.source.tree):
        require_writable([Path(target.scheme["scripts"])], target)
    if checkout is None:
        return
    if target.site.resolve() not in (folder.resolve() for folder in target.site_folders):
        message = f"-e works through a .pth file, and {target.python} reads none in {target.site}."
        raise UsageError("bad-usage", message, "Leave out -e or --prefix.")
    if len(f"{checkout}".splitlines()) > 1 or checkout.name != checkout.name.rstrip():
        raise UsageError("bad-usage", f"A .pth file cannot name {str(checkout)!r}.", "Rename the folder.")
    packages = (checkout.joinpath(*name.split(".")) for name in sorted(plan.source.project.packages))
    homes = (path for path in packages if path.name == plan.name.replace("-", "_"))
    for folder in _unwritable([checkout, *homes]):
        message = f"{folder} is not writable, and -e puts the compiled modules there."
        raise CannotBuild("not-writable", message, "Use a checkout of your own, or leave -e out.")


def require_writable(folders: Iterable[Path], target: Environment) -> None:
    for folder in _unwritable(folders):
        others = "--user or --prefix DIR" if target.user_site and not target.place else "another --prefix DIR"
        fix = f"Use {others}, or a venv of your own: --system-site-packages lets it see this Python's torch."
        raise CannotBuild("not-writable", f"{folder} is not a folder that you can write to.", fix)


def _unwritable(folders: Iterable[Path]) -> Iterator[Path]:
    """Of a folder that is yet to be made, the nearest one above it."""
    for folder in sorted(folders):
        existing = nearest_existing(folder)
        if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
            yield existing


def _require_first(names: set[str], target: Environment) -> None:
    """The user's site-packages comes after a venv's and before the system's. Neither copy is ours to remove."""
    own = {site.resolve() for site in target.sites}
    order = [entry.resolve() for entry in target.path]
    ahead = order[: min((order.index(site) for site in own if site in order), default=0)]
    sites = {folder.resolve() for folder in target.site_folders}.intersection(ahead)
    for other in (item for item in target.copies if item.name in names and item.root.resolve() in sites):
        replace = (
            "add --user" if other.root == target.user_site else f"leave {target.place[0]} out" if target.place else ""
        )
        remove = shlex.join([str(target.python), "-m", "pip", "uninstall", other.name])
        raise CannotBuild(
            "shadowed",
            f"Python would find the {other.name} in {other.root} before the one in {target.site}.",
            (f"To replace that one, {replace}. " if replace else "") + f"To remove it: {remove}",
        )


def _has_scripts(tree: Path) -> bool:
    files = (tree / name for name in ("setup.py", "setup.cfg", "pyproject.toml"))
    return any(_HAS_SCRIPTS.search(file.read_text("utf-8", "replace")) for file in files if file.is_file())
