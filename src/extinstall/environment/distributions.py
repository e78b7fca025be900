"""What is installed in the target, read from its folders without running anything."""

from __future__ import annotations

import csv
import glob
import os
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Collection, Iterable, Iterator

from packaging.utils import canonicalize_name

from extinstall._util.hashing import file_hash
from extinstall.model.receipt import Receipt, read_receipt


@dataclass(frozen=True)
class Distribution:
    #: The canonical name (PEP 503).
    name: str
    #: The path of its metadata: a .dist-info, .egg-info or EGG-INFO.
    info: Path

    @property
    def root(self) -> Path:
        return self.info.parent

    @cached_property
    def metadata(self) -> Message:
        for path in (self.info / "METADATA", self.info / "PKG-INFO", self.info):
            if path.is_file():
                return HeaderParser().parsestr(path.read_text(encoding="utf-8", errors="replace"))
        return Message()

    @property
    def version(self) -> str:
        return str(self.metadata.get("Version", "0"))

    @cached_property
    def requires(self) -> tuple[str, ...]:
        if self.info.suffix == ".dist-info":
            return tuple(self.metadata.get_all("Requires-Dist", ()))
        return tuple(PathDistribution(self.info).requires or ())

    @cached_property
    def receipt(self) -> Receipt | None:
        """The receipt that extinstall wrote; None if it is absent or damaged, which installing again repairs."""
        try:
            return read_receipt(self.info)
        except ValueError:
            return None

    @property
    def lists_files(self) -> bool:
        return (self.info / "RECORD").is_file() or (self.info / "installed-files.txt").is_file()

    @cached_property
    def files(self) -> dict[str, str]:
        """Each recorded path, relative to `root`, with its hash as RECORD writes it ("" for none)."""
        if (self.info / "RECORD").is_file():
            rows = csv.reader(self.lines("RECORD"))
            return {row[0]: row[1] if len(row) > 1 else "" for row in rows if row}
        listed = [self.info / line for line in self.lines("installed-files.txt")]
        return {os.path.relpath(path, self.root): "" for path in listed or self._guess_files()}

    @property
    def files_elsewhere(self) -> list[Path]:
        """Its scripts, headers and data: the recorded files outside `root`."""
        names = (name for name in self.files if name.startswith("..") and not name.endswith(".pyc"))
        return [Path(os.path.normpath(self.root / name)) for name in names]

    def lines(self, name: str) -> list[str]:
        """The lines of a metadata file such as RECORD; empty if it cannot be read."""
        try:
            return (self.info / name).read_text(encoding="utf-8", errors="surrogateescape").splitlines()
        except OSError:
            return []

    def _guess_files(self) -> Iterator[Path]:
        """Guess the files from top_level.txt, for `setup.py install`, which lists no files."""
        names = set(self.lines("top_level.txt")) - set(self.lines("namespace_packages.txt"))
        for name in sorted(filter(str.isidentifier, names)):
            yield from (path for path in (self.root / name).rglob("*") if not path.is_dir())
            yield from (path for path in self.root.glob(f"{name}.*") if path.suffix in (".py", ".so"))


def scan(folders: Iterable[Path]) -> list[Distribution]:
    """Every distribution in `folders`, in import order."""
    found = []
    for folder in dict.fromkeys(folders):
        try:
            entries = sorted(os.listdir(folder))
        except OSError:
            continue
        for entry in entries:
            if entry.startswith("~"):  # Left by an interrupted pip.
                continue
            if entry.endswith((".dist-info", ".egg-info", ".egg")) or entry == "EGG-INFO":
                stem = Path(folder.name if entry == "EGG-INFO" else entry).stem
                info = folder / entry / "EGG-INFO" if entry.endswith(".egg") else folder / entry
                found.append(Distribution(canonicalize_name(stem.partition("-")[0]), info))
    return list(dict.fromkeys(found))


def egg_links(sites: Iterable[Path], names: Collection[str]) -> dict[Path, Path]:
    """Map each .egg-link that `setup.py develop` left for these distributions to the checkout that it names."""
    links = (link for site in sites for link in site.glob("*.egg-link") if canonicalize_name(link.stem) in names)
    return {link: link.parent / link.read_text("utf-8", "replace").partition("\n")[0].strip() for link in links}


def wheel_info(folders: Iterable[Path]) -> list[Distribution]:
    """The distributions in `folders` that have a .dist-info. An unpacked wheel has exactly one."""
    return [item for item in scan(folders) if item.info.suffix == ".dist-info"]


def project_of(file_name: str) -> str:
    """The canonical name of the project that a wheel or an sdist belongs to."""
    name = file_name.partition("-")[0] if file_name.endswith(".whl") else file_name.rpartition("-")[0]
    return canonicalize_name(name)


def bytecode_of(path: Path) -> Iterable[Path]:
    return (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc") if path.suffix == ".py" else ()


def listed_files(distribution: Distribution) -> Iterator[Path]:
    """Every path that belongs to a distribution: its metadata, its recorded files and their bytecode."""
    yield from tree_of(distribution.info)
    for name in distribution.files:
        path = Path(os.path.normpath(distribution.root / name))
        yield path
        yield from bytecode_of(path)


def record_digests(distributions: Iterable[Distribution]) -> list[str]:
    """The sha256 of each distribution's RECORD, which tells one install of a package from another."""
    return [file_hash(item.info / "RECORD") for item in distributions if (item.info / "RECORD").is_file()]


def tree_of(path: Path) -> Iterator[Path]:
    yield path
    if path.is_dir():
        yield from path.rglob("*")
