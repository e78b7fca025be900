"""Paths and files anywhere: find them, read them, and write them so that no reader sees half."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator, Mapping

_MIN_FREE_BYTES = 1 << 20


def absolute_path(text: str) -> Path:
    """A path as a user writes it, made absolute and with `~` expanded. Links stay unresolved."""
    return Path(os.path.abspath(os.path.expanduser(text)))


def nearest_existing(path: Path) -> Path:
    """`path` if it exists, or else its nearest ancestor that does."""
    return next(item for item in (path, *path.parents) if os.path.lexists(item))


def project_folders() -> Iterator[Path]:
    """The current folder and its parents, up to the first that has a pyproject.toml or a .git."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield folder
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return


def files_and_links(top: Path) -> Iterator[Path]:
    """Every file and symlink below `top`. No link is followed."""
    for folder, inner, names in os.walk(top):
        yield from (Path(folder, name) for name in names)
        yield from filter(Path.is_symlink, (Path(folder, name) for name in inner))


def file_stamp(path: str | Path) -> tuple[int, ...] | None:
    """A path's inode, size, mtime and ctime; None if it is missing. No tool can set the ctime back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def text_or_empty(path: Path) -> str:
    """The text of a file that need not exist; empty if it cannot be read."""
    try:
        return path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError:
        return ""


@contextlib.contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yield a path to fill, which then becomes `destination` in one step: readers never see half."""
    holder = Path(tempfile.mkdtemp(prefix=".partial-", dir=destination.parent))
    try:
        yield holder / destination.name
        try:
            os.replace(holder / destination.name, destination)
        except OSError:
            if not destination.is_dir():  # Otherwise another process published the same folder first.
                raise
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def write_folder_once(folder: Path, files: Mapping[str, str]) -> Path:
    """Make `folder` with these text files, in one step, unless it exists."""
    if not folder.is_dir():
        folder.parent.mkdir(exist_ok=True)
        with atomic_path(folder) as fresh:
            for name, text in files.items():
                (fresh / name).parent.mkdir(parents=True, exist_ok=True)
                (fresh / name).write_text(text, encoding="utf-8")
    return folder


def copy_atomically(source: Path, destination: Path) -> None:
    with atomic_path(destination) as partial:
        shutil.copyfile(source, partial)


def require_space(folder: Path) -> None:
    """Raise ENOSPC if the disk is all but full. A program that wrote there may have had no room to say so."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
