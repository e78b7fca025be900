"""Unpack an sdist, a source archive or a wheel, keeping every member inside its folder."""

from __future__ import annotations

import contextlib
import errno
import lzma
import os
import shutil
import struct
import tarfile
import time
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, Iterator

from extinstall._util import limits
from extinstall._util.links import leads_outside, links_outside
from extinstall.reporting.errors import StepFailed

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
        (_unzip if is_zip else _untar)(stream, destination.resolve(), str(archive))


@contextlib.contextmanager
def reading(archive: Path) -> Iterator[None]:
    """Turns each way in which an archive can be damaged into one error."""
    try:
        yield
    except (*_DAMAGE, ValueError, OverflowError, OSError) as error:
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
        for member in tar.getmembers():
            _extract(tar, member, root, tally)
    for link in links_outside(root):  # A later link can change where an earlier one leads.
        raise ValueError(f"its link {link.relative_to(root)} leads outside the archive")


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, root: Path, tally: limits.Tally) -> None:
    path = _inside(root, member.name)
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
    elif member.issym():
        path.parent.mkdir(parents=True, exist_ok=True)
        if leads_outside(path.parent / member.linkname, root):
            raise ValueError(f"its link {member.name} leads outside the archive")
        path.symlink_to(member.linkname)
    elif member.islnk():
        original = _inside(root, member.linkname)
        if not original.is_file():
            raise ValueError(f"its hard link {member.name} names no file")
        if original != path:  # As when tar was given one file twice.
            path.parent.mkdir(parents=True, exist_ok=True)
            tally.add(original.stat().st_size, members=0)
            shutil.copy2(original, path)
    elif member.isfile():
        content = tar.extractfile(member)
        assert content is not None
        _write(content, path, member.mode)
        stamp = max(0, min(member.mtime, time.time()))  # Cython and make tell by it what is generated already.
        os.utime(path, (stamp, stamp))


def _unzip(stream: IO[bytes], root: Path, shown: str) -> None:
    with zipfile.ZipFile(stream) as bundle:
        tally = limits.Tally(shown)
        for member in bundle.infolist():
            tally.add(member.file_size)  # zipfile gives no more of a member than it declares.
        tally.require_room(root)
        for member in bundle.infolist():
            path = _inside(root, member.filename)
            if member.filename.endswith("/"):
                path.mkdir(parents=True, exist_ok=True)
            else:
                with bundle.open(member) as content:
                    _write(content, path, member.external_attr >> 16)


def _write(content: IO[bytes], path: Path, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as out:
        shutil.copyfileobj(content, out)
    path.chmod(0o755 if mode & 0o111 else 0o644)


def _inside(root: Path, name: str) -> Path:
    if leads_outside(root / name, root):
        raise ValueError(f"its member {name} leads outside the archive")
    return Path(os.path.realpath(root / name))
