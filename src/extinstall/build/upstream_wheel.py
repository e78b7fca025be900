"""Download the wheel that upstream publishes for this target. If that fails, the source is built instead."""

from __future__ import annotations

import contextlib
import re
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from extinstall._util.archive import reading
from extinstall._util.network import Artifact
from extinstall._util.storage import mark_used
from extinstall.environment.index import Index
from extinstall.reporting import ExtinstallError, Finding, StepFailed

_REQUIRED_FILE = re.compile(r"[^/]+\.dist-info/(METADATA|RECORD|WHEEL)")


def download_upstream_wheel(url: str, index: Index, reuse: bool) -> Path | None:
    """Download the wheel at `url`, or report a note and return None. `reuse` allows an earlier download."""
    wheel, file = Artifact(url), Artifact(url).cached
    try:
        path = mark_used(file) if (reuse or index.offline) and file.is_file() else _fetch(wheel, file, index)
    except (ExtinstallError, OSError) as error:
        said = (error.finding.message, *error.finding.evidence) if isinstance(error, ExtinstallError) else (str(error),)
        _give_up(url, "could not be had", said, index)
        return None
    index.reporter.step(f"Using upstream's {path.name}")
    return path


def reject_upstream_wheel(url: str, cause: Finding, index: Index) -> None:
    """Delete a downloaded wheel that failed verification, and report a note."""
    Artifact(url).cached.unlink(missing_ok=True)
    _give_up(url, "did not pass verification", (cause.message,), index)


def _fetch(wheel: Artifact, file: Path, index: Index) -> Path:
    mirrored = _on_the_index(wheel, index)
    if not (mirrored or wheel.local) and (index.offline or index.is_on("no-index")):
        raise StepFailed("fetch-failed", "It is not in the cache, and the network is not to be used.")
    path = index.download(mirrored or wheel, file)
    if not _is_wheel(path):  # Upstream's URL has no hash, and a proxy may answer it with a page of its own.
        file.unlink(missing_ok=True)
        raise StepFailed("fetch-failed", f"{(mirrored or wheel).url} is not a whole wheel.")
    return path


def _on_the_index(wheel: Artifact, index: Index) -> Artifact | None:
    """The wheel with the same file name on the user's index or among their --find-links, if there is one."""
    with contextlib.suppress(ExtinstallError, ValueError):
        name, version = parse_wheel_filename(wheel.name)[:2]
        found = index.find(Requirement(f"{name}=={version}"), sdist=False)
        return found if found.name == wheel.name else None
    return None


def _give_up(url: str, problem: str, evidence: tuple[str, ...], index: Index) -> None:
    message = f"Upstream's {Artifact(url).name} {problem}, so a build of the source is needed."
    index.reporter.finding(Finding("no-upstream-wheel", message, "", evidence, "note"))


def _is_wheel(path: Path) -> bool:
    with contextlib.suppress(StepFailed), reading(path), zipfile.ZipFile(path) as bundle:
        required = [name for name in bundle.namelist() if _REQUIRED_FILE.fullmatch(name)]
        return len(required) == 3 and bundle.testzip() is None
    return False
