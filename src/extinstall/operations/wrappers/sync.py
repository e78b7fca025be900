"""What `sync` does in a project with wrappers: build the wheels, update the wrappers, and have uv install them."""

from __future__ import annotations

import contextlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from extinstall._util.edits import Edits, TrialEdits
from extinstall.environment.installed import find_installed
from extinstall.environment.interpreter import named_interpreter
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.uv_project import UvProject, managed_uv_project
from extinstall.model.config import Config
from extinstall.model.lock import Pin
from extinstall.model.request import RunOptions
from extinstall.model.results import Installation, PackageResult, ResultRefused
from extinstall.model.wrapper import WRAPPERS, Wrapper, wrappers_in
from extinstall.operations.project import ProjectPackage
from extinstall.operations.verify import verify_packages
from extinstall.operations.wrappers.build import WrappedWheel, build_wrapped
from extinstall.operations.wrappers.describe import made_for, watched_outside
from extinstall.operations.wrappers.refusals import require_own_settings, require_wirable
from extinstall.operations.wrappers.uv import Uv
from extinstall.operations.wrappers.wiring import dependency_lines, index_pinned_for, leave_out, wire
from extinstall.pipeline.context import Context, read_environment, workspace
from extinstall.reporting import CannotBuild, Finding, Reporter, StepFailed


@dataclass(frozen=True)
class WrappedProject:
    config: Config
    #: Those of its packages that have a wrapper, or are to get one.
    packages: Sequence[ProjectPackage]
    pins: Mapping[str, Pin]

    @property
    def folder(self) -> Path:
        return self.config.file.parent

    @property
    def names(self) -> list[str]:
        return [item.name for item in self.packages]

    @property
    def distributions(self) -> list[str]:
        """The names that uv knows its packages by. Those that have no wrapper yet go by their declared names."""
        wrappers = wrappers_in(self.folder)
        return [wrappers[name].name if name in wrappers else name for name in self.names]

    @property
    def outdated(self) -> list[str]:
        """The packages whose wrapper is missing, or was made for another pin or other settings."""
        stored = {name: wrapper.made_for for name, wrapper in wrappers_in(self.folder).items()}
        pinned = (item for item in self.packages if item.name in self.pins)
        return [item.name for item in pinned if stored.get(item.name) != made_for(item, self.pins[item.name])]

    @property
    def drift(self) -> Finding | None:
        """An error that says how the wrappers, or uv's lines for them, differ from the declarations; else None."""
        wrappers, uv_project, trial = wrappers_in(self.folder), managed_uv_project(), TrialEdits(Reporter())
        if uv_project and wrappers:
            wire(uv_project, wrappers, wrappers, trial)
        reasons = (
            *(f"that of {name} is missing, or was made for another source or other settings" for name in self.outdated),
            *(f"that of {name} is no longer needed" for name in wrappers if name not in self.names),
            *(f"{file} lacks a line that has uv build one of them" for file in trial.changed),
        )
        message = f"The wrappers in {self.folder / WRAPPERS} do not match pyproject.toml."
        fix = "Run `extinstall sync` without --locked or --check, and commit what it changes."
        return Finding("lock-outdated", message, fix, reasons) if reasons else None


def create_environment(options: RunOptions, reporter: Reporter, extensions: Iterable[str], locked: bool) -> None:
    """Have uv make the project's environment without these extensions, if there is none and no other is named."""
    project = managed_uv_project()
    uv = Uv.find(project, options.offline) if project and not project.environment.exists() else None
    if uv is None or named_interpreter(options.python):
        return
    require_own_settings(uv.project)
    wrapped = {item.name for item in wrappers_in(uv.project.folder).values()}
    # To lock one that is listed and has no wrapper yet, uv would ask an index for it, or run its setup.py.
    unwrapped = [name for name in sorted({*extensions} - wrapped) if dependency_lines(uv.project, name)]
    reporter.step(f"Creating {uv.project.environment} with `uv sync`")
    edits = Edits(reporter)
    try:
        if unwrapped and not locked:
            leave_out(uv.project, unwrapped, edits)
        left_out = [f"--no-install-package={name}" for name in sorted({*wrapped, *unwrapped})]
        uv.run("sync", *left_out, *(["--locked"] if locked else []))
    finally:
        edits.undo()


@contextlib.contextmanager
def syncing_wrappers(
    project: WrappedProject, stale: Collection[str], options: RunOptions, reporter: Reporter, locked: bool, run_uv: bool
) -> Iterator[Installation | None]:
    """Update the wrappers, and have uv install them. The project's files are restored if that or the block fails.

    Yields None if the target is not uv's own environment, so that the packages are still to be installed. With
    `run_uv`, uv runs even if every package is in place.
    """
    if locked and (drift := project.drift):
        raise CannotBuild.from_finding(drift)
    uv_project = managed_uv_project()
    uv = Uv.find(uv_project, options.offline) if uv_project else None
    with Edits(reporter) as edits, workspace(reporter) as work:
        context = read_environment(options, work, reporter)
        if uv_project:
            require_wirable(uv_project, project.packages, context.target.markers)
        installer = uv if uv and context.target.home.resolve() == uv.project.environment.resolve() else None
        names = _to_build(project, stale, context, is_for_uv=installer is not None)
        names |= set() if locked else _with_unwatched_inputs(project, context)
        if names and installer:
            with contextlib.suppress(StepFailed):  # Refuse before the build, if there is a lock that can tell.
                installer.sync_options(context.target, project.distributions, frozen=True)
        built = build_wrapped(names, project.packages, project.pins, context) if names else {}
        if not locked:
            _store(project, built, uv_project, edits)
            _lock(uv, uv_project, edits, reporter)
        if uv_project:
            _warn_of_ignored_ranges(uv_project, [item.wrapper for item in built.values()], reporter)
        done = None
        if installer:
            if built or edits.changed or run_uv:
                reporter.step("Running `uv sync`")
                words = [f"--reinstall-package={item.wrapper.name}" for item in built.values()]
                words += installer.sync_options(context.target, project.distributions)
                wheels = {name: item.wheel for name, item in built.items()}
                installer.sync(wheels, *words, *(["--locked"] if locked else []))
            done = _installation(project, built, context)
        yield done
        for file in edits.changed:
            reporter.step(f"{'Wrote' if file.exists() else 'Removed'} {file}")


def _to_build(project: WrappedProject, stale: Collection[str], context: Context, is_for_uv: bool) -> set[str]:
    """The packages that need a new wheel, or whose wrapper may need the metadata of one."""
    names = {*stale, *project.outdated}
    for name, wrapper in wrappers_in(project.folder).items():
        # Plain `uv sync` may have built a folder that has had another version since its wrapper was written.
        if name in project.names and context.target.version_of(wrapper.name) != wrapper.version and is_for_uv:
            names.add(name)
    if is_for_uv:
        others = [name for name in project.names if name not in names]
        verified = () if context.options.force else zip(others, _verify(others, context))
        names |= {*others} - {name for name, result in verified if not result.rebuild_may_help}
    return names


def _with_unwatched_inputs(project: WrappedProject, context: Context) -> set[str]:
    """The packages whose installed build, made by plain `uv sync`, read files that the wrapper does not watch yet."""
    wrappers, names = wrappers_in(project.folder), set()
    for package in (item for item in project.packages if item.name in wrappers):
        installed = find_installed(package.recipe, None, context.target)
        if installed and {*watched_outside(package, installed.receipt)} - {*wrappers[package.name].watched}:
            names.add(package.name)
    return names


def _warn_of_ignored_ranges(project: UvProject, wrappers: Iterable[Wrapper], reporter: Reporter) -> None:
    """uv does not hold a package that comes from a path to the range in its dependency line."""
    for wrapper in wrappers:
        for line in dependency_lines(project, wrapper.name):
            with contextlib.suppress(InvalidRequirement):
                if not Requirement(line).specifier.contains(wrapper.version, prereleases=True):
                    message = f"The project depends on {line}, and {wrapper.name} {wrapper.version} was built."
                    fix = "Only the package's table in [tool.extinstall] chooses its version. Put the range there."
                    reporter.finding(Finding("usage", message, fix, severity="warning"))


def _verify(names: Sequence[str], context: Context) -> Sequence[PackageResult]:
    return verify_packages(names, context.options, context.reporter).packages if names else []


def _installation(project: WrappedProject, built: Mapping[str, WrappedWheel], context: Context) -> Installation:
    """Verify the packages where uv has put them."""
    results = _verify(project.names, context)
    for result in (result for result in results if not result.ok):
        raise ResultRefused(result, is_undone=False)
    return Installation(str(context.target.home), [item.plan for item in built.values()], results, list(built))


def _store(
    project: WrappedProject, built: Mapping[str, WrappedWheel], uv_project: UvProject | None, edits: Edits
) -> None:
    """Write the wrappers of the new wheels, delete those that no package has any more, and wire all into uv."""
    earlier = wrappers_in(project.folder)
    wrappers: dict[str, Wrapper] = {name: earlier[name] for name in project.names if name in earlier}
    for name, new in ((name, item.wrapper) for name, item in built.items()):
        index = index_pinned_for(uv_project, new.name) if uv_project else None
        wrappers[name] = replace(new, index=index or (earlier[name].index if name in earlier else None))
    for name in sorted({*wrappers, *earlier}):
        folder, wrapper = project.folder / WRAPPERS / name, wrappers.get(name)
        if wrapper != earlier.get(name) or not (folder / "backend.py").is_file():
            edits.write(folder / "pyproject.toml", wrapper.to_bytes() if wrapper else None)
            edits.write(folder / "backend.py", (SCRIPTS / "pep517.py").read_bytes() if wrapper else None)
        if wrapper is None:
            shutil.rmtree(folder / "__pycache__", ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
    if uv_project:
        wire(uv_project, wrappers, earlier, edits)


def _lock(uv: Uv | None, uv_project: UvProject | None, edits: Edits, reporter: Reporter) -> None:
    """Bring uv.lock up to date with the edits."""
    if uv and edits.changed:
        reporter.step("Running `uv lock`")
        with edits.changing(uv.project.lock_file):
            uv.run("lock")
    elif uv_project and edits.changed:
        message = f"uv is not on PATH, so {uv_project.lock_file} was not updated."
        reporter.finding(Finding("uv-failed", message, "Run `uv lock`, and commit the lock.", (), "warning"))
