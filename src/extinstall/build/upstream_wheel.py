"""Fetch the wheel that upstream publishes for this target. A miss is never a failure."""

from __future__ import annotations

import contextlib
import re
import zipfile
import zlib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from extinstall._util.network import NETWORK_FIX, Artifact
from extinstall._util.storage import cache_dir, key_of, mark_used
from extinstall.environment.index import Index
from extinstall.reporting.errors import ExtinstallError, StepFailed
from extinstall.reporting.findings import Finding
from extinstall.reporting.redaction import redact


class UpstreamWheel:
    def __init__(self, url: str, index: Index, reuse: bool) -> None:
        """`reuse` allows an earlier download."""
        self.upstream, self.index, self.reuse = Artifact(url), index, reuse or index.offline
        # Not among the other downloads, where pip could take it for any torch.
        self.file = cache_dir("archives") / key_of(redact(url)) / self.upstream.name
        self._is_spent = False

    def find(self) -> Path | None:
        """None once it has been missed or rejected."""
        if self._is_spent:
            return None
        try:
            path = mark_used(self.file) if self.reuse and self.file.is_file() else self._fetch()
        except (ExtinstallError, OSError) as error:
            seen = (error.finding.message, *error.finding.evidence) if isinstance(error, ExtinstallError) else ()
            self._give_up(f"Upstream's {self.upstream.name} could not be had", seen or (str(error),))
            return None
        if path is None:
            self._give_up(f"Upstream's {self.upstream.name} is not here, and the network is not to be used", ())
            return None
        self.reuse = True
        self.index.reporter.step(f"Using upstream's {path.name}")
        return path

    def reject(self, cause: Finding) -> None:
        self.file.unlink(missing_ok=True)
        self._give_up(f"Upstream's {self.upstream.name} did not pass verification", (cause.message,))

    def _fetch(self) -> Path | None:
        index = self.index
        may_ask = self.upstream.local or not (index.offline or index.is_on("no-index"))
        artifact = self._mirrored() or (self.upstream if may_ask else None)
        if artifact is None:
            return None
        self.file.parent.mkdir(exist_ok=True)
        path = index.download(artifact, self.file)
        if not _is_wheel(path):  # Upstream's URL has no hash, and a proxy may answer it with a page of its own.
            self.file.unlink(missing_ok=True)
            raise StepFailed("fetch-failed", f"{artifact.url} is not a whole wheel.", NETWORK_FIX)
        return path

    def _mirrored(self) -> Artifact | None:
        """The very same file on the user's index, or among their --find-links."""
        with contextlib.suppress(ExtinstallError, ValueError):
            name, version = parse_wheel_filename(self.upstream.name)[:2]
            found = self.index.find(Requirement(f"{name}=={version}"), sdist=False)
            return found if found.name == self.upstream.name else None
        return None

    def _give_up(self, what: str, evidence: tuple[str, ...]) -> None:
        self._is_spent = True
        self.index.reporter.finding(Finding("no-upstream-wheel", f"{what}, so it is built here.", "", evidence, "note"))


def _is_wheel(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as bundle:
            info = [
                name for name in bundle.namelist() if re.fullmatch(r"[^/]+\.dist-info/(METADATA|RECORD|WHEEL)", name)
            ]
            return len(info) == 3 and bundle.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False
