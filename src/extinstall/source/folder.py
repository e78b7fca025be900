"""Make the private copy of a user's folder."""

from __future__ import annotations

import os
import shutil
import stat
from pathlib import Path

from extinstall._util.elf import is_elf
from extinstall.source import git
from extinstall.source.file_kinds import is_compiled
from extinstall.source.listing import Listing

#: A time in 1980, the first year that a wheel can record. environment/scripts/copy_on_write.c has it too.
_LONG_AGO = 320_000_000
#: Starts the text of a borrowed entry's link, for environment/scripts/copy_on_write.c to know it by.
_BORROWED = "/."


def copy_folder(listing: Listing, tree: Path) -> None:
    """Copy what is listed into `tree`, with its modification times and executable bits.

    Compiled files are dated long ago. A build that can make one then does, with today's flags and headers, and any
    other build uses it as it is.
    """
    for name in listing.folders:
        (tree / name).mkdir(parents=True, exist_ok=True)
    for name, file in listing.files.items():
        status = file.stat()
        shutil.copyfile(file, tree / name)
        (tree / name).chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
        if is_compiled(name.name) or is_elf(file):
            os.utime(tree / name, (_LONG_AGO, _LONG_AGO))
        else:
            os.utime(tree / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    for name, target in listing.links.items():
        (tree / name).symlink_to(target)
    for name in listing.borrowed:
        borrow(listing.folder / name, tree / name)
    for name in listing.repositories:
        git.borrow_repository(listing.folder / name, tree / name)


def borrow(original: str | Path, place: str | Path) -> None:
    """Put a link to the user's entry at `place`. A build reads through it, and gets a copy of what it writes to."""
    os.symlink(f"{_BORROWED}{original}", place)


def originals_of(listing: Listing) -> tuple[Path, ...]:
    """The user's paths to watch: one of them changes whenever the listing or its digest would."""
    names = (*listing.folders, *listing.files, *listing.left_out, *listing.unreadable)
    index = git.index_file(listing.folder) if listing.left_out else None  # `git add` makes such a module count.
    return (*(listing.folder / name for name in names), *filter(None, [index]))
