"""Tell the object cache which headers exist, as ccache itself checks only those that it found last time.

Without this, a new header that hides another, or that `__has_include` asks for, would leave an old object in use.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Iterator, NamedTuple

from extinstall._util.files import text_or_empty
from extinstall._util.hashing import key_of
from extinstall.build.compile.call import Call, tidy

_NO_HEADERS = (".py", ".pyc", ".pyi", ".md", ".rst", ".log", ".json", ".o", ".d", ".a", ".so", ".ninja")
_LARGEST_READ = 1 << 20  # bytes


class Folder(NamedTuple):
    #: Of the names of all files below it.
    digest: str
    #: It is the project's own, and a file outside it may be included from it: by `../`, or through a link.
    reaches_out: bool


class HeaderNames:
    """The names of the files that the compiles of one build could include."""

    def __init__(self, tree: Path, top: Path) -> None:
        """`tree` is the project's folder, and `top` holds it and the mirror of the folders above it."""
        self._tree, self._top, self._lock = tree, top, threading.Lock()
        #: Each folder that has been searched so far.
        self.folders: dict[Path, Folder] = {}

    def digest(self, call: Call) -> str:
        """The rest of the project counts only if it can be reached, since a feature may add a submodule to it."""
        searched = [*call.include_folders, *(file.parent for file in call.first_files)]
        with self._lock:
            folders = [self._folder(tidy(path)) for path in searched]
            if any(folder.reaches_out for folder in folders) or any("../" in macro for macro in call.values("-D")):
                folders.append(self._folder(self._tree))
        return key_of([folder.digest for folder in folders])

    def _folder(self, path: Path) -> Folder:
        if path not in self.folders:
            is_own = self._top in (path, *path.parents)
            names = sorted(_names(path, follow_links=not is_own))  # The mirror's links lead to the whole disk.
            reaches_out = is_own and path != self._tree and any(_may_reach_out(path / name) for name in names)
            self.folders[path] = Folder(key_of(names), reaches_out)
        return self.folders[path]


def _names(top: Path, follow_links: bool) -> Iterator[str]:
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=follow_links):
        seen.add(os.path.realpath(folder))
        kept = (name for name in sorted(folders) if not name.startswith(".") and not name.endswith(".egg-info"))
        folders[:] = [name for name in kept if os.path.realpath(os.path.join(folder, name)) not in seen]
        below = os.path.relpath(folder, top)
        files += [name for name in folders if not follow_links and os.path.islink(os.path.join(folder, name))]
        yield from (f"{below}/{name}" for name in files if not name.startswith(".") and not name.endswith(_NO_HEADERS))


def _may_reach_out(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and (path.stat().st_size > _LARGEST_READ or "../" in text_or_empty(path)))
