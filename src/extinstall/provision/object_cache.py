"""Find or fetch ccache or sccache. A build can do without."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

from extinstall.errors import StepFailed, UsageError
from extinstall.findings import Finding
from extinstall.locking import locked
from extinstall.provision.conda import Conda
from extinstall.storage import cache_dir, published, used

_VARIABLE = "EXTINSTALL_OBJECT_CACHE"
_SCCACHE_STORES = ("BUCKET", "DIR", "CONF", "REDIS", "MEMCACHED", "GCS_BUCKET", "AZURE", "WEBDAV", "GHA", "OSS_BUCKET")
#: A machine with no network should not wait for one in every build.
_RETRY_AFTER = 24 * 3600


def find_object_cache(conda: Conda) -> Path | None:
    shared = any(name.startswith(tuple(f"SCCACHE_{store}" for store in _SCCACHE_STORES)) for name in os.environ)
    name = os.environ.get(_VARIABLE) or ("sccache" if shared else "ccache")
    if name not in ("ccache", "sccache", "off"):
        raise UsageError("bad-usage", f"{_VARIABLE} is '{name}'.", "Set it to ccache, sccache or off.")
    try:
        return None if name == "off" else Path(shutil.which(name) or _fetched(name, conda))
    except StepFailed as failure:
        message = f"{name} could not be had, so a later build will compile every file again."
        fix = f"Install {name}, or set {_VARIABLE}=off."
        conda.index.reporter.finding(Finding("cache-unusable", message, fix, (failure.finding.message,), "note"))
        return None


def _fetched(name: str, conda: Conda) -> Path:
    folder = cache_dir("tools") / f"{name}-{os.uname().machine}"
    failed = folder.with_name(f"{folder.name}.failed")
    with locked(folder.parent):
        if not folder.is_dir():
            if conda.index.offline or (failed.exists() and time.time() - failed.stat().st_mtime < _RETRY_AFTER):
                raise StepFailed("fetch-failed", "It is not in the cache, and there is or lately was no network.")
            conda.index.reporter.step(f"Fetching {name} from conda-forge")
            try:
                files = [conda.index.download(item, conda.work / item.name) for item in conda.solve([name])]
            except StepFailed:
                failed.touch()
                raise
            with published(folder) as fresh:
                conda.extract(files, fresh)
    return used(folder) / "bin" / name
