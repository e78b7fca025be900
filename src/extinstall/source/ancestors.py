"""Mirror the folders above a project around its private copy, so that a path such as ../common leads to its files."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from extinstall._util.storage import is_safe_in_builds
from extinstall.source import git
from extinstall.source.folder import borrow


def mirror_ancestors(project: Path, top: Path, scratch: Path) -> dict[Path, Path]:
    """Make a folder under `top` for `project` and for each folder above it, and return them by their originals.

    `top` stands for the root. Every other entry of the folders above is borrowed.
    """
    places = {Path("/"): top}
    top.mkdir()
    for child in reversed((project, *project.parents)[:-1]):
        folder, place = child.parent, places[child.parent]
        places[child] = place / _safe_name(child)
        places[child].mkdir()
        if places[child].name != child.name:
            (place / child.name).symlink_to(places[child].name)
        _borrow_entries(folder, place, {child.name, ".git", scratch.name})
        if os.path.exists(folder / ".git"):
            git.borrow_repository(folder / ".git", place / ".git")
            git.assume_linked_files_unchanged(place)
        if os.path.isdir(folder / ".git" / "modules") and (place / ".git").is_dir():  # Submodules' repositories.
            borrow(folder / ".git" / "modules", place / ".git" / "modules")
    return places


def _borrow_entries(folder: Path, place: Path, skipped: set[str]) -> None:
    entries = []
    with contextlib.suppress(OSError):
        entries = [entry for entry in os.scandir(folder) if entry.name not in skipped]
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):  # Other programs' links come and go in /tmp.
            if entry.is_symlink() and not os.path.isabs(text := os.readlink(entry)):
                os.symlink(text, os.path.join(place, entry.name))
            else:
                borrow(entry.path, os.path.join(place, entry.name))


def _safe_name(folder: Path) -> str:
    """The folder's name, or a free one like it if a build would misread it.

    torch drops the arch list when any flag holds "arch", as a path through research/ does.
    """
    name = "".join(letter if is_safe_in_builds(Path(letter)) else "_" for letter in folder.name).replace("arch", "arc_")
    while name != folder.name and os.path.lexists(folder.with_name(name)):
        name += "_"
    return name
