"""Find a source's empty git submodules, and fetch them into the private copy."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from pathlib import Path
from typing import Collection, Iterator

from extinstall._util.archive import leads_outside
from extinstall._util.files import files_and_links, text_or_empty
from extinstall.reporting import CannotBuild, ExtinstallError, Finding, Reporter, StepFailed
from extinstall.source import git
from extinstall.source.checkout import check_out, origin_of
from extinstall.source.file_kinds import is_build_file
from extinstall.source.model import Source

_SUBMODULE_FIX = "Clone it with --recursive where its submodules can be reached, and install from that folder."


def fetch_submodules(tree: Path, offline: bool, only: Collection[str] | None = None) -> None:
    """Check out the empty submodules, recursively. With `only`, just those paths, if this revision declares them."""
    for path, url in declared_submodules(tree).items():
        if not path or (only is not None and path not in only) or any((tree / path).glob("*")):
            continue
        listed = git.ask(tree, "ls-tree", "HEAD", "--", path).split() if (tree / ".git").exists() else []
        if listed[1:2] != ["commit"]:
            if only is None:  # .gitmodules often outlives a submodule.
                continue
            raise CannotBuild("missing-submodule", f"The source lacks its submodule {path}.", _SUBMODULE_FIX)
        if leads_outside(tree / path, tree):
            raise CannotBuild(
                "bad-source", f"The folder of the submodule {path} is a link out of the source.", _SUBMODULE_FIX
            )
        try:
            check_out(_absolute_url(url, tree), listed[2], tree / path, offline)
        except StepFailed as failure:
            cause = failure.finding
            message = f"The submodule {path} could not be fetched: {cause.message}"
            raise StepFailed("missing-submodule", message, _SUBMODULE_FIX, cause.evidence) from failure
        fetch_submodules(tree / path, offline)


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
    """A fix with the git command that fills a submodule. Without a repository at `top`, it can only be cloned."""
    update = ["-C", str(top), "submodule", "update", "--init", "--recursive", path]
    words = update if (top / ".git").exists() else ["clone", "--recursive", url, str(top / path)]
    return f"To fetch it: {shlex.join(['git', *words])}"


def declared_submodules(tree: Path) -> dict[str, str]:
    """Map the path of each submodule in .gitmodules to its URL."""
    if not (tree / ".gitmodules").is_file():
        return {}
    entries = git.ask(tree, "config", "--null", "--list", "--file", ".gitmodules").split("\0")
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in entries)}
    return {
        path.rstrip("/"): settings.get(f"{key[: -len('path')]}url", "")
        for key, path in settings.items()
        if key.endswith(".path")
    }


def _absolute_url(url: str, tree: Path) -> str:
    origin = origin_of(tree)
    if url.startswith(("./", "../")):
        head, separator, path = origin.partition("://" if "://" in origin else ":")
        if not separator:
            return os.path.normpath(os.path.join(origin, url))
        return head + separator + posixpath.normpath(posixpath.join(path, url))
    if git.is_local(url) and origin and not git.is_local(origin):  # git refuses this too.
        raise StepFailed("fetch-failed", f"a remote repository may not name the local folder {url}.")
    return url
