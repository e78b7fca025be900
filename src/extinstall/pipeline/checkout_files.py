"""Decide which files an editable install writes into the user's checkout."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

from extinstall._util.hashing import file_hash
from extinstall._util.storage import cache_dir
from extinstall.model.receipt import Receipt, is_library
from extinstall.reporting import Finding
from extinstall.source.listing import list_folder


@dataclass(frozen=True)
class CheckoutFiles:
    #: Each new file or link, by its place in the checkout. What is there already with this content is left out.
    writes: Mapping[Path, Path]
    #: The sha256 of each file that the package now depends on, by its place, for the receipt.
    hashes: dict[str, str]
    findings: list[Finding]


def choose_checkout_files(
    packed: Mapping[Path, Path], outputs: Mapping[Path, Path], earlier: Receipt | None
) -> CheckoutFiles:
    """`packed` are the wheel's files and `outputs` those that the build wrote in its folder, both by their places.

    The checkout gets all that the build wrote, as it would from pip. Of the wheel it gets what is not the user's own.
    """
    outputs = {place: file for place, file in outputs.items() if place.is_symlink() or not place.is_dir()}
    links = {place for place, file in outputs.items() if file.is_symlink()}  # A wheel holds a copy of their targets.
    unlinked = {place: file for place, file in packed.items() if links.isdisjoint((place, *place.parents))}
    files = {**{place: file for place, file in unlinked.items() if _is_ours(place, earlier)}, **outputs}
    writes = {place: file for place, file in files.items() if not _is_same(place, file)}
    packed_names = {place.name for place in packed}
    needed = (place for place in files if place not in links and (place in packed or place.name not in packed_names))
    replaced = [place for place in writes if place.is_file() and not _is_ours(place, earlier)]
    findings = [*_added_note([place for place in writes if not is_library(place.name)]), *_keep_copies(replaced)]
    return CheckoutFiles(writes, {str(place): file_hash(files[place]) for place in needed}, findings)


def digest_after(writes: Mapping[Path, Path], receipt: Receipt, work: Path) -> str:
    """The source's digest once the build's files are in it, so that the next run does not take them for an edit."""
    folder, built = Path(receipt.source["location"]), str(receipt.source["digest"])
    listing = list_folder(folder, work) if writes and folder.is_dir() else None
    if listing is None or listing.without_old_modules().digest() != built:
        return built  # Nothing is written, or the folder's name is masked, or it was edited during the build.
    added = {Path(os.path.relpath(place, folder)): file for place, file in writes.items()}
    return listing.adding(added).without_old_modules().digest()


def has_hash(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and file_hash(path) == digest


def _is_ours(place: Path, earlier: Receipt | None) -> bool:
    """Whether a file of the checkout is compiled, absent, or as our last install wrote it."""
    written = earlier.files.get(str(place)) if earlier else None
    return is_library(place.name) or not os.path.lexists(place) or has_hash(place, written)


def _is_same(place: Path, file: Path) -> bool:
    if file.is_symlink():
        return place.is_symlink() and os.readlink(place) == os.readlink(file)
    return has_hash(place, file_hash(file))


def _added_note(places: list[Path]) -> Iterator[Finding]:
    if places:
        message = "The build made these files too, and they are now in the checkout."
        yield Finding("usage", message, evidence=tuple(map(str, places[:10])), severity="note")


def _keep_copies(places: list[Path]) -> Iterator[Finding]:
    """Copy files that the build overwrote into the cache, in case the user had edited them."""
    copies = {place: cache_dir("replaced") / f"{file_hash(place)[:12]}-{place.name}" for place in places}
    for place, copy in copies.items():
        shutil.copyfile(place, copy)
    if copies:
        evidence = tuple(f"{place}: {copy}" for place, copy in copies.items())
        yield Finding("usage", "The build overwrote these files. What they held is kept.", "", evidence, "note")
