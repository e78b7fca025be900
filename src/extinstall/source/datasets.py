"""Find the datasets in a folder from a sample of their files, so that the cost does not grow with their size."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Collection, Sequence

from extinstall.source.file_kinds import is_code

#: Data is large if it has more files or more bytes than this.
_LARGE_FILES, _LARGE_BYTES = 1000, 32 << 20
#: How many folders of large data, and how many entries of each, are searched for code.
_SAMPLE_FOLDERS, _SAMPLE_ENTRIES = 64, 2000
#: More subfolders than this, with no code beside them, are measured together: a dataset's classes or shards.
_MANY_FOLDERS = 16


def datasets_in(entries: Sequence[os.DirEntry[str]], candidates: Collection[str]) -> set[str]:
    """The names of those `candidates` among a folder's entries that are large and hold no code."""
    subfolders, by_suffix = [], defaultdict(list)
    for entry in (entry for entry in entries if entry.name in candidates):
        if entry.is_dir(follow_symlinks=False):
            subfolders.append(Path(entry))
        elif not entry.is_symlink() and not is_code(entry.name) and not entry.name.endswith(".py"):
            by_suffix[os.path.splitext(entry.name)[1]].append(entry)
    found = {entry.name for files in by_suffix.values() if _are_large(files) for entry in files}
    is_sharded = len(subfolders) > _MANY_FOLDERS and not any(is_code(entry.name) for entry in entries)
    if is_sharded and _hold_large_data(subfolders):
        return found.union(folder.name for folder in subfolders)
    return found.union(folder.name for folder in subfolders if _hold_large_data([folder]))


def is_large_file(path: Path) -> bool:
    return path.stat().st_size > _LARGE_BYTES


def _hold_large_data(folders: Sequence[Path]) -> bool:
    """Whether the folders are large and have no code."""
    queue, count, size, is_large = list(folders), 0, 0, False
    for searched, folder in enumerate(queue):  # The queue grows meanwhile.
        if is_large and searched >= _SAMPLE_FOLDERS:
            break
        entries = _sample(folder)
        if any(is_code(entry.name) for entry in entries) or os.path.exists(folder / "__init__.py"):
            return False
        queue += sorted(Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False))
        count += len(entries)
        size += sum(map(_size, entries)) if count <= _LARGE_FILES else 0
        is_large = count > _LARGE_FILES or size > _LARGE_BYTES
    return is_large


def _are_large(files: Sequence[os.DirEntry[str]]) -> bool:
    return len(files) > _LARGE_FILES or sum(map(_size, files)) > _LARGE_BYTES


def _sample(folder: Path) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(islice(entries, _SAMPLE_ENTRIES))
    return []


def _size(entry: os.DirEntry[str]) -> int:
    with contextlib.suppress(OSError):
        return entry.stat(follow_symlinks=False).st_size
    return 0
