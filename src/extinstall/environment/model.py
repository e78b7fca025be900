"""What is known of the target environment once it has been probed."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterable, Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from extinstall.environment.distributions import Distribution, scan
from extinstall.model.recipe import Conditions
from extinstall.model.torch import Torch
from extinstall.model.versions import allows, applicable, release
from extinstall.reporting import CannotBuild

#: For every run of the target's Python: looking at an environment must not write to it.
READ_ONLY = {"PYTHONDONTWRITEBYTECODE": "1"}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]


@dataclass(frozen=True)
class Environment:
    python: Path
    #: What named this interpreter.
    origin: str
    #: What `python` starts, if that is a wrapper.
    executable: Path
    #: Of the extension modules that it imports, the preferred first.
    suffixes: tuple[str, ...]
    #: None where it is turned off, as in most venvs.
    user_site: Path | None
    prefix: Path
    markers: Mapping[str, str]
    path: tuple[Path, ...]
    scheme: Mapping[str, str]
    include: Path
    #: The C compiler that this Python was built with, which setuptools uses by default.
    compiler: str | None
    externally_managed: bool
    #: Every distribution on its path, in import order.
    copies: tuple[Distribution, ...]
    torch: Torch | None
    gpus: tuple[Gpu, ...]
    #: The newest CUDA that the driver supports.
    driver: str | None
    #: It is there and did not start, so there may be GPUs that are not listed.
    driver_failed: bool
    #: The options that chose `scheme`: none, `--user`, or `--prefix` and its folder.
    place: tuple[str, ...] = ()
    #: The part of `path` that Python has only through `variables`.
    added_path: tuple[Path, ...] = ()
    #: The folders whose .pth files Python reads, in its order.
    site_folders: tuple[Path, ...] = ()

    def __str__(self) -> str:
        torch = self.torch
        has = f"torch {torch.version} ({f'CUDA {torch.cuda}' if torch.cuda else 'no CUDA'})" if torch else "no torch"
        into = f", packages in {self.site}" if self.place else ""
        return f"{self.python} (from {self.origin}): Python {self.python_version}, {has}{into}"

    @property
    def variables(self) -> dict[str, str]:
        """For running its Python so that it sees what is on `path`, and writes nothing."""
        entries = [*map(str, self.added_path), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {**READ_ONLY, **({"PYTHONPATH": os.pathsep.join(entries)} if self.added_path else {})}

    @property
    def home(self) -> Path:
        """The folder that an install goes under."""
        return Path(self.scheme["data"]) if self.place else self.prefix

    def options_for(self, distribution: Distribution | None = None) -> list[str]:
        """The options that lead a command to it, or to where it has `distribution`."""
        is_users = distribution is not None and distribution.root == self.user_site
        return [*(self.place or ["--user"] * is_users), "--python", str(self.python)]

    @cached_property
    def distributions(self) -> Mapping[str, Distribution]:
        """The copy of each that Python finds first."""
        return {found.name: found for found in reversed(self.copies)}

    @cached_property
    def own_copies(self) -> list[Distribution]:
        """Those in the folders that it installs into, whether or not they are on its path."""
        return scan(self.sites)

    @property
    def is_watchable(self) -> bool:
        """No file tells which Python a wrapper, such as pyenv's, will start next time, or when a driver recovers."""
        return self.python.resolve() == self.executable.resolve() and not self.driver_failed

    @property
    def consulted(self) -> set[Path]:
        """The files and folders that decide its path and its distributions."""
        folders = {*self.path, *self.sites, *filter(None, [self.user_site])}
        hooks = (file for folder in folders for file in folder.glob("*.pth"))
        torch = [self.torch.root / "version.py", self.torch.root / "lib"] if self.torch else []
        return {*folders, *hooks, *torch, *(item.info for item in self.copies), self.prefix / "pyvenv.cfg"}

    @property
    def sites(self) -> list[Path]:
        """The folders that it installs into."""
        return list(dict.fromkeys(Path(self.scheme[key]) for key in ("platlib", "purelib")))

    @property
    def python_version(self) -> str:
        return self.markers["python_full_version"]

    @property
    def site(self) -> Path:
        return Path(self.scheme["platlib"])

    @property
    def torch_cuda(self) -> str | None:
        """The version of CUDA that its torch was built with; None if it has no torch, or one without CUDA."""
        return self.torch.cuda if self.torch else None

    def require_torch(self, needed_by: str) -> Torch:
        if self.torch is None:
            raise CannotBuild(
                "torch-missing",
                f"{needed_by} is built against torch, and {self.python} has none.",
                "Install the torch that you will run with, or name another environment with --python PATH.",
            )
        return self.torch

    def meets(self, conditions: Conditions) -> bool:
        """Whether its torch, CUDA and Python are in the ranges of a recipe's entry. What it lacks is in any range."""
        have = (self.torch.version if self.torch else None, self.torch_cuda, self.python_version)
        ranges = zip((conditions.torch, conditions.cuda, conditions.python), have)
        return all(version is None or release(version) in SpecifierSet(allowed) for allowed, version in ranges)

    def version_of(self, name: str) -> str | None:
        found = self.distributions.get(canonicalize_name(name))
        return found.version if found else None

    def versions(self, *names: str) -> str:
        return ", ".join(f"{name} {self.version_of(name) or 'absent'}" for name in names)

    def has(self, requirement: Requirement) -> bool:
        """Whether an installed distribution has this name and a version in range."""
        version = self.version_of(requirement.name)
        if version is None or requirement.url:
            return False
        return allows(requirement, version)

    def closure(self, requirements: Iterable[Requirement], without: str = "") -> list[Requirement]:
        """These requirements and, for those installed, all that they require in turn, bar `without`."""
        seen: dict[str, Requirement] = {}
        waiting = list(requirements)
        while waiting:
            requirement = waiting.pop(0)
            if canonicalize_name(requirement.name) == without:
                continue
            if seen.setdefault(str(requirement), requirement) is requirement and self.has(requirement):
                installed = self.distributions[canonicalize_name(requirement.name)]
                waiting += applicable(installed.requires, self.markers, requirement.extras)
        return list(seen.values())
