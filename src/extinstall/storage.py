"""Where extinstall keeps its own files: the cache, and one scratch folder a run."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

from extinstall.errors import StepFailed

#: The origin of a tool that we fetched.
FROM_CACHE = "the cache"

# torch writes paths into ninja files and shell commands without quoting them.
_SAFE_PATH = re.compile(r"[\w/.+@-]+", re.ASCII)


def cache_root() -> Path:
    import platformdirs

    root = os.environ.get("EXTINSTALL_CACHE_DIR") or platformdirs.user_cache_dir("extinstall")
    return Path(os.path.abspath(os.path.expanduser(root)))


def cache_dir(part: str) -> Path:
    """A folder of the cache, created private to this user."""
    root = cache_root()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / part).mkdir(exist_ok=True)
    except OSError as error:
        raise StepFailed(
            "cache-unusable",
            f"The cache at {root} cannot be written: {error.strerror}.",
            "Set EXTINSTALL_CACHE_DIR to a folder that you can write to.",
        ) from error
    return root / part


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder under TMPDIR that is removed afterwards, with a name that is safe in a build."""
    with contextlib.ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="extinstall-")).resolve()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if not is_safe_in_builds(folder):
            # A link would not do: builds resolve their own folder.
            folder = Path(tempfile.mkdtemp(prefix="extinstall-", dir="/tmp"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def is_safe_in_builds(path: Path) -> bool:
    return _SAFE_PATH.fullmatch(str(path)) is not None


@contextlib.contextmanager
def published(destination: Path) -> Iterator[Path]:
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


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` against other extinstall processes. The lock leaves no file and dies with us."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    """A short, stable folder name for `parts`."""
    return hashlib.sha256(repr(parts).encode("utf-8", "surrogateescape")).hexdigest()[:16]
