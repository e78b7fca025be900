"""Unpack an sdist, a source archive or a wheel, keeping every member inside its folder."""

from __future__ import annotations

import contextlib
import errno
import lzma
import os
import struct
import sys
import time
import zipfile
import zlib
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Iterator

from extinstall._util import limits
from extinstall._util.files import files_and_links
from extinstall.reporting import StepFailed

if TYPE_CHECKING or sys.version_info >= (3, 12):
    import tarfile
else:  # Only some of the older Pythons have extraction filters.
    from backports import tarfile


#: What a damaged archive raises. zipfile uses RuntimeError for an encrypted member and for an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, RuntimeError)
#: The errnos that blame the archive: its members contradict each other, or a damaged offset makes a seek fail.
_CONFLICTS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT, errno.EINVAL)
_MAX_HEADER_BYTES = 1 << 20


def unpack(archive: Path, destination: Path) -> None:
    """Extract a tar or zip archive into `destination`. Nothing is written if its listing exceeds a limit."""
    limits.check_archive(str(archive), archive.stat().st_size)
    destination.mkdir(parents=True, exist_ok=True)
    with archive.open("rb") as stream, reading(archive):
        is_zip = archive.suffix == ".whl" or stream.read(4) == b"PK\3\4"  # By content, as in pip.
        stream.seek(0)
        extract = _unzip if is_zip else _untar
        extract(stream, destination.resolve(), str(archive))


@contextlib.contextmanager
def reading(archive: Path) -> Iterator[None]:
    """Turn any error that a damaged or unsafe archive causes within the block into one `StepFailed`."""
    try:
        yield
    except (*_DAMAGE, KeyError, ValueError, OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, *_CONFLICTS):
            raise
        message = f"{archive} is damaged or unsafe, and was not unpacked."
        raise StepFailed("fetch-failed", message, "Download or create it again.", str(error).splitlines()) from error


def top_of(folder: Path) -> Path:
    """The single folder that wraps an unpacked archive's files, or `folder` itself if there is none."""
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink() else folder


def merge_folders(source: Path, destination: Path, skip: str = "") -> None:
    """Move the entries of `source` into `destination`, merging folders. An existing file is kept."""
    destination.mkdir(exist_ok=True)
    for entry in source.iterdir():
        if entry.name == skip:
            continue
        if entry.is_dir() and not entry.is_symlink() and (destination / entry.name).is_dir():
            merge_folders(entry, destination / entry.name)
        elif not os.path.lexists(destination / entry.name):
            entry.rename(destination / entry.name)


def leads_outside(path: Path, root: Path) -> bool:
    """Whether `path` lies outside `root` once symlinks are resolved."""
    real, top = Path(os.path.realpath(path)), Path(os.path.realpath(root))
    return top not in (real, *real.parents)


def links_outside(root: Path) -> Iterator[Path]:
    return (path for path in files_and_links(root) if path.is_symlink() and leads_outside(path, root))


class _StrictTarInfo(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        """Reject a truncated or damaged header, which tarfile would take for the end of the archive."""
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"it is no archive, or is cut short ({error})") from error

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """Reject a negative size, and a huge long name or extended header, which tarfile would read into memory."""
        if self.size < 0 or (self.size > _MAX_HEADER_BYTES and not self.isfile()):
            raise tarfile.ReadError("a member's header has an impossible size")
        return super()._proc_member(tar)  # type: ignore[misc]


def _untar(stream: IO[bytes], root: Path, label: str) -> None:
    with tarfile.open(fileobj=stream, tarinfo=_StrictTarInfo) as tar:
        tally = limits.Tally(label)
        for member in tar:
            tally.add(member.size)
        while tar.fileobj and (padding := tar.fileobj.read(1 << 20)):  # The compression's checksum comes last.
            tally.add(len(padding), members=0)
        tally.require_room(root)
        tar.extractall(root, filter=_extraction_filter)
    if link := next(links_outside(root), None):  # A later link can change where an earlier one leads.
        raise ValueError(f"its link {link.relative_to(root)} leads outside the archive")


def _extraction_filter(member: tarfile.TarInfo, root: str) -> tarfile.TarInfo | None:
    """Apply tarfile's `data_filter`, skip devices, and clamp future mtimes, which would keep make and ninja busy."""
    if member.islnk() and not os.path.isfile(os.path.join(root, member.linkname)):
        raise ValueError(f"its hard link {member.name} names no file")
    if member.isdev() or (member.islnk() and member.linkname == member.name):  # As when tar is given one file twice.
        return None
    return tarfile.data_filter(member, root).replace(mtime=int(max(0, min(member.mtime, time.time()))))


def _unzip(stream: IO[bytes], root: Path, label: str) -> None:
    with zipfile.ZipFile(stream) as zip_file:
        tally = limits.Tally(label)
        for member in zip_file.infolist():
            tally.add(member.file_size)  # zipfile gives no more of a member than it declares.
        tally.require_room(root)
        for member in zip_file.infolist():
            if leads_outside(root / member.filename, root):  # zipfile would quietly rename it.
                raise ValueError(f"its member {member.filename} leads outside the archive")
            is_executable = member.is_dir() or member.external_attr >> 16 & 0o111
            os.chmod(zip_file.extract(member, root), 0o755 if is_executable else 0o644)
