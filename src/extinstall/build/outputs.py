"""Find the files that a build left in its private copy. After a plain pip build they would be in the user's folder."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path
from typing import Collection

from extinstall._util.elf import is_native
from extinstall._util.files import files_and_links
from extinstall.source.file_kinds import is_intermediate
from extinstall.source.leftovers import is_configured
from extinstall.source.listing import list_folder
from extinstall.source.model import Source


def files_written(source: Source, begun: int) -> set[Path]:
    """The files and links in the copy and around it that are newer than `begun`. Nothing behind a link counts."""
    return {path for path in files_and_links(source.top) if path.lstat().st_ctime_ns >= begun}


def files_for_the_checkout(source: Source, written: Collection[Path], wheel: Path) -> dict[Path, Path | str]:
    """What an editable install should add to the user's folder: each private path, with its file or its link's text.

    Of a CMake or meson build folder, these are only the libraries and programs that the wheel lacks.
    """
    if source.location.kind != "folder":
        return {}
    listing = list_folder(source.root, source.work)
    configured = [name for name in listing.folders if name.parts and is_configured(source.root / name)]
    with zipfile.ZipFile(wheel) as bundle:
        packed = set(map(os.path.basename, bundle.namelist()))

    def is_wanted(name: Path) -> bool:
        if any(folder in name.parents for folder in configured):
            return is_native(source.root / name) and name.name not in packed
        return not is_intermediate(name.name)

    files = {name: file for name, file in listing.files.items() if is_wanted(name)}
    targets = {source.root / name for name in (*files, *listing.folders)}
    links = {name: text for name, text in listing.links.items() if (source.root / name).resolve() in targets}
    entries: dict[Path, Path | str] = {**files, **links}
    return {source.root / name: entry for name, entry in entries.items() if source.root / name in written}
