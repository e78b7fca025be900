"""Unpack an sdist, a source archive or a wheel, keeping every member inside its folder."""

from __future__ import annotations

import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from extinstall.errors import StepFailed


def unpack(archive: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    try:
        if archive.suffix in (".zip", ".whl"):
            _unzip(archive, destination.resolve())
        else:
            _untar(archive, destination.resolve())
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        ValueError,
        OSError,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise StepFailed(
            "fetch-failed",
            f"{archive} is damaged or unsafe, and was not unpacked.",
            "Download or create it again.",
            str(error).splitlines(),
        ) from error


def top_of(folder: Path) -> Path:
    """Archives usually wrap their files in one folder."""
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _untar(archive: Path, root: Path) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            path = _inside(root, root / member.name)
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.issym():
                _inside(root, path.parent / member.linkname)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(member.linkname)
            elif member.isfile() or member.islnk():
                stream = tar.extractfile(member)
                assert stream is not None
                _write(stream, path, member.mode)


def _unzip(archive: Path, root: Path) -> None:
    with zipfile.ZipFile(archive) as bundle:
        for member in bundle.infolist():
            if not member.is_dir():
                with bundle.open(member) as stream:
                    _write(stream, _inside(root, root / member.filename), member.external_attr >> 16)


def _write(stream: IO[bytes], path: Path, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as out:
        shutil.copyfileobj(stream, out)
    path.chmod(0o755 if mode & 0o100 else 0o644)


def _inside(root: Path, path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if root not in (real, *real.parents):
        raise ValueError(f"a member leads outside the archive, to {real}")
    return real
