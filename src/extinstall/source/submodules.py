"""Fill a tree's git submodules, through the same cache as any other repository."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path
from typing import Collection

from extinstall._util.archive import leads_outside
from extinstall.reporting import CannotBuild, StepFailed
from extinstall.source import git
from extinstall.source.checkout import check_out, origin_of

_FIX = "Clone it with --recursive where its submodules can be reached, and install from that folder."


def fetch_submodules(tree: Path, offline: bool, only: Collection[str] | None = None) -> None:
    """Check out the empty submodules, recursively. With `only`, just those paths, if this revision declares them."""
    for path, url in _declared_urls(tree).items():
        if not path or (only is not None and path not in only) or any((tree / path).glob("*")):
            continue
        listed = git.ask(tree, "ls-tree", "HEAD", "--", path).split() if (tree / ".git").exists() else []
        if listed[1:2] != ["commit"]:
            if only is None:  # .gitmodules often outlives a submodule.
                continue
            raise CannotBuild("missing-submodule", f"The source lacks its submodule {path}.", _FIX)
        if leads_outside(tree / path, tree):
            raise CannotBuild("bad-source", f"The folder of the submodule {path} is a link out of the source.", _FIX)
        try:
            check_out(_absolute_url(url, tree), listed[2], tree / path, offline)
        except StepFailed as failure:
            cause = failure.finding
            message = f"The submodule {path} could not be fetched: {cause.message}"
            raise StepFailed("missing-submodule", message, _FIX, cause.evidence) from failure
        fetch_submodules(tree / path, offline)


def _declared_urls(tree: Path) -> dict[str, str]:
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
