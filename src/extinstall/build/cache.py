"""The wheel cache, local and in a team's store. A damaged entry or an unreachable store is only a warning."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import zipfile
import zlib
from functools import cached_property, partial
from pathlib import Path
from typing import ContextManager, Sequence

from extinstall._util.files import copy_atomically
from extinstall._util.hashing import file_hash
from extinstall._util.locking import CACHE_LOCKS, exclusive
from extinstall._util.storage import cache_dir, mark_used
from extinstall.build.leave_copy import InTree
from extinstall.build.observe.inputs import surroundings_of
from extinstall.build.store import Store, Unreachable
from extinstall.build.wheel import BuiltWheel
from extinstall.environment.staging import StagedWheel
from extinstall.model.inputs import UNOBSERVED, has_input
from extinstall.model.receipt import parse_inputs
from extinstall.model.settings import NO_STORE
from extinstall.plan.fingerprint import wheel_key
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter

FORMAT = 1
_MANIFEST = "entry.json"


class WheelCache:
    """The cache entry for one plan: a zip file that holds the wheel and a manifest."""

    def __init__(self, plan: Plan, earlier_packages: Sequence[StagedWheel], reporter: Reporter) -> None:
        """`earlier_packages` are those of the same command, which the build can import."""
        assert not plan.toolchain.missing, "the key holds the real tools, so they must have been fetched"
        self.plan, self.work, self.reporter = plan, plan.source.work, reporter
        self.key = wheel_key(plan, [item.distribution for item in earlier_packages])
        self.staged = [site for item in earlier_packages for site in item.sites]
        self.name = f"{plan.name}-{self.key}"
        location = plan.store.value if plan.store and plan.store.value != NO_STORE else None
        store = Store(location) if location else None
        self.store = None if store and store.is_remote and plan.options.offline else store

    @cached_property
    def file(self) -> Path:
        return cache_dir("wheels") / f"{self.name}.zip"

    def one_builder(self) -> ContextManager[object]:
        """Lock this entry, so that a second extinstall waits for the wheel instead of building it too."""
        waiting = partial(self.reporter.step, "Waiting for another extinstall, which is building the same wheel")
        return exclusive(cache_dir(CACHE_LOCKS) / self.name, waiting)

    def find(self) -> BuiltWheel | None:
        """The wheel from the local cache, else from the team's store. Whichever of the two lacks it gets a copy."""
        folder = Path(tempfile.mkdtemp(prefix="cached-", dir=self.work))
        built = self._read(mark_used(self.file), folder, "the cache")
        if self.store is None:
            return built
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
            with contextlib.suppress(OSError):
                copy_atomically(folder / "entry", self.file)
        return built

    def keep(self, built: BuiltWheel) -> None:
        """Add a wheel to the local cache and to the store. It must have passed verification."""
        if has_input(built.inputs, UNOBSERVED):  # It could never be a hit.
            return
        if built.in_tree.outputs:  # It may need them, and they are in one checkout only.
            return
        entry = self.work / "entry"
        try:
            write_entry(built, self.key, entry)
            copy_atomically(entry, self.file)
        except OSError as error:
            self._warn(f"The wheel could not be kept in the cache: {error.strerror}.", "Check its free space.")
            return
        try:
            if self.store:
                self.store.put(entry, self.file.name)
        except Unreachable as error:
            self._give_up_store("written", error)

    def reject(self, cause: Finding) -> None:
        """Delete the local entry, whose wheel failed verification, and warn."""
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
        if changes := surroundings_of(self.plan, built.distribution, self.staged).changes(built.inputs or {}):
            self.reporter.step(f"The wheel in {origin} is out of date: {changes[0]}")
            return None
        if self.plan.checkout and built.in_tree.has_outputs:
            self.reporter.step(f"The wheel in {origin} is not enough for -e: its build also writes into the folder")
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


def write_entry(built: BuiltWheel, key: str, destination: Path) -> None:
    name = built.wheel.name
    manifest = {"format": FORMAT, "key": key, "wheel": name, "sha256": file_hash(built.wheel), "cuda": built.declared}
    manifest.update(prefix=str(built.prefix), inputs=built.inputs, variables=built.variables, compiled=built.compiled)
    manifest.update(writes_in_tree=built.in_tree.has_outputs)
    with zipfile.ZipFile(destination, "w") as bundle:
        bundle.writestr(_MANIFEST, json.dumps(manifest))
        bundle.write(built.wheel, name)


def read_entry(path: Path, key: str, folder: Path) -> BuiltWheel:
    """Extract an entry's wheel into `folder`. Raises ValueError if the entry is damaged or has another key."""
    try:
        with zipfile.ZipFile(path) as bundle:
            manifest = json.loads(bundle.read(_MANIFEST))
            if manifest["format"] != FORMAT or manifest["key"] != key:
                raise ValueError("it has another format or another key")
            wheel = folder / Path(manifest["wheel"]).name
            with bundle.open(manifest["wheel"]) as reader, wheel.open("wb") as writer:
                shutil.copyfileobj(reader, writer)
        if file_hash(wheel) != manifest["sha256"]:
            raise ValueError("its wheel does not have the recorded hash")
        declared = {str(name): bool(cuda) for name, cuda in manifest["cuda"].items()}
        inputs, variables = parse_inputs(manifest.get("inputs")), list(map(str, manifest.get("variables", ())))
        compiled = None if manifest.get("compiled") is None else list(map(str, manifest["compiled"]))
        prefix, in_tree = Path(manifest["prefix"]), InTree(has_outputs=bool(manifest.get("writes_in_tree")))
        return BuiltWheel(
            wheel, declared, prefix, inputs=inputs, variables=variables, compiled=compiled, in_tree=in_tree
        )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"it is damaged ({error})") from error
