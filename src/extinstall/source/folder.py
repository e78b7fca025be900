"""Copy a folder as it stands, without what earlier builds left in it."""

from __future__ import annotations

import hashlib
import mmap
import os
import re
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Collection

from extinstall._util.storage import cache_root, file_hash
from extinstall.source.git import borrow_repository

_LEFTOVER_FOLDERS = {"__pycache__", ".eggs", ".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_BUILD_OUTPUT = re.compile(r"build/(lib|temp|bdist|scripts-)[^/]*|dist|.*\.egg-info")


@dataclass(frozen=True)
class Copied:
    digest: str
    #: The compiled modules of an earlier build, which were not copied.
    left_out: tuple[str, ...]
    #: Every original file and folder that the digest covers; empty if some lie behind a link.
    originals: tuple[Path, ...]


def copy_folder(source: Path, tree: Path, tracked: Collection[str] = ()) -> Copied:
    """Copy `source` to `tree` and hash its content. Compiled modules are left out, unless git has them `tracked`."""
    source = source.resolve()
    digest = hashlib.sha256()
    ours = (tree.parent, cache_root().resolve())  # TMPDIR or the cache may be in the folder.
    left_out, originals, linked = [], [], []

    def copy(folder: Path, relative: Path, above: frozenset[Path]) -> None:
        (tree / relative).mkdir()
        originals.append(folder)
        for name in sorted(os.listdir(folder)):
            path, inner = folder / name, relative / name
            real = Path(os.path.realpath(path))
            if name == ".git":  # Version tools read it, but it is no part of what is built.
                borrow_repository(path, tree / inner)
            elif _is_leftover(path, inner) or real in ours:
                continue
            elif str(inner) not in tracked and _is_extension(path):
                left_out.append(str(inner))
            elif path.is_symlink() and (source in (real, *real.parents) or not path.exists() or real in above):
                # Pointing back into the original would let the build write to it.
                inside = source in (real, *real.parents)
                link = os.path.relpath(real, source / relative) if inside else str(real)
                (tree / inner).symlink_to(link)
                digest.update(os.fsencode(f"{inner}\0{link}\0"))
            elif path.is_dir() and path.is_symlink():  # Usually a data set, and large.
                (tree / inner).symlink_to(real)
                linked.append(real)
                digest.update(os.fsencode(f"{inner}\0{real}\0{_source_stats(real)}\0"))
            elif path.is_dir():
                copy(path, inner, above | {real})
            elif path.is_file():
                originals.append(path)
                shutil.copyfile(path, tree / inner)
                (tree / inner).chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
                digest.update(os.fsencode(f"{inner}\0{file_hash(tree / inner)}\0"))

    copy(source, Path(), frozenset(source.parents))
    return Copied(digest.hexdigest(), tuple(left_out), () if linked else tuple(originals))


def remove_build_output(tree: Path) -> None:
    """Delete old output under build/, also in an archive or a checkout: setuptools packs all that is in build/lib*."""
    build = tree / "build"
    if build.is_symlink():  # To a faster disk, say. What is behind it is not ours to delete or write to.
        entries = list(Path(os.path.realpath(build)).glob("*"))
        build.unlink()
        build.mkdir()
        for entry in entries:
            (build / entry.name).symlink_to(entry)
    for path in build.glob("*"):
        if _BUILD_OUTPUT.fullmatch(f"build/{path.name}"):
            path.unlink() if path.is_symlink() else shutil.rmtree(path, ignore_errors=True)


def _is_leftover(path: Path, relative: Path) -> bool:
    is_environment = os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")
    is_output = path.name in _LEFTOVER_FOLDERS or _BUILD_OUTPUT.fullmatch(str(relative)) is not None
    return path.is_dir() and (is_environment or is_output)


def _is_extension(path: Path) -> bool:
    """Whether a file is an extension module built in place. The project may ship any other library on purpose."""
    if path.suffix != ".so" or not path.is_file() or path.stat().st_size == 0:
        return False
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"PyInit_") >= 0 or data.find(b"libc10.so") >= 0


def _source_stats(folder: Path) -> list[tuple[str, int, int]]:
    """The path, size and mtime of each source file below `folder`: enough to see an edit without reading data sets."""
    suffixes = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
    files = sorted(path for path in folder.rglob("*") if path.suffix in suffixes and path.is_file())
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
