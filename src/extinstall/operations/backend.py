"""`backend`: build the wheel of a declared package, when uv or pip asks its wrapper for one."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.files import copy_atomically
from extinstall.environment.model import Environment
from extinstall.model.request import RunOptions
from extinstall.model.results import PackageResult
from extinstall.model.versions import applicable
from extinstall.model.wrapper import Wrapper, wrappers_in
from extinstall.operations.locked import LockedProject
from extinstall.operations.wrappers.build import build_wrapped
from extinstall.operations.wrappers.uv import ready_wheel
from extinstall.pipeline.context import read_environment, workspace
from extinstall.reporting import CannotBuild, Reporter, UsageError

_SYNC_FIX = "Run `extinstall sync`, and commit what it changes."


def build_for_wrapper(
    name: str, output: Path, options: RunOptions, reporter: Reporter
) -> tuple[Path, PackageResult | None]:
    """Put a verified wheel of the package into `output`. There is no result if `sync` has just built that wheel."""
    if wheel := ready_wheel(name):
        return _save(wheel, output), None
    project = LockedProject.read()
    project.require_no_drift()
    wrappers = wrappers_in(project.config.file.parent)
    if name not in wrappers or project.package(name) not in project.wrapped:
        raise UsageError("bad-config", f"The project declares no package named {name} that has a wrapper.", _SYNC_FIX)
    with workspace(reporter) as work:
        context = read_environment(options, work, reporter)
        _require_torch(wrappers[name], context.target)
        built = build_wrapped(_with_needs(name, wrappers), project.packages, project.pins, context)[name]
        _require_dependencies(wrappers[name], built.wrapper, context.target)
        return _save(built.wheel, output), built.result


def _save(wheel: Path, output: Path) -> Path:
    output.mkdir(parents=True, exist_ok=True)
    copy_atomically(wheel, output / wheel.name)
    return output / wheel.name


def _with_needs(name: str, wrappers: Mapping[str, Wrapper]) -> list[str]:
    """The package and the project's others that it needs. uv and pip install none of them until all are built."""
    names = [name]
    for wrapper in (wrappers[item] for item in names):  # The list grows meanwhile.
        needs = {*wrapper.matched, *(canonicalize_name(Requirement(line).name) for line in wrapper.dependencies)}
        names += [folder for folder, other in wrappers.items() if other.name in needs and folder not in names]
    return names


def _require_torch(wrapper: Wrapper, target: Environment) -> None:
    if "torch" in wrapper.matched and target.torch is None:
        fix = (
            "With uv, use 0.9.8 or newer, and run `extinstall sync` to restore the package's lines in [tool.uv]. "
            "With pip, install torch first, and then give --no-build-isolation."
        )
        raise CannotBuild("torch-missing", f"The environment in which {wrapper.name} is built has no torch.", fix)


def _require_dependencies(stored: Wrapper, actual: Wrapper, target: Environment) -> None:
    """Refuse a wheel that needs what uv would not install, since uv reads only the wrapper's dependencies."""
    needs = applicable(actual.dependencies, target.markers)
    if unmet := [str(item) for item in needs if not (stored.lists(item) or target.has(item))]:
        raise CannotBuild("lock-outdated", f"{stored.name} has dependencies that its wrapper lacks.", _SYNC_FIX, unmet)
