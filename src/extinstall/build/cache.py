"""Look for a plan's wheel before building it, and keep it afterwards. No fault here fails an install."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import ContextManager, Sequence

from extinstall._util.locking import exclusive
from extinstall._util.storage import atomic_path, cache_dir, mark_used
from extinstall.build.cache_entry import read_entry, write_entry
from extinstall.build.model import BuiltWheel
from extinstall.build.store import Store, Unreachable
from extinstall.environment.distributions import Distribution
from extinstall.plan.key import wheel_key
from extinstall.plan.model import Plan
from extinstall.reporting.findings import Finding
from extinstall.reporting.reporter import Reporter


class WheelCache:
    def __init__(self, plan: Plan, work: Path, reporter: Reporter, beside: Sequence[Distribution]) -> None:
        self.work, self.reporter, self.key = work, reporter, wheel_key(plan, beside)
        self.file = cache_dir("wheels") / f"{plan.name}-{self.key}.zip"
        location = plan.request.store or os.environ.get("EXTINSTALL_STORE")
        is_remote = location is not None and "://" in location and not location.startswith("file:")
        self.store = Store(location) if location and not (is_remote and plan.request.offline) else None
        self._asked_store = False

    def one_builder(self) -> ContextManager[object]:
        """Whoever comes second waits, and then finds the wheel."""
        waiting = partial(self.reporter.step, "Waiting for another extinstall, which is building the same wheel")
        return exclusive(cache_dir("locks") / self.file.stem, waiting)

    def find(self) -> BuiltWheel | None:
        """The store is asked only the first time."""
        folder = Path(tempfile.mkdtemp(prefix="cached-", dir=self.work))
        built = self._read(mark_used(self.file), folder, "the cache")
        if self.store is None or self._asked_store:
            return built
        self._asked_store = True
        try:
            if built is not None and not self.store.has(self.file.name):
                self.store.put(self.file, self.file.name)
            if built is not None or not self.store.get(self.file.name, folder / "entry"):
                return built
        except Unreachable as error:
            self._give_up_store("used", error)
            return built
        built = self._read(folder / "entry", folder, self.store.location)
        if built is not None:
            with contextlib.suppress(OSError), atomic_path(self.file) as kept:
                shutil.copyfile(folder / "entry", kept)
        return built

    def keep(self, built: BuiltWheel) -> None:
        """Only for a wheel that has passed verification."""
        entry = self.work / "entry"
        try:
            write_entry(built, self.key, entry)
            with atomic_path(self.file) as kept:
                shutil.copyfile(entry, kept)
        except OSError as error:
            self._warn(f"The wheel could not be kept in the cache: {error.strerror}.", "Check its free space.")
            return
        try:
            if self.store:
                self.store.put(entry, self.file.name)
        except Unreachable as error:
            self._give_up_store("written", error)

    def reject(self, cause: Finding) -> None:
        self.file.unlink(missing_ok=True)
        self._warn("The cached wheel did not pass verification, so it is built here.", "", cause.message)

    def _read(self, entry: Path, folder: Path, origin: str) -> BuiltWheel | None:
        try:
            built = read_entry(entry, self.key, folder)
        except FileNotFoundError:
            return None
        except (ValueError, OSError) as error:
            with contextlib.suppress(OSError):
                entry.unlink()
            self._warn(f"The entry for this build in {origin} cannot be used, and will be replaced.", "", str(error))
            return None
        self.reporter.step(f"Using {built.wheel.name} from {origin}")
        return built

    def _give_up_store(self, verb: str, error: Unreachable) -> None:
        assert self.store is not None
        message = f"The store {self.store.location} cannot be {verb}, so this run goes on without it."
        self._warn(message, "Check its address and your access to it.", str(error))
        self.store = None

    def _warn(self, message: str, fix: str, *evidence: str) -> None:
        self.reporter.finding(Finding("cache-unusable", message, fix, evidence, "warning"))
