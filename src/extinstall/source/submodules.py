"""Find the submodules that a user's clone left empty, and fetch them into the private copy."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Iterator

from extinstall._util.storage import files_and_links, text_or_empty
from extinstall.reporting import ExtinstallError, Finding, Reporter
from extinstall.source.checkout import declared_submodules, fetch_submodules
from extinstall.source.file_kinds import is_build_file
from extinstall.source.model import Source


def empty_submodules(source: Source) -> list[str]:
    """The empty submodules of a folder that a build file names. Others, such as a theme for its docs, do not matter."""
    declared = declared_submodules(source.root) if source.location.kind == "folder" else {}
    empty = [path for path in declared if path and not any((source.root / path).glob("*"))]
    files = (path for path in files_and_links(source.root) if is_build_file(path.name)) if empty else ()
    words = set(re.findall(r"[\w.-]+", "\n".join(map(text_or_empty, files))))
    return [path for path in empty if os.path.basename(path) in words]


def fill_submodules(source: Source, offline: bool, reporter: Reporter) -> None:
    """Fetch each of `empty_submodules`, or else warn at once. The build goes on, as it may not need that one."""
    for path in empty_submodules(source):
        reporter.step(f"The submodule {path} is empty, so it is fetched for this build")
        try:
            fetch_submodules(source.root, offline, only=[path])
        except ExtinstallError as error:
            message = (
                f"The submodule {path} is empty and could not be fetched. Until it is, every install builds again."
            )
            fix = _fetch_command(Path(source.location.where), path, declared_submodules(source.root)[path])
            reporter.finding(Finding("missing-submodule", message, fix, (error.finding.message,), "warning"))


def unfilled_in_checkout(source: Source) -> Iterator[Finding]:
    """Warn of each of `empty_submodules`, for an install that imports from the user's folder and not from the copy."""
    for path in empty_submodules(source):
        message = f"The submodule {path} is empty in the folder that -e imports from."
        fix = _fetch_command(Path(source.location.where), path, declared_submodules(source.root)[path])
        yield Finding("missing-submodule", message, fix, severity="warning")


def has_fetched_submodules(source: Source) -> bool:
    """Whether the copy of a folder holds a submodule that is empty in the folder itself."""
    paths = declared_submodules(source.root) if source.location.kind == "folder" else {}
    return any(any((source.root / x).glob("*")) and not any(Path(source.location.where, x).glob("*")) for x in paths)


def advice_for_empty(folder: Path) -> Iterator[str]:
    """The command that fills `folder`, if it is an empty submodule of a repository above it."""
    for top in folder.parents if not any(folder.glob("*")) else ():
        if url := declared_submodules(top).get(str(folder.relative_to(top))):
            yield f"It is an empty submodule. {_fetch_command(top, str(folder.relative_to(top)), url)}"


def _fetch_command(top: Path, path: str, url: str) -> str:
    """A folder that was downloaded as an archive has no repository to say which commit it wants."""
    update = ["-C", str(top), "submodule", "update", "--init", "--recursive", path]
    words = update if (top / ".git").exists() else ["clone", "--recursive", url, str(top / path)]
    return f"To fetch it: {shlex.join(['git', *words])}"
