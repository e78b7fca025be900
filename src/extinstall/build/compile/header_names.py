"""Tell the object cache which headers exist, as ccache itself checks only those that it found last time.

Without this, a new header that hides another, or that `__has_include` asks for, would leave an old object in use.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from extinstall._util.storage import key_of
from extinstall.build.compile.call import Call

_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_NO_HEADERS = (".py", ".pyc", ".pyi", ".md", ".rst", ".log", ".json", ".o", ".d", ".a", ".so", ".ninja")


class HeaderNames:
    """The names of the files that the compiles of one build could include."""

    def __init__(self, tree: Path, fixed: Sequence[Path], environ: Mapping[str, str]) -> None:
        """`tree` is the source. The `fixed` folders change only with a version that is part of the key."""
        self._tree, self._fixed, self._lock = tree, fixed, threading.Lock()
        named = (entry for name in _SEARCH_VARIABLES for entry in environ.get(name, "").split(os.pathsep) if entry)
        self._always = [tree, *map(Path, named), Path("/usr/local/include")]
        #: The digest of each folder that has been searched so far.
        self.folders: dict[Path, str] = {}

    def digest(self, call: Call) -> str:
        named = [*call.paths("-I", "-isystem", "-iquote", "-idirafter"), *([call.source.parent] if call.source else [])]
        varying = (path for path in named if not any(fixed in (path, *path.parents) for fixed in self._fixed))
        with self._lock:
            return key_of(*map(self._digest_of, (*self._always, *varying)))

    def _digest_of(self, folder: Path) -> str:
        if folder not in self.folders:
            self.folders[folder] = key_of(sorted(self._names(folder)))
        return self.folders[folder]

    def _names(self, top: Path) -> Iterator[str]:
        for folder, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not name.startswith(".") and not name.endswith(".egg-info")]
            names = (name for name in files if not name.startswith(".") and not name.endswith(_NO_HEADERS))
            yield from (os.path.relpath(os.path.join(folder, name), top) for name in names)
