"""The environment to install into."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from extinstall._util import process
from extinstall.environment.distributions import Distribution, applicable, scan
from extinstall.environment.interpreter import find_interpreter
from extinstall.environment.scripts import SCRIPTS
from extinstall.reporting.errors import CannotBuild, ExtinstallError, UsageError

#: For every run of the target's Python: looking at an environment must not write to it.
READ_ONLY = {"PYTHONDONTWRITEBYTECODE": "1"}
_IMPORT_TIMEOUT = 600
_AS_GOOD_AS_FULL = 1 << 20  # bytes


def release(version: str) -> Version:
    """The numeric part of a version. A vendor's `2.4.0a0+f70bd71a48.nv24.06` counts as 2.4.0."""
    match = re.match(r"\d+(\.\d+)*", version, re.ASCII)
    return Version(match.group() if match else "0")


@dataclass(frozen=True)
class Torch:
    version: str
    cuda: str | None
    root: Path
    hip: str | None = None
    commit: str | None = None
    cxx11_abi: bool | None = None
    #: Its cpp_extension imports pkg_resources, which new setuptools lacks.
    needs_pkg_resources: bool = False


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


def allows(requirement: Requirement, version: str) -> bool:
    """Whether `version`, or the release that it is a vendor's build of, is in the requirement's range."""
    if requirement.specifier.contains(release(version), prereleases=True):
        return True
    try:
        return requirement.specifier.contains(version, prereleases=True)
    except ValueError:
        return False


def probe_environment(option: str | None, work: Path, user: bool = False, prefix: str | None = None) -> Environment:
    python, origin = find_interpreter(option)
    answer, place = work / "target.json", _place(user, prefix)
    result = process.run([python, SCRIPTS / "probe.py", answer, *place], env=READ_ONLY, cwd=work, timeout=120)
    if not result.ok or not answer.is_file():
        require_space(work)
        raise _unusable(python, origin, result)
    facts = json.loads(answer.read_text(encoding="utf-8"))
    if user and not facts["user_site"]:
        message = f"{python} does not import from the user's site-packages, so --user has no effect on it."
        fix = (
            "Leave --user out. Only a venv with --system-site-packages sees that folder, and PYTHONNOUSERSITE hides it."
        )
        raise UsageError("bad-usage", message, fix)
    path = tuple(Path(entry) for entry in facts["path"] if entry)
    torch = facts["torch"]
    return Environment(
        python=python,
        origin=origin,
        executable=Path(facts["executable"]),
        suffixes=tuple(facts["suffixes"]),
        user_site=Path(facts["user_site"]) if facts["user_site"] else None,
        prefix=Path(facts["prefix"]),
        markers=facts["markers"],
        path=path,
        scheme=facts["scheme"],
        include=Path(facts["include"]),
        compiler=facts["compiler"],
        externally_managed=facts["externally_managed"],
        copies=tuple(scan(path)),
        torch=Torch(**{**torch, "root": Path(torch["root"])}) if torch else None,
        gpus=tuple(Gpu(gpu["name"], (gpu["capability"][0], gpu["capability"][1])) for gpu in facts["gpus"]),
        driver=facts["driver"],
        driver_failed=facts["driver_failed"],
        place=place,
        added_path=tuple(map(Path, facts["added_path"])),
        site_folders=tuple(map(Path, facts["site_folders"])),
    )


def _place(user: bool, prefix: str | None) -> tuple[str, ...]:
    if prefix is None:
        return ("--user",) if user else ()
    folder = os.path.abspath(os.path.expanduser(prefix))
    if user:
        raise UsageError("bad-usage", "--user and --prefix name two places.", "Give one of the two.")
    if not prefix or (os.path.lexists(folder) and not os.path.isdir(folder)):
        raise UsageError("bad-usage", f"--prefix names '{prefix}', which is not a folder.", "Name a folder.")
    if os.pathsep in folder:
        message = f"{folder} cannot be on PYTHONPATH, since it has a '{os.pathsep}'."
        raise UsageError("bad-usage", message, "Name another folder with --prefix.")
    return "--prefix", folder


def require_space(folder: Path) -> None:
    """After a program that wrote there, and that may have had no room even to say so."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < _AS_GOOD_AS_FULL:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


@contextlib.contextmanager
def checking_torch(target: Environment, work: Path) -> Iterator[None]:
    """Refuse a torch that does not import, which some setup.py files hide. It is tried while the block runs."""
    with process.in_background([target.python, "-c", "import torch"], env=target.variables, cwd=work) as attempt:
        try:
            yield
        except ExtinstallError:  # A broken torch would be its cause.
            if attempt.wait(_IMPORT_TIMEOUT).ok:
                raise
        result = attempt.wait(_IMPORT_TIMEOUT)
    if not result.ok:
        raise _broken_torch(target.python, result)


def _broken_torch(python: Path, result: process.Result) -> CannotBuild:
    return CannotBuild(
        "torch-missing",
        f"torch is installed in {python}, but does not import.",
        "Repair or reinstall torch in that environment first.",
        result.tail(),
    )


def _unusable(python: Path, origin: str, result: process.Result) -> CannotBuild | UsageError:
    said = process.run([python, "--version"], timeout=20)
    match = re.match(r"Python (\d+\.\d+)", said.stdout + said.stderr)
    if match and Version(match.group(1)) < Version("3.8"):
        return CannotBuild(
            "unsupported-platform",
            f"{python} is Python {match.group(1)}; extinstall needs 3.8 or newer.",
            "Name a newer interpreter with --python PATH.",
        )
    if match and "import torch" in result.stderr:
        return _broken_torch(python, result)
    return UsageError(
        "bad-python",
        f"{python} (from {origin}) does not run as a Python interpreter.",
        "Name an interpreter or an environment's folder with --python PATH.",
        result.tail(),
    )
