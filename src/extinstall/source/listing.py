"""Decide what the private copy of a folder holds: which entries are copied, which borrowed and which left out."""

from __future__ import annotations

import hashlib
import os
import stat
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Collection, Mapping

from extinstall._util.hashing import file_hash
from extinstall._util.storage import cache_root
from extinstall.source import git
from extinstall.source.datasets import datasets_in, is_large_file
from extinstall.source.leftovers import build_state, built_in_place, is_environment, is_leftover


@dataclass(frozen=True)
class Listing:
    """The entries of a folder's copy, by their paths in the folder."""

    folder: Path
    #: All that git tracks: files, and the folders that hold them.
    tracked: Collection[str]
    #: Each folder comes before those inside it.
    folders: list[Path] = field(default_factory=list)
    #: Where each file is read from.
    files: dict[Path, Path] = field(default_factory=dict)
    #: Where each link leads.
    links: dict[Path, str] = field(default_factory=dict)
    #: Datasets, and links by absolute path to folders elsewhere.
    bulky: list[Path] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    #: Virtual and conda environments. Making one is no change to the source.
    environments: list[Path] = field(default_factory=list)
    #: Each `.git`. Version tools read it, but it is no part of what is built.
    repositories: list[Path] = field(default_factory=list)
    #: The modules that an earlier build made in place.
    left_out: tuple[Path, ...] = ()

    @property
    def borrowed(self) -> list[Path]:
        """The entries that the copy only links to. Their content is no part of the digest."""
        return [*self.bulky, *self.unreadable, *self.environments]

    def without_old_modules(self) -> Listing:
        old = built_in_place(self.folder, self.files, self.tracked)
        files = {name: file for name, file in self.files.items() if name not in old}
        return replace(self, files=files, left_out=tuple(old))

    def adding(self, files: Mapping[Path, Path]) -> Listing:
        """The listing as it will be once these files and links are in the folder. Nothing behind a link is listed."""
        links = {name: os.readlink(file) for name, file in files.items() if file.is_symlink()}
        linked = {*self.links, *links, *self.borrowed}
        merged = {**self.files, **files}.items()
        listed = {name: file for name, file in merged if linked.isdisjoint((name, *name.parents))}
        return replace(self, files=listed, links={**self.links, **links})

    def digest(self, copy: Path | None = None) -> str:
        """A hash of the links and the files. The content is read from `copy`, if that has been made."""
        entries = {name: _file_state(copy / name if copy else file) for name, file in self.files.items()}
        entries.update(self.links)
        entries.update(dict.fromkeys((*self.bulky, *self.unreadable), "borrowed"))
        text = "".join(f"{name}\0{entries[name]}\0" for name in sorted(entries, key=lambda name: name.parts))
        return hashlib.sha256(os.fsencode(text)).hexdigest()


def list_folder(source: Path, scratch: Path) -> Listing:
    """List the folder `source`. The cache and `scratch` may be in it, and are skipped."""
    source = source.resolve()
    listing = Listing(source, git.tracked_paths(source))
    ours = (scratch.resolve(), cache_root().resolve())

    def visit(relative: Path, only_tracked: bool) -> None:
        listing.folders.append(relative)
        folder, prefix = source / relative, "".join(f"{part}/" for part in relative.parts)
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        state = build_state(relative, {entry.name for entry in entries})
        names = [entry.name for entry in entries if entry.name not in state]
        untracked = {name for name in names if prefix + name not in listing.tracked and name != ".git"}
        # Borrowing build/ would bring back the old output in it.
        datasets = datasets_in(entries, untracked if relative.parts else untracked - {"build"})
        for name in names:
            path, inner = folder / name, relative / name
            is_unwanted = only_tracked or is_leftover(path, inner)
            real = Path(os.path.realpath(path)) if os.path.islink(path) else path
            if (is_unwanted and name in untracked) or real in ours:
                continue
            if name == ".git":
                listing.repositories.append(inner)
            elif name in untracked and is_environment(path):
                listing.environments.append(inner)
            elif real != path and source in (real, *real.parents):
                listing.links[inner] = os.path.relpath(real, folder)
            elif real != path and _stays_a_link(path, real, inner):
                if os.path.isabs(text := os.readlink(path)):
                    listing.bulky.append(inner)
                else:
                    listing.links[inner] = text  # It leads into the mirror of the folders above.
            elif not _is_readable(path):
                listing.unreadable.append(inner)
            elif name in datasets:
                listing.bulky.append(inner)
            elif path.is_dir():
                visit(inner, is_unwanted)
            elif path.is_file():
                listing.files[inner] = path

    visit(Path(), only_tracked=False)
    return listing


def _file_state(file: Path) -> str:
    return file_hash(file) + (" executable" if file.stat().st_mode & stat.S_IXUSR else "")


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK if os.path.isdir(path) else os.R_OK)


def _stays_a_link(path: Path, real: Path, inner: Path) -> bool:
    """Whether a link out of the folder is kept. One to a small file is copied, as is a build/ on a faster disk."""
    if os.path.isfile(real):
        return is_large_file(real)
    return inner != Path("build") or real in path.parents or not os.path.isdir(real)
