"""Change files so that every state on the way can be undone, by this process or by the next.

The journal is a folder in the environment. The new files are written there first, so a full disk shows before anything
has changed. `plan.json` then lists the change, which is made and undone by renaming alone: a process that has an old
module loaded keeps it, and none ever opens half a file. Removing `plan.json` is the commit.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from extinstall._util.process import uninterrupted
from extinstall.environment.distributions import bytecode_of
from extinstall.reporting import StepFailed

FORMAT = 1
FOLDER = ".extinstall-journal"
_PLAN = "plan.json"
#: A marker file. It exists from when all old files are moved away until an undo has deleted all new ones.
_ADDING = "adding"
#: The marker's name until then. It is created early and renamed, so that a full disk cannot prevent it.
_REMOVING = "removing"


@dataclass(frozen=True)
class Package:
    """One distribution's share of a change."""

    #: The sha256 of its RECORD, before and after. Any other digest means that another installer has been there.
    records: Sequence[str]
    files: Sequence[Path]


@dataclass(frozen=True)
class Change:
    old: Sequence[Path]
    new: Sequence[Path]
    #: The folders to create for the new files.
    folders: Sequence[Path]
    #: The folders to remove if the old files leave them empty, parents first, with their modes.
    emptied: Sequence[tuple[Path, int]]
    packages: Mapping[str, Package]


def is_unfinished(site: Path) -> bool:
    return os.path.exists(site / FOLDER / _PLAN)


@contextlib.contextmanager
def transaction(
    site: Path,
    remove: Iterable[Path],
    add: Mapping[Path, Path],
    keep: Iterable[Path],
    packages: Mapping[str, Package] | None = None,
) -> Iterator[None]:
    """Apply the change, and undo it if the body raises. The caller holds the site's lock, and has recovered it.

    `add` maps each destination to its content. Folders that the removal empties go too, except those in `keep`.
    """
    journal, keep = site / FOLDER, list(keep)
    plan = _make_plan(set(remove), add, keep, packages or {})
    try:
        journal.mkdir(exist_ok=True)
        if any(not name.startswith(".nfs") for name in os.listdir(journal)):  # NFS keeps a file that is still open.
            raise OSError(errno.ENOTEMPTY, "An earlier journal cannot be deleted", str(journal))
        for index, content in enumerate(add.values()):
            # This keeps the mtime, which bytecode is checked against.
            shutil.copy2(content, journal / f"new-{index}", follow_symlinks=False)
        (journal / _REMOVING).touch()
        _write_plan(plan, site, keep)
        for index, path in enumerate(plan.old):
            _move(path, journal / str(index))
        for index, (folder, _) in reversed(list(enumerate(plan.emptied))):
            _set_aside(folder, journal / f"folder-{index}")
        (journal / _REMOVING).rename(journal / _ADDING)
        for folder in plan.folders:
            folder.mkdir(exist_ok=True)
        for index, path in enumerate(plan.new):
            _move(journal / f"new-{index}", path)
        yield
        (journal / _PLAN).unlink()
    finally:
        recover(site)


def recover(site: Path, leave: Collection[Path] = ()) -> bool:
    """Undo an unfinished change, except for `leave`, and return whether there was one. Safe to interrupt and rerun."""
    with uninterrupted():
        unfinished = is_unfinished(site)
        try:
            if unfinished:
                _undo(read_plan(site), site / FOLDER, leave)
        except OSError as error:
            raise StepFailed(
                "interrupted",
                f"An install into {site} is unfinished, and the state before it could not be restored: {error}.",
                "Nothing is lost. Check that file's permissions and the free space, and run this again.",
            ) from error
        shutil.rmtree(site / FOLDER, ignore_errors=True)
    return unfinished


def read_plan(site: Path) -> Change:
    def path(name: str) -> Path:
        return Path(os.path.normpath(site / name))

    try:
        plan = json.loads((site / FOLDER / _PLAN).read_text(encoding="utf-8"))
        if plan["format"] != FORMAT:
            raise ValueError(f"its format is {plan['format']}")
        old, new, folders = ([path(name) for name in plan[key]] for key in ("old", "new", "folders"))
        emptied = [(path(name), int(mode)) for name, mode in plan.get("emptied", ())]
        packages = {
            name: Package(list(item["records"]), list(map(path, item["files"])))
            for name, item in plan.get("packages", {}).items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StepFailed(
            "install-failed",
            f"An earlier install was cut short, and its journal in {site / FOLDER} cannot be read.",
            "Run the extinstall that wrote it. Failing that, delete the folder and install the package again.",
            [str(error)],
        ) from error
    return Change(old, new, folders, emptied, packages)


def prune(folders: Iterable[Path]) -> None:
    """Remove the folders that are empty, since Python would import one as a namespace package."""
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def delete(paths: Iterable[Path]) -> None:
    """Delete files, with any partial copies of them and any bytecode that an import added."""
    for path in paths:
        for file in filter(_is_file, (path, _partial(path), *bytecode_of(path))):
            file.unlink()


def _make_plan(
    remove: set[Path], add: Collection[Path], keep: Sequence[Path], packages: Mapping[str, Package]
) -> Change:
    old = sorted(filter(_is_file, {*remove, *add}))
    needed = {folder for path in add for folder in path.parents}
    staying = {*needed, *(folder for path in keep for folder in (path, *path.parents))}
    leaving = {*remove, *(folder for path in old for folder in path.parents)} - staying
    emptied = [(path, stat.S_IMODE(path.stat().st_mode)) for path in sorted(leaving) if _is_folder(path)]
    return Change(old, list(add), sorted(folder for folder in needed if not folder.is_dir()), emptied, packages)


def _write_plan(plan: Change, site: Path, roots: Collection[Path]) -> None:
    inside = tuple(os.path.join(root, "") for root in roots)

    def name(path: Path) -> str:
        """A path in the environment is stored relative, so that recovering a copy of it never touches the original."""
        return os.path.relpath(path, site) if f"{path}/".startswith(inside) else str(path)

    document = {
        "format": FORMAT,
        "old": list(map(name, plan.old)),
        "new": list(map(name, plan.new)),
        "folders": list(map(name, plan.folders)),
        "emptied": [[name(folder), mode] for folder, mode in plan.emptied],
        "packages": {
            key: {"records": item.records, "files": list(map(name, item.files))} for key, item in plan.packages.items()
        },
    }
    with (site / FOLDER / "plan.part").open("w", encoding="utf-8") as stream:
        json.dump(document, stream)
        stream.flush()
        os.fsync(stream.fileno())
    (site / FOLDER / "plan.part").rename(site / FOLDER / _PLAN)


def _undo(plan: Change, journal: Path, leave: Collection[Path]) -> None:
    if (journal / _ADDING).exists():
        delete(path for path in plan.new if path not in leave)
        prune([*plan.folders, *(folder / "__pycache__" for folder in plan.folders)])
        (journal / _ADDING).unlink()
    for index, (folder, mode) in enumerate(plan.emptied):
        if not os.path.lexists(folder) and (journal / f"folder-{index}").is_dir():
            (journal / f"folder-{index}").rename(folder)
        elif not os.path.lexists(folder):
            folder.mkdir()
            folder.chmod(mode)
    for index, path in enumerate(plan.old):
        if path not in leave and os.path.lexists(journal / str(index)):
            if not path.parent.is_dir():  # Someone tidied up since.
                path.parent.mkdir(parents=True)
            _move(journal / str(index), path)
    (journal / _PLAN).unlink()


def _move(source: Path, destination: Path) -> None:
    """Move a file so that it appears whole or not at all, also across file systems."""
    try:
        source.rename(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _partial(destination).unlink(missing_ok=True)
        shutil.copy2(source, _partial(destination), follow_symlinks=False)
        _partial(destination).rename(destination)
        source.unlink()


def _set_aside(folder: Path, place: Path) -> None:
    """Move `folder` to `place` if it is empty. Restoring it then needs no disk space, and keeps its owner."""
    with contextlib.suppress(OSError):
        if not os.listdir(folder):
            try:
                folder.rename(place)
            except OSError:  # overlayfs renames no folder of a lower layer.
                folder.rmdir()


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name[:60]}.extinstall-part")


def _is_file(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
