"""Other copies of a package: older ones, rivals under another name, and a source folder that hides it."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Collection, Iterator, Sequence

from extinstall.environment.distributions import Distribution, egg_links, scan
from extinstall.environment.model import Environment
from extinstall.model.receipt import FILE_NAME
from extinstall.reporting.findings import Finding
from extinstall.verify.model import Binary, VerifySpec


def installed_copy(names: Sequence[str], target: Environment) -> Distribution | None:
    """The one that we installed, if any; else the one that Python finds first, unless that is only a checkout."""
    own = _own_copies(names, target)
    first = next((item for item in target.copies if item.name in names), None)
    if first and is_users(first, target):
        return first
    if own and first and first not in own and first.info.suffix == ".egg-info":
        first = own[0]
    return next((item for item in own if (item.info / FILE_NAME).is_file()), first)


def duplicates_of(distribution: Distribution, names: Collection[str], target: Environment) -> list[Distribution]:
    """Only in the target's own folders: a venv's or a user's copy is meant to hide that of the system's Python."""
    others = [] if is_users(distribution, target) else _own_copies({*names, distribution.name}, target)
    return [item for item in others if item.info.resolve() != distribution.info.resolve()]


def check_copies(subject: VerifySpec, binaries: Sequence[Binary]) -> Iterator[Finding]:
    own = subject.distribution
    if subject.duplicates:
        copies = (own, *subject.duplicates)
        names = " ".join(map(shlex.quote, dict.fromkeys(item.name for item in copies)))
        yield Finding(
            "duplicate-install",
            f"{subject.recipe.name} is installed {len(copies)} times, so Python may mix the copies' files.",
            subject.rebuild
            if subject.receipt
            else f"Repeat `pip uninstall {names}` until none is left, then install one.",
            tuple(f"{item.name} {item.version}: {item.info}" for item in copies),
            "error" if subject.demanded or binaries else "warning",
        )
    for marker in shadow_markers(subject, binaries):
        if marker.is_file() and marker.parent.resolve() != subject.home_of(marker.parent.name).resolve():
            yield Finding(
                "shadowed",
                f"A Python that starts in this folder imports {marker.parent} instead of the installed {own.name}.",
                "Start it in another folder, or as `python -P` (from Python 3.11).",
                severity="warning",
            )


def shadow_markers(subject: VerifySpec, binaries: Sequence[Binary]) -> list[Path]:
    """The files in the current folder that would hide its packages."""
    tops = {*subject.recipe.imports, *(item.module.partition(".")[0] for item in binaries if "." in item.module)}
    return [subject.folder / top / "__init__.py" for top in sorted(tops)] if subject.folder and binaries else []


def is_users(distribution: Distribution, target: Environment) -> bool:
    """It was installed with --user, and this command names no place."""
    return not target.place and distribution.root == target.user_site


def _own_copies(names: Collection[str], target: Environment) -> list[Distribution]:
    checkouts = scan(egg_links(target.sites, names).values())
    return [item for item in dict.fromkeys([*target.own_copies, *checkouts]) if item.name in names]
