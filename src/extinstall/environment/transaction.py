"""Check that the target can be changed, lock it, and move staged wheels into it as one transaction."""

from __future__ import annotations

import contextlib
import errno
import os
from functools import partial
from pathlib import Path
from typing import Collection, Iterable, Iterator, Sequence

from extinstall._util import process
from extinstall._util.files import nearest_existing, require_space
from extinstall._util.locking import exclusive
from extinstall._util.process import uninterrupted
from extinstall.environment import journal
from extinstall.environment.distributions import Distribution, egg_links, listed_files, record_digests, scan, tree_of
from extinstall.environment.index import Index
from extinstall.environment.machine import usable_cores
from extinstall.environment.model import Environment
from extinstall.environment.recovery import journal_lock, recover_site
from extinstall.environment.staging import StagedWheel
from extinstall.reporting import CannotBuild, Reporter, StepFailed


def require_changeable(target: Environment, index: Index, break_system_packages: bool) -> None:
    """Refuse a target that is read-only or externally managed, before anyone waits for a build."""
    require_writable(target.sites, target)
    if target.externally_managed and not (break_system_packages or index.is_on("break-system-packages")):
        raise CannotBuild(
            "externally-managed",
            f"{target.python} belongs to the system's package manager (PEP 668).",
            "Use a virtual environment or --prefix DIR, or add --break-system-packages.",
        )


def require_writable(folders: Iterable[Path], target: Environment) -> None:
    if folder := next(unwritable(folders), None):
        others = "--user or --prefix DIR" if target.user_site and not target.place else "another --prefix DIR"
        fix = f"Use {others}, or a venv of your own: --system-site-packages lets it see this Python's torch."
        raise CannotBuild("not-writable", f"{folder} is not a folder that you can write to.", fix)


def unwritable(folders: Iterable[Path]) -> Iterator[Path]:
    """The folders that cannot be written to. For one that does not exist yet, its nearest existing parent counts."""
    for folder in sorted(folders):
        existing = nearest_existing(folder)
        if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
            yield existing


@contextlib.contextmanager
def install_lock(target: Environment, reporter: Reporter) -> Iterator[bool]:
    """Lock the target against other runs of extinstall. Yields whether this run had to wait for one.

    The lock file is outside site-packages if possible, since a change there invalidates every cached result.
    """
    home, name = Path(target.scheme["data"]), f".extinstall-py{target.markers['python_version']}.lock"
    folder = home if os.access(home, os.W_OK) or not os.path.exists(home) else target.site
    waiting = partial(reporter.step, f"Waiting for another extinstall, which is installing into {target.home}")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_temporary_mkdir(folder))
        lock = stack.enter_context(exclusive(folder / name, waiting))
        try:
            yield lock.waited
        finally:
            with uninterrupted():
                stack.close()


@contextlib.contextmanager
def transaction(
    staged: Sequence[StagedWheel],
    replaces: Collection[str],
    spared: Sequence[Distribution],
    outdated: Sequence[Path],
    target: Environment,
    work: Path,
    reporter: Reporter,
) -> Iterator[None]:
    """Install the staged wheels, run the block in the new state, and restore the old state if the block raises.

    The distributions named in `replaces` and the `outdated` files are removed. The files of `spared` stay.
    """
    _compile_bytecode([site for item in staged for site in item.sites], target, work)
    files = {home: path for item in staged for home, path in item.files().items()}
    names = {*replaces, *(item.distribution.name for item in staged)}
    try:
        with _temporary_mkdir(target.site), journal_lock(target.site, reporter):
            target.site.mkdir(parents=True, exist_ok=True)  # This time, with the reason if it cannot be made.
            recover_site(target.site, reporter)
            old, edits = _old_files(names, spared, target, work)
            _require_inside([*old, *files], target)
            packages = {name: _journal_entry(name, staged, old, target) for name in names}
            keep = map(Path, target.scheme.values())
            with journal.transaction(target.site, [*old, *outdated], {**files, **edits}, keep, packages):
                yield
    except OSError as error:
        raise StepFailed(
            "disk-full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "install-failed",
            f"{'Installing into' if staged else 'Removing from'} {target.site} failed: {error}.",
            "Check the folder's permissions and free space, and run this again.",
        ) from error


@contextlib.contextmanager
def _temporary_mkdir(folder: Path) -> Iterator[None]:
    """Create `folder` and its parents if possible, and afterwards remove those created that are still empty."""
    missing = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        journal.prune(missing)


def _compile_bytecode(sites: Sequence[Path], target: Environment, work: Path) -> None:
    """Write .pyc files as pip does, since an image's site-packages is often read-only later. Failure costs speed."""
    command: process.Command = [target.python, "-B", "-m", "compileall", "-qq", f"-j{min(8, usable_cores())}", *sites]
    if sites:  # Given none, it would compile all of sys.path.
        process.run(command, env={"PYTHONPYCACHEPREFIX": None, "PYTHONOPTIMIZE": None}, cwd=work)
        require_space(work)  # On a full disk, Python may leave half a .pyc without a word.
    for site in sites:
        journal.delete(list(site.rglob("__pycache__/*.pyc.*")))  # Left by a killed compileall.


def _old_files(
    names: Collection[str], spared: Collection[Distribution], target: Environment, work: Path
) -> tuple[set[Path], dict[Path, Path]]:
    """Return the files to remove, and an edited copy of each easy-install.pth that mentions them.

    Only the target's own folders count: a copy that it inherits from a system Python is not ours to remove.
    """
    sites, installed = target.sites, scan(target.sites)
    roots = [*sites, Path(target.scheme["data"]), Path(target.scheme["scripts"])]
    files: set[Path] = set()
    entries: set[Path] = set()  # What easy-install.pth may put on sys.path for them.
    for distribution in (item for item in installed if item.name in names):
        if distribution.info.name == "EGG-INFO":
            entries.add(distribution.root)
            files.update(tree_of(distribution.root))
        else:
            files.update(path for path in listed_files(distribution) if any(root in path.parents for root in roots))
    if any(item.name in names and not item.lists_files for item in installed):
        # Its files were guessed from its top-level names, which it may share with others.
        files -= {
            path for item in installed if item.name not in names and item.lists_files for path in listed_files(item)
        }
    for link, checkout in egg_links(sites, names).items():  # The checkout stays as it is.
        entries.add(checkout)
        files.add(link)

    edits = {}
    gone = {os.path.realpath(entry) for entry in entries}
    for index, pth in enumerate(site / "easy-install.pth" for site in sites):
        lines = pth.read_bytes().splitlines(keepends=True) if gone and pth.is_file() else []
        kept = [line for line in lines if os.path.realpath(pth.parent / os.fsdecode(line.strip())) not in gone]
        if kept != lines:
            edits[pth] = work / f"easy-install-{index}.pth"
            edits[pth].write_bytes(b"".join(kept))
    return files - {path for item in spared for path in listed_files(item)}, edits


def _require_inside(paths: Sequence[Path], target: Environment) -> None:
    """Refuse paths that a link leads out of site-packages: people link a package's folder to their own checkout."""
    sites = [site.resolve() for site in target.sites]
    for folder in sorted({path.parent for path in paths if any(site in path.parents for site in target.sites)}):
        real = folder.resolve()
        if not any(site in (real, *real.parents) for site in sites):
            message = f"{folder} leads out of the environment, to {real}, whose files would be replaced."
            raise StepFailed("install-failed", message, "Remove that link, and run this again.")


def _journal_entry(
    name: str, staged: Sequence[StagedWheel], old: Collection[Path], target: Environment
) -> journal.Package:
    before = [item for item in scan(target.sites) if item.name == name]
    after = [item for item in staged if item.distribution.name == name]
    files = {path for item in before for path in listed_files(item) if path in old and not path.is_dir()}
    files.update(path for item in after for path in item.files())
    return journal.Package(record_digests([*before, *(item.distribution for item in after)]), sorted(files))
