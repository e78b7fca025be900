"""The probed target environment: its Python, folders, distributions, torch and GPUs."""

from __future__ import annotations

import contextlib
import os
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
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
    #: Where the choice of interpreter came from, such as `--python` or `VIRTUAL_ENV`.
    origin: str
    #: sys.executable, which differs from `python` if that is a wrapper.
    executable: Path
    #: The file suffixes of extension modules, in Python's order of preference.
    suffixes: tuple[str, ...]
    #: The user's site-packages; None if that is disabled, as in most venvs.
    user_site: Path | None
    prefix: Path
    markers: Mapping[str, str]
    path: tuple[Path, ...]
    scheme: Mapping[str, str]
    include: Path
    #: The C compiler that this Python was built with, which setuptools uses by default.
    compiler: str | None
    externally_managed: bool
    #: Every distribution on `path`, shadowed copies included, in import order.
    copies: tuple[Distribution, ...]
    torch: Torch | None
    gpus: tuple[Gpu, ...]
    #: The newest CUDA that the driver supports.
    driver: str | None
    #: The driver is installed but failed to initialise, so `gpus` may be incomplete.
    driver_failed: bool
    #: The options that chose `scheme`: none, `--user`, or `--prefix` and its folder.
    place: tuple[str, ...] = ()
    #: The entries of `path` that Python sees only through the PYTHONPATH in `variables`.
    added_path: tuple[Path, ...] = ()
    #: The folders whose .pth files Python reads, in the order that it reads them.
    site_folders: tuple[Path, ...] = ()

    def __str__(self) -> str:
        torch = self.torch
        has = f"torch {torch.version} ({f'CUDA {torch.cuda}' if torch.cuda else 'no CUDA'})" if torch else "no torch"
        into = f", packages in {self.site}" if self.place else ""
        return f"{self.python} (from {self.origin}): Python {self.python_version}, {has}{into}"

    @property
    def python_version(self) -> str:
        return self.markers["python_full_version"]

    @property
    def torch_cuda(self) -> str | None:
        """The CUDA version that torch was built with; None without torch, or for a torch without CUDA."""
        return self.torch.cuda if self.torch else None

    @property
    def site(self) -> Path:
        return Path(self.scheme["platlib"])

    @property
    def sites(self) -> list[Path]:
        """The site-packages folders that an install writes to: platlib and purelib."""
        return list(dict.fromkeys(Path(self.scheme[key]) for key in ("platlib", "purelib")))

    @property
    def home(self) -> Path:
        """The top folder of an install: the environment's prefix, or the folder that --user or --prefix chose."""
        return Path(self.scheme["data"]) if self.place else self.prefix

    @property
    def variables(self) -> dict[str, str]:
        """Environment variables that make the target's Python import from all of `path`, and write no bytecode."""
        if not self.added_path:
            return dict(READ_ONLY)
        entries = [*map(str, self.added_path), os.environ.get("PYTHONPATH")]
        return {**READ_ONLY, "PYTHONPATH": os.pathsep.join(filter(None, entries))}

    @cached_property
    def distributions(self) -> Mapping[str, Distribution]:
        """The distributions by name. Of several copies, the one that Python finds first."""
        return {found.name: found for found in reversed(self.copies)}

    @cached_property
    def own_copies(self) -> list[Distribution]:
        """The distributions in `sites`, whether or not those folders are on `path`."""
        return scan(self.sites)

    @property
    def is_watchable(self) -> bool:
        """Whether `consulted` shows every change. It does not for a pyenv shim, or a driver that may recover."""
        return self.python.resolve() == self.executable.resolve() and not self.driver_failed

    @property
    def consulted(self) -> set[Path]:
        """The files and folders that decide sys.path and what is installed. Cached results depend on them."""
        folders = {*self.path, *self.sites, *filter(None, [self.user_site])}
        hooks = (file for folder in folders for file in folder.glob("*.pth"))
        torch = [self.torch.root / "version.py", self.torch.root / "lib"] if self.torch else []
        return {*folders, *hooks, *torch, *(item.info for item in self.copies), self.prefix / "pyvenv.cfg"}

    def command(self, *words: str, of: Distribution | None = None, program: Sequence[str] = ("extinstall",)) -> str:
        """A command line for this environment, to show in a fix. It has --user if `of` is in the user site."""
        place = ("--user",) if of and of.root == self.user_site and not self.place else self.place
        return shlex.join([*program, *words, *place, "--python", str(self.python)])

    def require_torch(self, needed_by: str) -> Torch:
        if self.torch is None:
            raise CannotBuild(
                "torch-missing",
                f"{needed_by} is built against torch, and {self.python} has none.",
                "Install the torch that you will run with, or name another environment with --python PATH.",
            )
        return self.torch

    def require_cuda(self, needed_by: str, even_for_cpp: bool = False) -> str:
        """Return torch's CUDA version, or refuse a torch without CUDA. Some setup.py files need nvcc `even_for_cpp`."""
        torch = self.require_torch(needed_by)
        fix = "Install a CUDA build of torch, or ask only for features that need no CUDA (with --exact)."
        if even_for_cpp:
            fix = "Install a CUDA build of torch: this setup.py runs nvcc even for its C++ modules."
        if torch.hip:
            message = f"torch {torch.version} is a ROCm build, and {needed_by} needs CUDA."
            raise CannotBuild("unsupported-platform", message, fix)
        if torch.cuda is None:
            message = f"torch {torch.version} was built without CUDA, and {needed_by} needs it."
            raise CannotBuild("torch-cpu-only", message, fix)
        return torch.cuda

    def meets(self, conditions: Conditions) -> bool:
        """Whether the torch, CUDA and Python versions are in the ranges of `conditions`. An absent one always is."""
        have = (self.torch.version if self.torch else None, self.torch_cuda, self.python_version)
        ranges = zip((conditions.torch, conditions.cuda, conditions.python), have)
        return all(version is None or release(version) in SpecifierSet(allowed) for allowed, version in ranges)

    def runs(self, requires_python: str | None) -> bool:
        """Whether the target's Python satisfies a Requires-Python. As in pip, an invalid one is ignored."""
        with contextlib.suppress(InvalidSpecifier):
            return release(self.python_version) in SpecifierSet(requires_python or "")
        return True

    def version_of(self, name: str) -> str | None:
        found = self.distributions.get(canonicalize_name(name))
        return found.version if found else None

    def versions(self, *names: str) -> str:
        return ", ".join(f"{name} {self.version_of(name) or 'absent'}" for name in names)

    def has(self, requirement: Requirement) -> bool:
        """Whether an installed distribution has this name and a version in range."""
        version = self.version_of(requirement.name)
        return version is not None and not requirement.url and allows(requirement, version)

    def closure(self, requirements: Iterable[Requirement], without: str = "") -> list[Requirement]:
        """The requirements, and transitively those of the installed ones. The project named `without` is skipped."""
        seen: dict[str, Requirement] = {}
        waiting = list(requirements)
        while waiting:
            requirement = waiting.pop(0)
            name = canonicalize_name(requirement.name)
            if name == without or str(requirement) in seen:
                continue
            seen[str(requirement)] = requirement
            if self.has(requirement):
                waiting += applicable(self.distributions[name].requires, self.markers, requirement.extras)
        return list(seen.values())
