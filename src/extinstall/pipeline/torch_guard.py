"""Refuse a transaction that would change torch or its libraries, by whatever way its wheels were chosen."""

from __future__ import annotations

import filecmp
from typing import Collection, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall.environment.distributions import Distribution
from extinstall.environment.model import Environment
from extinstall.environment.resolver import held_by_torch
from extinstall.environment.staging import StagedWheel
from extinstall.model.versions import allows
from extinstall.reporting import CannotBuild

_NEVER = "extinstall never changes torch or its libraries."


def refuse_torch_packages(names: Collection[str], target: Environment) -> None:
    """Refuse to install torch, or a library that torch brought."""
    for name in sorted(held_by_torch(target).keys() & set(names)):
        fix = "Install it yourself, with pip or the tool that manages this environment."
        raise CannotBuild("dependency-conflict", f"This would install another {name}. {_NEVER}", fix)


def require_torch_kept(wheels: Sequence[StagedWheel], target: Environment) -> None:
    """Refuse a wheel that replaces one of torch's, overwrites their files, or has a version that torch rules out."""
    new = {wheel.distribution.name: wheel.distribution for wheel in wheels}
    refuse_torch_packages(new, target)
    for need in filter(target.has, target.closure([Requirement("torch")])):
        if (item := new.get(canonicalize_name(need.name))) and not allows(need, item.version):
            message = f"This would install {item.name} {item.version}, and the target's torch needs {need}."
            raise CannotBuild("dependency-conflict", message, "Name a version that suits this torch.")
    for held in _held(target):
        for item in new.values():
            if files := _overwritten(held, item):
                message = f"{item.name} {item.version} would overwrite files of {held.name}. {_NEVER}"
                fix = f"Leave out what needs {item.name}, or take its variant for this torch's CUDA."
                raise CannotBuild("dependency-conflict", message, fix, files[:3])


def sharing_files_with(names: Collection[str], target: Environment) -> list[Distribution]:
    """torch and its libraries, as far as they list files that would go with the installed copies of `names`."""
    going = {file for item in target.own_copies if item.name in names for file in item.files}
    return [item for item in _held(target) if going and not going.isdisjoint(item.files)]


def _held(target: Environment) -> list[Distribution]:
    return [target.distributions[name] for name in held_by_torch(target) if name in target.distributions]


def _overwritten(old: Distribution, new: Distribution) -> list[str]:
    """The files that both have, with different contents. Packages of one namespace share its `__init__.py`."""
    common = sorted(name for name in new.files.keys() & old.files.keys() if not name.endswith("__init__.py"))
    return filecmp.cmpfiles(old.root, new.root, common, shallow=False)[1]
