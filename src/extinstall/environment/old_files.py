"""Find the files of the copies that an install replaces."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Collection, Iterable, Iterator

from extinstall._util.storage import file_sha256
from extinstall.environment.distributions import Distribution, egg_links, scan
from extinstall.environment.journal import bytecode_of
from extinstall.environment.model import Environment


def previous_files(
    names: Collection[str], spared: Collection[Distribution], target: Environment, work: Path
) -> tuple[set[Path], dict[Path, Path]]:
    """The files to remove, and new content for the easy-install.pth files that mention them.

    Only the target's own folders count: a copy that it inherits from a system Python is not ours to remove.
    """
    sites, installed = target.sites, scan(target.sites)
    roots = [*sites, Path(target.scheme["data"]), Path(target.scheme["scripts"])]
    files: set[Path] = set()
    entries: set[Path] = set()  # What easy-install.pth may put on sys.path for them.
    for distribution in (item for item in installed if item.name in names):
        if distribution.info.name == "EGG-INFO":
            entries.add(distribution.root)
            files.update(_under(distribution.root))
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


def listed_files(distribution: Distribution) -> Iterator[Path]:
    yield from _under(distribution.info)
    for name in distribution.files:
        path = Path(os.path.normpath(distribution.root / name))
        yield path
        yield from bytecode_of(path)


def record_digests(distributions: Iterable[Distribution]) -> list[str]:
    """They tell one install of a package from another."""
    return [file_sha256(item.info / "RECORD") for item in distributions if (item.info / "RECORD").is_file()]


def _under(path: Path) -> Iterator[Path]:
    yield path
    yield from path.rglob("*") if path.is_dir() else ()
