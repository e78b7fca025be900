"""Put the observers into a build: environment/scripts/observer.c in every program, and observer_site.py in Python."""

from __future__ import annotations

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

from extinstall._util import process
from extinstall._util.files import copy_atomically
from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_dir, mark_used
from extinstall.build.observe.trace import Trace
from extinstall.environment.scripts import SCRIPTS
from extinstall.toolchain.activate import without_flags

#: Set for pip itself, whose reads do not shape the wheel. Its backend is observed.
MUTED = {"EXTINSTALL_MUTED": "1"}
#: A compiler cache would otherwise answer from its own notes, without a look at the headers.
_NO_SHORTCUTS = {"CCACHE_NODIRECT": "1", "CCACHE_NOINODECACHE": "1", "SCCACHE_DIRECT": "false"}
#: In this order, so that the observer logs a path as the build gave it.
_LIBRARIES = ("observer", "copy_on_write")
_SEEN_BYTES = 8 << 18  # SLOTS in observer.c.


@dataclass(frozen=True)
class Observer:
    #: Holds both observers and their log. It goes on the build's PYTHONPATH.
    folder: Path

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        libraries = (self.folder / f"{name}.so" for name in _LIBRARIES)
        preloads = [
            *(str(library) for library in libraries if library.exists()),
            *environ.get("LD_PRELOAD", "").split(),
        ]
        return {"LD_PRELOAD": " ".join(preloads), **_NO_SHORTCUTS}

    def trace(self) -> Trace:
        """All that has been logged so far."""
        with (self.folder / "seen").open("rb") as seen:
            lost_records = any(seen.read(8))
        begun = (self.folder / "sitecustomize.py").stat().st_ctime_ns
        return Trace.parse((self.folder / "log").read_bytes(), lost_records, begun)


def prepare_observer(work: Path, cc: Sequence[str]) -> Observer:
    """The observer of the build in `work`. The backend's hooks and pip add to one log, as they share one tree."""
    folder = work / "observer"
    if not folder.exists():
        folder.mkdir()
        for name in _LIBRARIES:
            if library := _compiled(name, cc, work):
                shutil.copyfile(library, folder / f"{name}.so")
        (folder / "seen").write_bytes(bytes(_SEEN_BYTES))
        (folder / "log").touch()
        time.sleep(0.01)  # File times are coarse, and this one must be later than those of the source's copy.
        shutil.copyfile(SCRIPTS / "observer_site.py", folder / "sitecustomize.py")
    return Observer(folder)


def _compiled(name: str, cc: Sequence[str], work: Path) -> Path | None:
    """Compile scripts/NAME.c into a cached library. None if that fails: the build then runs without it."""
    source, built = SCRIPTS / f"{name}.c", work / f"{name}.so"
    system = os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")
    library = cache_dir("tools") / f"{name}-{key_of(system, source.read_bytes())}.so"
    if not library.exists():
        program = without_flags(cc)  # The user's flags are for their own code.
        if not process.run([*program, "-xc", "-std=gnu99", "-O1", "-shared", "-fPIC", source, "-o", built, "-ldl"]).ok:
            return None
        copy_atomically(built, library)
    return mark_used(library)
