"""Resolve and download, with pip, the requirements that the target lacks. torch is never changed."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Collection, Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from extinstall.__about__ import __version__
from extinstall._util import process
from extinstall._util.archive import unpack
from extinstall._util.files import copy_atomically
from extinstall._util.storage import cache_dir
from extinstall.environment.constraints import Constraints
from extinstall.environment.distributions import project_of
from extinstall.environment.index import Index
from extinstall.environment.model import READ_ONLY, Environment
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild, ExtinstallError, Finding, StepFailed

#: The first pip whose `install --dry-run --report` is stable, and works in a Linux distribution's Python.
_OLDEST_PIP = "23.1"
_MOST_LISTED = 10
#: Nothing is installed by these pip runs, so the user's settings for where and how to install must not stop them.
_PIP_ENV = {
    **READ_ONLY,
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_FORCE_REINSTALL": "0",
    "PIP_IGNORE_INSTALLED": "0",
    "PIP_NO_DEPS": "0",
    "PIP_NO_INPUT": "1",
    "PIP_PREFIX": None,
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_TARGET": None,
    "PIP_UPGRADE": "0",
    "PIP_USER": "0",
}


class NeedsOtherTorch(CannotBuild):
    def __init__(self, wanted: Sequence[str], evidence: Sequence[str]) -> None:
        super().__init__(
            "source-version-mismatch",
            f"Installing {_listed(wanted)} would change torch, which extinstall never does.",
            "Install versions of those that suit this torch, or skip dependencies with --no-deps.",
            evidence,
        )


@dataclass(frozen=True)
class Terms:
    """The command's options and other packages, as they bear on resolving run-time dependencies."""

    #: The version of each package that the command gets by other means, and that no index may be asked for.
    provided: Mapping[str, str] = field(default_factory=dict)
    #: The names that are to get their newest version, and those that are installed anew even if they are in place.
    upgrade: Collection[str] = ()
    reinstall: Collection[str] = ()
    #: Hashes are required, so all that is not `provided` must be installed already.
    is_closed: bool = False
    no_deps: bool = False


class DependencyResolver:
    def __init__(self, index: Index, work: Path, constraints: Constraints) -> None:
        self.index = index
        self.target = index.target
        self.work = work
        self.constraints = constraints

    def for_running(self, requirements: Sequence[Requirement], package: str | None, terms: Terms) -> list[Path]:
        """Wheels for the missing run-time requirements; never one of `package`, even if a dependency requires it."""
        needed = requirements if terms.no_deps else self.target.closure(requirements, without="torch")
        missing = [str(item) for item in needed if _name(item) not in terms.provided and not self.is_met(item)]
        if not (missing or terms.upgrade or terms.reinstall):
            return []
        if terms.is_closed:
            message = f"Hashes are required, and no line pins {_listed(missing)} with one."
            raise CannotBuild("dependency-conflict", message, "List every dependency with its version and --hash.")
        wheels = self._resolve(requirements, self.index.offline, terms)
        return [wheel for wheel in wheels if project_of(wheel.name) != package]

    def by_hash(self, lines: Mapping[str, Sequence[str]]) -> list[Path]:
        """A wheel of each requirement, from a file that has one of its hashes. pip checks before it runs any of it."""
        folder = self._folder()
        text = "\n".join(" --hash=".join([line, *hashes]) for line, hashes in lines.items())
        (folder / "hashed.txt").write_text(text, encoding="utf-8")
        self.pip(["wheel", "--no-deps", "--require-hashes", "-w", folder, "-r", folder / "hashed.txt"], list(lines))
        wheels = sorted(folder.glob("*.whl"))
        for wheel in wheels:
            copy_atomically(wheel, cache_dir("downloads") / wheel.name)
        return wheels

    def for_building(self, requirements: Sequence[Requirement]) -> list[Path]:
        """Wheels for the missing build requirements. Any version in range will do, so cached downloads come first."""
        if not requirements:
            return []
        held = {project_of(path.name) for path in cache_dir("downloads").glob("*.whl")}
        if self.index.may_prefer_cache and held.issuperset(canonicalize_name(item.name) for item in requirements):
            with contextlib.suppress(ExtinstallError):
                return self._resolve(requirements, offline=True)
        try:
            return self._resolve(requirements, self.index.offline)
        except CannotBuild as refusal:
            if refusal.finding.code != "dependency-conflict" or not self.index.settings.get("constraint"):
                raise
            conflict = refusal.finding.evidence
        # Constraints describe the environment, as those of vendors' images do, and these wheels never enter it.
        wheels = self._resolve(requirements, self.index.offline, constrained=False)
        message = "pip's constraints rule out what the build requires, so that is fetched without them."
        fix = "It serves the build alone. The constraints still hold for all that is installed."
        self.index.reporter.finding(Finding("dependency-conflict", message, fix, conflict, "warning"))
        return wheels

    def is_met(self, requirement: Requirement) -> bool:
        """Whether the target has a version in range that can stay: the constraints allow it, or torch holds it."""
        name = _name(requirement)
        return self.target.has(requirement) and (
            all(item.is_met_by(self.target.distributions[name]) for item in self.constraints.on(name))
            or name in held_by_torch(self.target)
        )

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="wheels-", dir=self.work))

    def _cached_downloads(self) -> str:
        """The URL of a folder for --find-links, with the cached downloads that may be used."""
        folder = self._folder()
        for file in cache_dir("downloads").iterdir():
            if self.index.may_use_cached(project_of(file.name)):
                (folder / file.name).symlink_to(file)
        return folder.as_uri()

    def _resolve(
        self, requirements: Sequence[Requirement], offline: bool, terms: Terms | None = None, constrained: bool = True
    ) -> list[Path]:
        """Resolve with a dry run of pip, get a wheel of each choice, and cache those that came from an index.

        Without `terms` they are for a build, so torch's own ranges and the command's constraints need not hold.
        """
        # With terms, the configured constraints are among the pins. An empty value would leave pip.conf's in force.
        variables = {"PIP_CONSTRAINT": os.devnull} if terms or not constrained else {}
        pins, terms = list(self._pins(terms)), terms or Terms()
        staying = self._not_upgraded(requirements, terms)
        wanted = [str(item) for item in requirements if item not in staying]
        # pip must never look this name up, however it comes to be required: on an index it may be a stranger's.
        withheld = {"extinstall"} - {*(_name(item) for item in requirements if item.url), *terms.provided}
        pins += map(str, staying)
        pins += (f"{name} @ {_stand_in(name, __version__, self._folder()).as_uri()}" for name in withheld)
        options = [str(_stand_in(name, version, self._folder())) for name, version in terms.provided.items()]
        options += ["--no-deps"] if terms.no_deps else []
        options += ["--upgrade"] if terms.upgrade else []

        folder = self._folder()
        (folder / "pins.txt").write_text("\n".join(pins), encoding="utf-8")
        dry_run: process.Command = ["install", "--dry-run", "--report", folder / "report", "-c", folder / "pins.txt"]
        self.pip([*dry_run, *options, *wanted], wanted, offline, variables)
        report = json.loads((folder / "report").read_bytes())
        chosen = {str(canonicalize_name(item["metadata"]["name"])): item for item in report["install"]}
        if "torch" in chosen:
            raise NeedsOtherTorch(wanted, [f"pip chose torch {chosen['torch']['metadata']['version']}"])

        exact = [_pinned_requirement(item) for name, item in chosen.items() if name not in {*withheld, *terms.provided}]
        exact += (f"{name}=={self.target.version_of(name)}" for name in terms.reinstall if name not in chosen)
        if exact:
            self.pip(["wheel", "--no-deps", "-w", folder, *exact], wanted, offline, variables)
        wheels = sorted(folder.glob("*.whl"))
        from_index = {name for name, item in chosen.items() if not item["is_direct"]}
        for wheel in wheels:
            if project_of(wheel.name) in from_index:
                copy_atomically(wheel, cache_dir("downloads") / wheel.name)
        return wheels

    def _pins(self, terms: Terms | None) -> Iterator[str]:
        """Constraints that pin torch and its libraries. With `terms`, also torch's other ranges and the user's."""
        held = held_by_torch(self.target)
        for requirement in filter(self.target.has, self.target.closure([Requirement("torch")])):
            name = _name(requirement)
            if name in held:
                yield f"{name}=={held[name]}"
            elif terms and requirement.specifier:
                yield f"{name}{requirement.specifier}"
        if terms:
            settled = {*held, *terms.provided}
            yield from (str(item.requirement) for item in self.constraints.lines if item.name not in settled)

    def _not_upgraded(self, requirements: Sequence[Requirement], terms: Terms) -> list[Requirement]:
        """The met requirements that an upgrade leaves alone. They become pins: pip upgrades all that it is given."""
        others = (item for item in requirements if terms.upgrade and _name(item) not in terms.upgrade)
        return [item for item in others if not item.extras and all(map(self.is_met, self.target.closure([item])))]

    def pip(
        self,
        arguments: process.Command,
        wanted: Sequence[str],
        offline: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Run the target's pip with the index's settings, and turn a failure to get `wanted` into a finding."""
        offline = offline or self.index.offline
        env = {**self.index.pip_variables, **_PIP_ENV, **self.target.variables}
        if configured := self.index.settings.get("constraint"):  # By absolute URLs, as pip runs in another folder.
            env["PIP_CONSTRAINT"] = configured
        if self.index.is_on("no-build-isolation"):
            arguments = [*arguments, "--no-build-isolation"]
        env.update(variables or {})
        if release(self.target.version_of("pip") or "0") < release(_OLDEST_PIP):
            inherited = env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(private_pip(self.index, self.work)), inherited]))
        if offline:
            env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=" ".join([self._cached_downloads(), *self.index.own_links]))
        with self.index.for_pip(env, offline) as routed:
            result = process.run([self.target.python, "-m", "pip", *arguments], env=routed, cwd=self.work)
        if result.ok:
            return
        said = [line.strip() for line in (result.stdout + result.stderr).splitlines()]
        conflict = [line for line in said if " depends on " in line or line.startswith("The user requested")]
        if any(re.search(r"\(constraint\) (torch|triton|nvidia-[\w-]+)[<>=!~]", line) for line in conflict):
            raise NeedsOtherTorch(wanted, conflict[-8:])
        if conflict:
            raise CannotBuild(
                "dependency-conflict",
                f"{_listed(wanted)} cannot be had together, with torch held as it is.",
                "Install versions that fit with pip. If the package needs them only to run, --no-deps skips them.",
                conflict[-8:],
            )
        raise StepFailed(
            "fetch-failed",
            f"pip could not get {_listed(wanted)}.",
            "Run once without --offline." if offline else "Check the network and pip's index settings.",
            [line for line in result.tail(40) if line.startswith("ERROR")][-4:] or result.tail(),
        )


def private_pip(index: Index, work: Path) -> Path:
    """A folder for PYTHONPATH with a pip that the target's Python can run: extinstall's own, or else a download."""
    folder = work / "pip"
    if not folder.is_dir():
        if ours := _our_pip(index.target):
            folder.mkdir()
            (folder / "pip").symlink_to(ours)
        else:
            unpack(index.fetch(Requirement(f"pip>={_OLDEST_PIP}"), sdist=False), folder)
    return folder


def _our_pip(target: Environment) -> Path | None:
    """The folder of the pip beside extinstall, if it is new enough and supports the target's Python."""
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        return None
    metadata = importlib.metadata.metadata("pip")
    # An old pip does not know which later Pythons break it; 3.12 broke those before 23.2.
    oldest = _OLDEST_PIP if release(target.python_version) < release("3.12") else "24.2"
    fits = target.runs(metadata["Requires-Python"]) and release(metadata["Version"]) >= release(oldest)
    return Path(spec.origin).parent if fits else None


def held_by_torch(target: Environment) -> dict[str, str | None]:
    """The version of torch and of each library that came with it. No command changes them."""
    names = map(_name, filter(target.has, target.closure([Requirement("torch")])))
    held = (name for name in names if "triton" in name.split("-") or name.startswith("nvidia-"))
    return {name: target.version_of(name) for name in ("torch", *held)}


def _stand_in(name: str, version: str, folder: Path) -> Path:
    """Write an empty wheel of this name and version, which satisfies any dependency on that package."""
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return Path(str(wheel.filename))


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _listed(wanted: Sequence[str]) -> str:
    return ", ".join(wanted) if len(wanted) <= _MOST_LISTED else f"the {len(wanted)} packages that are asked for"


def _pinned_requirement(item: dict[str, Any]) -> str:
    name, download = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    url = download["url"]
    if "vcs_info" in download:
        url = f"{download['vcs_info']['vcs']}+{url}@{download['vcs_info']['commit_id']}"
    return f"{name} @ {url}" + (f"#subdirectory={download['subdirectory']}" if "subdirectory" in download else "")
