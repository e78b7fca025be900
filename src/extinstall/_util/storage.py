"""extinstall's cache and scratch folders, and helpers for files: atomic writes, hashes and free space."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path
from typing import IO, Iterator, Mapping

from extinstall.reporting import Finding, StepFailed, UsageError

#: Marks a folder as ours to prune.
MARKER = ".made-by-extinstall"
_DEFAULT_LIMIT = "10GB"
#: The mode of a cache shared with `chmod g+rwxs`. Group write alone proves nothing: a common umask grants it.
_SHARED = stat.S_IRWXG | stat.S_ISGID
_CACHE_FIX = "Set EXTINSTALL_CACHE_DIR to a folder that you can write to."
_MIN_FREE_BYTES = 1 << 20
#: torch writes paths into ninja files and shell commands without quoting them.
_SAFE_PATH = re.compile(r"[\w/.+@-]+", re.ASCII)


def cache_root() -> Path:
    """The cache's folder: EXTINSTALL_CACHE_DIR, else the usual one in the user's home, else a temporary one."""
    if named := os.environ.get("EXTINSTALL_CACHE_DIR"):
        return absolute_path(named)
    return _home_root() or _temporary_root(_temporary_folder())


def temporary_cache_warning() -> Finding | None:
    """A warning if the cache has fallen back to a temporary folder."""
    if os.environ.get("EXTINSTALL_CACHE_DIR") or _home_root():
        return None
    message = (
        f"The cache is in the temporary folder {cache_root()}, since this user has no home folder of their own to "
        "write to. Its builds and downloads may be deleted at any time, and other hosts may not see them."
    )
    fix = "Set EXTINSTALL_CACHE_DIR to a folder that lasts; on a cluster, to one that every node sees."
    return Finding("cache-temporary", message, fix, severity="warning")


def absolute_path(text: str) -> Path:
    """A path as a user writes it, made absolute and with `~` expanded. Links stay unresolved."""
    return Path(os.path.abspath(os.path.expanduser(text)))


def nearest_existing(path: Path) -> Path:
    """`path` if it exists, or else its nearest ancestor that does."""
    return next(item for item in (path, *path.parents) if os.path.lexists(item))


def cache_dir(part: str) -> Path:
    """Create and return a folder of the cache. It is private, unless the user has shared the cache with a group."""
    root = cache_root()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (root / part).mkdir(mode=0o700)
            (root / part / MARKER).touch()
            if root.stat().st_mode & _SHARED == _SHARED:
                (root / part).chmod(0o700 | _SHARED)
        if not _is_usable(root / part):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        message = f"The cache at {root} cannot be written: {error.strerror}."
        raise StepFailed("cache-unusable", message, _CACHE_FIX) from error
    return root / part


def unquoted_folder() -> Path:
    """A private folder that outlives the run and whose path needs no quoting: in the cache, or else temporary."""
    if is_safe_in_builds(cache_root()):
        return cache_dir("tools")
    parent = _temporary_folder()
    return _temporary_root(parent if is_safe_in_builds(parent) else Path("/tmp"))


def size_limit() -> int:
    return parse_size(os.environ.get("EXTINSTALL_CACHE_SIZE") or _DEFAULT_LIMIT, "EXTINSTALL_CACHE_SIZE")


def parse_size(text: str, origin: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if match is None:
        raise UsageError("bad-usage", f"{origin} is '{text}', which is not a size.", "Write one as 500MB or 10GB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def mark_used(entry: Path) -> Path:
    """Note that a cache entry is in use, so that others are pruned first."""
    with contextlib.suppress(OSError):
        os.utime(entry)
    return entry


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """Yield a folder under TMPDIR that is removed afterwards; under /tmp if that path would need quoting."""
    with contextlib.ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="extinstall-", dir=_temporary_folder())).resolve()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if not is_safe_in_builds(folder):
            # A link would not do: builds resolve their own folder.
            folder = Path(tempfile.mkdtemp(prefix="extinstall-", dir="/tmp"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def is_safe_in_builds(path: Path) -> bool:
    """Whether `path` works unquoted in a ninja file or a shell command."""
    return _SAFE_PATH.fullmatch(str(path)) is not None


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


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return stream_hash(stream, algorithm)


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


def stream_hash(stream: IO[bytes], algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm)
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    """A short, stable folder name for `parts`."""
    return hashlib.sha256(repr(parts).encode("utf-8", "surrogateescape")).hexdigest()[:16]


def json_digest(value: object) -> str:
    """The sha256 of a value that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def project_folders() -> Iterator[Path]:
    """The current folder and its parents, up to the first that has a pyproject.toml or a .git."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield folder
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return


def require_space(folder: Path) -> None:
    """Raise ENOSPC if the disk is all but full. A program that wrote there may have had no room to say so."""
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def _home_root() -> Path | None:
    """The cache's folder in the user's home; None if they have no home to write to."""
    import platformdirs

    try:
        root = Path(platformdirs.user_cache_dir("extinstall"))
    except RuntimeError:  # No HOME, and a user id without a name. An older platformdirs leaves the `~` in the path.
        return None
    if not root.is_absolute():
        return None
    nearest = nearest_existing(root)
    if not _is_usable(nearest):
        return None
    # Under `sudo -E`, root would run the tools in another user's cache, and leave files there that they cannot remove.
    return None if os.geteuid() == 0 and nearest.stat().st_uid != 0 else root


def _temporary_root(parent: Path) -> Path:
    """A cache folder under `parent` that only this user can write to. Anyone can take a name in /tmp first."""
    for suffix in ("", "-1", "-2"):
        root = parent / f"extinstall-cache-{os.geteuid()}{suffix}"
        with contextlib.suppress(OSError):
            root.mkdir(mode=0o700, exist_ok=True)
            status = root.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022:
                return root
    raise StepFailed("cache-unusable", f"Neither the home folder nor {parent} can hold a private cache.", _CACHE_FIX)


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError as error:
        fix = "Set TMPDIR to one. Give a read-only container `--tmpfs /tmp:exec`."
        raise StepFailed("io-error", "There is no temporary folder that can be written to.", fix) from error


def _is_usable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK | os.X_OK)
