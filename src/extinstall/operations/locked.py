"""A project's declarations together with its lock, and the requests for what that pins."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Mapping, Sequence

from packaging.utils import canonicalize_name

from extinstall.model.config import Config, find_config, read_config, require_config
from extinstall.model.lock import Pin, read_lock
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.spec import parse_spec
from extinstall.model.wrapper import WRAPPERS, uses_wrappers
from extinstall.operations.project import ProjectPackage, project_packages
from extinstall.reporting import CannotBuild, Finding, Reporter, UsageError, suggest


@dataclass(frozen=True)
class LockedProject:
    config: Config
    packages: Sequence[ProjectPackage]
    #: The pins as the lock file has them; None if there is no lock.
    stored: Mapping[str, Pin] | None

    @classmethod
    def read(cls, stock: bool = False, config: Config | None = None) -> LockedProject:
        """The project with this config, or else the one around the current folder."""
        config = config or require_config()
        return cls(config, project_packages(config, stock), read_lock(config.lock_file))

    def to_install(self, options: RunOptions) -> list[ProjectPackage]:
        """--no-deps leaves out the recipes that only another one needs. The lock pins them all the same."""
        return [item for item in self.packages if not (item.is_implied and options.no_deps)]

    @property
    def has_wrappers(self) -> bool:
        return uses_wrappers(self.config.file.parent)

    @property
    def wrapped(self) -> list[ProjectPackage]:
        return [item for item in self.packages if item.is_wrapped]

    def package(self, name: str) -> ProjectPackage | None:
        return next((item for item in self.packages if item.name == name), None)

    def named(self, text: str) -> str:
        """The name under which the project has this recipe or distribution."""
        names = [item.name for item in self.packages]
        for item in self.packages:
            if item.recipe.is_named(text) or item.name == canonicalize_name(text):
                return item.name
        fix = f"{suggest(text.lower(), names)}Give a name alone, from: {', '.join(names) or 'none'}."
        raise UsageError("bad-usage", f"{self.config.file} declares no package '{text}'.", fix)

    @property
    def pins(self) -> dict[str, Pin]:
        """The lock's pins that still fit their declarations, with today's patches: a new patch moves no revision."""
        stored = ((item, (self.stored or {}).get(item.name)) for item in self.packages)
        return {item.name: replace(pin, patches=item.patches) for item, pin in stored if pin and item.accepts(pin)}

    @property
    def drift(self) -> Finding | None:
        """An error that says how the lock differs from the declarations; None if it matches them."""
        file, fix = self.config.lock_file, "Run `extinstall sync` without --locked or --check, and commit the lock."
        if self.stored is None:
            return Finding("lock-outdated", f"{file} does not exist.", fix)
        names, pins = [item.name for item in self.packages], self.pins
        outdated = [name for name in names if name in self.stored and name not in pins]
        reasons = (
            *(f"{name} is not in it" for name in names if name not in self.stored),
            *(f"{name} was pinned for another source, ref or version" for name in outdated),
            *(f"{name} was pinned with other patches" for name, pin in pins.items() if pin != self.stored[name]),
            *(f"{name} is no longer declared" for name in self.stored if name not in names),
        )
        return Finding("lock-outdated", f"{file} does not match pyproject.toml.", fix, reasons) if reasons else None

    def require_no_drift(self) -> None:
        if drift := self.drift:
            raise CannotBuild.from_finding(drift)


def locked_requests(
    options: RunOptions, reporter: Reporter, *, stock: bool = False, locked_only: bool = False
) -> list[PackageRequest]:
    """What `sync` would install, for the commands that stop short of that. The lock is only read."""
    config = find_config()
    if config is None or not config.packages:
        message = "No target was given, and no project around this folder declares a package."
        raise UsageError("bad-usage", message, "Name a target, or declare one as [tool.extinstall.packages.NAME].")
    project = LockedProject.read(stock, config)
    if locked_only:
        project.require_no_drift()
    packages, pins = project.to_install(options), project.pins
    if project.drift and (unpinned := [item.name for item in packages if item.name not in pins and not item.folder]):
        message = f"{project.drift.message} So the source of {', '.join(unpinned)} is chosen for this run only."
        fix = "Run `extinstall sync`, and commit the lock."
        reporter.finding(replace(project.drift, message=message, fix=fix, severity="warning"))
    return [item.pinned(pins[item.name]) if item.name in pins else item.request for item in packages]


def unwrapped(request: PackageRequest) -> PackageRequest:
    """If the request is for a wrapper's folder, the request for the pinned package that it stands for."""
    spec = parse_spec(request)
    folder = Path(spec.location.where) if spec.location and spec.is_folder else None
    if folder is None or folder.parent.parts[-2:] != WRAPPERS.parts:
        return request
    config = read_config(file := folder.parents[2] / "pyproject.toml")
    project = LockedProject.read(config=config) if config else None
    if project:
        project.require_no_drift()
    package = project.package(folder.name) if project else None
    if project is None or package is None:
        message = f"{folder} is a wrapper, and {file} declares no package '{folder.name}'."
        raise UsageError("bad-config", message, "Run `extinstall sync` in that project, and commit what it changes.")
    pinned = package.pinned(project.pins[package.name])
    text = re.sub(r"^[\w.-]+", lambda name: name[0] + spec.extras_suffix, pinned.spec)
    return replace(pinned, spec=text, stock=request.stock, listed_in=request.listed_in, marker=request.marker)
