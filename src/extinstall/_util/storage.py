"""extinstall's own folders: the cache, and scratch space."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Iterator

from extinstall._util.files import absolute_path, nearest_existing
from extinstall.reporting import Finding, StepFailed, UsageError

#: Marks a folder as ours to prune.
MARKER = ".made-by-extinstall"
_DEFAULT_LIMIT = "10GB"
#: The mode of a cache shared with `chmod g+rwxs`. Group write alone proves nothing: a common umask grants it.
_SHARED = stat.S_IRWXG | stat.S_ISGID
_CACHE_FIX = "Set EXTINSTALL_CACHE_DIR to a folder that you can write to."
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
