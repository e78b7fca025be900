"""pip's constraints: those of the command, and those that pip is configured with."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

import platformdirs
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from extinstall._util.files import text_or_empty
from extinstall._util.network import Artifact
from extinstall.environment.distributions import Distribution
from extinstall.environment.index import Index
from extinstall.environment.model import Environment
from extinstall.environment.modules import direct_url
from extinstall.model.request import PackageRequest
from extinstall.model.versions import allows, holds
from extinstall.reporting import CannotBuild, UsageError, without_login

#: The variables that decide which constraints pip is configured with.
VARIABLES = ("PIP_CONSTRAINT", "PIP_CONFIG_FILE", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS")


@dataclass(frozen=True)
class Constraint:
    requirement: Requirement
    #: FILE:LINE.
    where: str
    hashes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    def is_met_by(self, installed: Distribution) -> bool:
        """Whether an installed package can stay. For NAME @ URL it must be that wheel's version, or from that URL."""
        url = self.requirement.url
        if url is None:
            return allows(self.requirement, installed.version)
        with contextlib.suppress(ValueError):
            return parse_wheel_filename(Artifact(url.partition("#")[0]).name)[1] == Version(installed.version)
        origin = direct_url(installed)
        vcs, where = origin.get("vcs_info") or {}, origin.get("url")
        refs = filter(None, (vcs.get("requested_revision"), vcs.get("commit_id")))
        return without_login(url).partition("#")[0] in (where, f"git+{where}", *(f"git+{where}@{ref}" for ref in refs))


@dataclass(frozen=True)
class Constraints:
    lines: Sequence[Constraint] = ()
    #: The paths and URLs of the configured ones, and the files that could configure more.
    places: Sequence[str] = ()

    def on(self, *names: str) -> list[Constraint]:
        wanted = set(map(canonicalize_name, names))
        return [item for item in self.lines if item.name in wanted]

    def broken_by(self, name: str, version: str | None) -> list[Constraint]:
        return [item for item in self.on(name) if version and not allows(item.requirement, version)]

    def require_allowed(self, name: str | None, version: str | None) -> None:
        """Refuse a version that a constraint rules out. One that is not known yet passes."""
        for item in self.broken_by(name or "", version):
            message = f"This is {name} {version}, and {item.where} allows only {item.requirement}."
            raise CannotBuild("dependency-conflict", message, "Name a version that it allows, or change that line.")


def read_constraints(given: Sequence[PackageRequest], index: Index) -> Constraints:
    """The `given` lines and the configured ones, as far as their markers hold in the target."""
    files = list(_pip_config_files(index.target))
    lines, places = list(given), list(map(str, files))
    # Asking pip for its settings takes longer than all the rest of a plan.
    if os.environ.get("PIP_CONSTRAINT") or any("constraint" in text_or_empty(file) for file in files):
        from extinstall.model.requirements_file import RequirementsFiles

        configured = RequirementsFiles(lambda url: index.download(Artifact(url), Artifact(url).cached))
        for url in index.settings.get("constraint", "").split():
            configured.read(url, is_constraints=True)
        lines += configured.constraints
        places += configured.places
    return Constraints([_constraint(line) for line in lines if applies(line, index.target)], places)


def applies(line: PackageRequest, target: Environment) -> bool:
    """Whether the line's marker, if it has one, holds in the target."""
    try:
        return line.marker is None or holds(Marker(line.marker), target.markers)
    except (ValueError, KeyError) as error:
        message = f"{line.listed_in}: the marker {line.marker} cannot be evaluated."
        raise UsageError("bad-requirements", message, "Correct that line.", [str(error)]) from error


def _constraint(line: PackageRequest) -> Constraint:
    try:
        requirement = Requirement(line.spec)
    except InvalidRequirement as error:
        message = f"{line.listed_in}: a constraint is a name with a range of versions, or NAME @ URL."
        raise UsageError("bad-requirements", message, "Correct that line.", [line.spec]) from error
    requirement.extras = set()  # `pip-compile` writes them, and pip takes none in a constraint.
    return Constraint(requirement, str(line.listed_in), line.hashes)


def _pip_config_files(target: Environment) -> Iterator[Path]:
    folders = [*platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep), "/etc", str(target.prefix)]
    folders += [platformdirs.user_config_dir("pip"), os.path.expanduser("~/.pip")]
    yield from (Path(folder, "pip.conf") for folder in folders)
    if os.environ.get("PIP_CONFIG_FILE", os.devnull) != os.devnull:
        yield Path(os.environ["PIP_CONFIG_FILE"])
