"""A team's shared store of wheel cache entries: a folder, or any URL that fsspec can reach."""

from __future__ import annotations

import contextlib
import shutil
import uuid
from functools import cached_property
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import unquote

from extinstall._util.files import absolute_path, copy_atomically

#: With the default timeouts and retries, a store that is down would cost minutes.
_S3_LIMITS = {"connect_timeout": 5, "read_timeout": 30, "retries": {"max_attempts": 1}}


class Unreachable(Exception):
    """The store could not be read or written."""


class Store:
    def __init__(self, location: str) -> None:
        self.location = location
        self.is_remote = "://" in location and not location.startswith("file:")
        path = unquote(location[len("file://") :]) if location.startswith("file://") else location
        self._folder = absolute_path(path) if path and "://" not in path else None

    def get(self, name: str, destination: Path) -> bool:
        """Copy an entry to `destination`. Returns False if the store has no such entry."""
        with _as_unreachable(), contextlib.suppress(FileNotFoundError):
            if self._folder:
                shutil.copyfile(self._folder / name, destination)
            else:
                system, root = self._remote
                system.get_file(f"{root}/{name}", str(destination))
            return True
        return False

    def has(self, name: str) -> bool:
        with _as_unreachable():
            if self._folder:
                return (self._folder / name).is_file()
            system, root = self._remote
            return bool(system.exists(f"{root}/{name}"))

    def put(self, source: Path, name: str) -> None:
        with _as_unreachable():
            if self._folder:
                self._folder.mkdir(exist_ok=True)  # No parents: that would hide a share that is not mounted.
                copy_atomically(source, self._folder / name)
                return
            system, root = self._remote
            if "s3" in system.protocol:  # An upload to S3 is atomic already.
                system.put_file(str(source), f"{root}/{name}")
            else:
                partial_name = f"{root}/.partial-{uuid.uuid4().hex}"
                system.put_file(str(source), partial_name)
                system.mv(partial_name, f"{root}/{name}")

    @cached_property
    def _remote(self) -> tuple[Any, str]:
        """The fsspec file system, and the store's path in it."""
        import fsspec

        is_s3 = self.location.startswith(("s3://", "s3a://"))
        system, root = fsspec.core.url_to_fs(self.location, **({"config_kwargs": _S3_LIMITS} if is_s3 else {}))
        if is_s3:
            system.retries = 1
        return system, root.rstrip("/")


@contextlib.contextmanager
def _as_unreachable() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unreachable("it needs fsspec beside extinstall, and s3fs for a bucket") from error
    except Exception as error:  # Each back end has errors of its own.
        raise Unreachable(f"{type(error).__name__}: {error}") from error
