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
from extinstall.reporting import StepFailed

if TYPE_CHECKING or sys.version_info >= (3, 12):
    import tarfile
else:  # Only some of the older Pythons have extraction filters.
    from backports import tarfile


#: zipfile raises RuntimeError for an encrypted member and for an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, EOFError, RuntimeError)
#: What the file system says to members that contradict each other, and to a seek by a damaged offset.
_CONFLICTS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT, errno.EINVAL)
_LONGEST_HEADER = 1 << 20


def unpack(archive: Path, destination: Path) -> None:
    """Nothing is written if the archive's own listing passes a limit."""
    limits.check_archive(str(archive), archive.stat().st_size)
    destination.mkdir(parents=True, exist_ok=True)
    with archive.open("rb") as stream, reading(archive):
        is_zip = archive.suffix == ".whl" or stream.read(4) == b"PK\3\4"  # As in pip, the content decides.
        stream.seek(0)
        extract = _unzip if is_zip else _untar
        extract(stream, destination.resolve(), str(archive))


@contextlib.contextmanager
def reading(archive: Path) -> Iterator[None]:
    """Turns each way in which an archive can be damaged into one error."""
    try:
        yield
    except (*_DAMAGE, KeyError, ValueError, OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, *_CONFLICTS):
            raise
        message = f"{archive} is damaged or unsafe, and was not unpacked."
        raise StepFailed("fetch-failed", message, "Download or create it again.", str(error).splitlines()) from error


def top_of(folder: Path) -> Path:
    """Archives usually wrap their files in one folder."""
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink() else folder


class _Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        """tarfile takes a header that is cut or damaged for the archive's end."""
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"it is no archive, or is cut short ({error})") from error

    def _proc_member(self, tar: tarfile.TarFile) -> Any:
        """tarfile reads the whole of a long name or an extended header into memory."""
        if self.size < 0 or (self.size > _LONGEST_HEADER and not self.isfile()):
            raise tarfile.ReadError("a member's header has an impossible size")
        return super()._proc_member(tar)  # type: ignore[misc]


def _untar(stream: IO[bytes], root: Path, shown: str) -> None:
    with tarfile.open(fileobj=stream, tarinfo=_Member) as tar:
        tally = limits.Tally(shown)
        for member in tar:
            tally.add(member.size)
        while tar.fileobj and (padding := tar.fileobj.read(1 << 20)):  # The compression's checksum comes last.
            tally.add(len(padding), members=0)
        tally.require_room(root)
        tar.extractall(root, filter=_source_files)
    if link := next(links_outside(root), None):  # A later link can change where an earlier one leads.
        raise ValueError(f"its link {link.relative_to(root)} leads outside the archive")


def _source_files(member: tarfile.TarInfo, root: str) -> tarfile.TarInfo | None:
    """tarfile's filter for untrusted data, and no devices. A time in the future would keep make and ninja busy."""
    if member.islnk() and not os.path.isfile(os.path.join(root, member.linkname)):
        raise ValueError(f"its hard link {member.name} names no file")
    if member.isdev() or (member.islnk() and member.linkname == member.name):  # As when tar is given one file twice.
        return None
    return tarfile.data_filter(member, root).replace(mtime=int(max(0, min(member.mtime, time.time()))))


def _unzip(stream: IO[bytes], root: Path, shown: str) -> None:
    with zipfile.ZipFile(stream) as bundle:
        tally = limits.Tally(shown)
        for member in bundle.infolist():
            tally.add(member.file_size)  # zipfile gives no more of a member than it declares.
        tally.require_room(root)
        for member in bundle.infolist():
            if leads_outside(root / member.filename, root):  # zipfile would quietly rename it.
                raise ValueError(f"its member {member.filename} leads outside the archive")
            is_executable = member.is_dir() or member.external_attr >> 16 & 0o111
            os.chmod(bundle.extract(member, root), 0o755 if is_executable else 0o644)


def leads_outside(path: Path, root: Path) -> bool:
    real, top = Path(os.path.realpath(path)), Path(os.path.realpath(root))
    return top not in (real, *real.parents)


def links_outside(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        paths = (Path(folder, name) for name in (*folders, *files))
        yield from (path for path in paths if path.is_symlink() and leads_outside(path, root))
