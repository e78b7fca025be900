"""List the cache's entries, and delete the least recently used."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from extinstall._util.storage import MARKER, cache_root, has_cache_alone, size_limit

#: A reader of these has all that it needs once the file is open, so they can go while others work.
_SAFE_WHILE_SHARED = ("wheels", "results", "refused")


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    #: When it was last written or used, in seconds since the epoch.
    used: float

    @property
    def part(self) -> str:
        return self.path.parent.name


@dataclass(frozen=True)
class Pruned:
    removed: Sequence[Entry]
    #: Those that should have gone, but that a running extinstall may need.
    busy: Sequence[Entry]


def entries() -> list[Entry]:
    """The least recently used first. Only in folders that we made, in case the cache was put among other files."""
    parts = [marker.parent for marker in cache_root().glob(f"*/{MARKER}")]
    found = [_measure(path) for part in parts for path in part.iterdir() if path.name != MARKER]
    return sorted(filter(None, found), key=lambda entry: entry.used)


def prune(limit: int | None = None, before: float = 0) -> Pruned:
    """Down to `limit` bytes, or the cache's own limit; and whatever was last used `before` that time."""
    removed: list[Entry] = []
    busy: list[Entry] = []
    with has_cache_alone() as alone:
        found = entries()
        excess = sum(entry.size for entry in found) - (size_limit() if limit is None else limit)
        for entry in found:
            if excess <= 0 and entry.used >= before and limit != 0:
                break
            excess -= entry.size
            if alone or (entry.part in _SAFE_WHILE_SHARED and entry.path.is_file()):
                _delete(entry.path)
                removed.append(entry)
            else:
                busy.append(entry)
    return Pruned(removed, busy)


def _measure(path: Path) -> Entry | None:
    inner = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    stats = []
    for file in (path, *(() if path.is_symlink() else inner)):
        with contextlib.suppress(OSError):  # Another process may just have replaced it.
            stats.append(file.lstat())
    return Entry(path, sum(item.st_size for item in stats), max(item.st_mtime for item in stats)) if stats else None


def _delete(path: Path) -> None:
    """A folder first loses its name, so that half of it is never taken for the whole."""
    if path.is_dir() and not path.is_symlink():
        doomed = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
        path.rename(doomed / path.name)
        shutil.rmtree(doomed)
    else:
        path.unlink(missing_ok=True)
