"""Check out a revision through a cached mirror."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from extinstall import process
from extinstall.errors import StepFailed
from extinstall.findings import redact
from extinstall.storage import cache_dir, key_of, locked

# A git hook exports the first three, and they would turn our commands on the user's repository.
GIT_ENV = {"GIT_DIR": None, "GIT_WORK_TREE": None, "GIT_INDEX_FILE": None, "GIT_TERMINAL_PROMPT": "0"}
_DEFAULT_BRANCH = "refs/extinstall/default"


def check_out(url: str, ref: str | None, tree: Path, offline: bool) -> str:
    """Make `tree` a checkout of `ref`, with the history that version tools read. Returns the commit."""
    if shutil.which("git") is None:
        raise StepFailed(
            "fetch-failed",
            f"git is needed to fetch {url}, and is not installed.",
            "Install git, or use --source PATH.",
        )
    mirror = cache_dir("git") / key_of(redact(url))
    mirror.mkdir(exist_ok=True)
    with locked(mirror):
        _must(mirror, "init", "--bare", "--quiet")
        commit = _resolve(mirror, url, ref, offline and not _is_local(url))
        _must(mirror, "clone", "--quiet", "--shared", "--no-checkout", ".", tree)
    _must(tree, "checkout", "--quiet", "--detach", commit)
    _must(tree, "remote", "set-url", "--", "origin", url)  # Submodule URLs may be relative to it.
    return commit


def fetch_submodules(tree: Path, offline: bool) -> None:
    if (tree / ".gitmodules").is_file():
        local_only = ["-c", "protocol.allow=never", "-c", "protocol.file.allow=user"] if offline else []
        result = _git(tree, *local_only, "submodule", "update", "--init", "--recursive", "--quiet")
        if not result.ok:
            raise StepFailed(
                "missing-submodule",
                "The repository's submodules could not be fetched.",
                "Clone it with --recursive where they can be reached, and install from that folder.",
                result.tail(),
            )


def head_of(folder: Path) -> str | None:
    """The commit that `folder` has checked out, if it is the top of a repository."""
    return _commit(folder, "HEAD") if (folder / ".git").exists() else None


def _resolve(mirror: Path, url: str, ref: str | None, offline: bool) -> str:
    name = ref or _DEFAULT_BRANCH
    commit = _commit(mirror, name)
    # A commit never changes; a branch or a tag may have moved.
    if commit and (offline or (len(name) >= 7 and commit.startswith(name))):
        return commit
    if offline:
        raise StepFailed(
            "fetch-failed",
            f"{url} at {ref or 'its default branch'} is not in the cache, and --offline forbids fetching it.",
            "Run once without --offline, or use --source PATH.",
        )
    specs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"] + ([] if ref else [f"+HEAD:{name}"])
    result = _git(mirror, "fetch", "--quiet", "--prune", "--update-shallow", "--", url, *specs)
    if not result.ok:
        raise StepFailed(
            "fetch-failed",
            f"git could not fetch {url}.",
            "Check the network and git's proxy settings, or build a local copy with --source PATH.",
            result.tail(),
        )
    if name.startswith("refs/") and ref:  # Such as a pull request's head.
        _git(mirror, "fetch", "--quiet", "--", url, f"+{name}:{name}")
    elif re.fullmatch(r"[0-9a-f]{40}", name) and not _commit(mirror, name):  # On no branch.
        _git(mirror, "fetch", "--quiet", "--", url, f"{name}:refs/extinstall/{name}")
    elif name == "HEAD":
        return _resolve(mirror, url, None, offline)
    commit = _commit(mirror, name)
    if commit is None:
        raise StepFailed(
            "fetch-failed",
            f"{url} has no commit, tag or branch '{ref}'.",
            "List them with `git ls-remote URL`.",
        )
    return commit


def _is_local(url: str) -> bool:
    return url.startswith("file:") or os.path.isabs(url)


def _commit(repository: Path, name: str) -> str | None:
    result = _git(repository, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    return result.stdout.strip() if result.ok else None


def _git(repository: Path, *arguments: str | Path) -> process.Result:
    return process.run(["git", *arguments], env=GIT_ENV, cwd=repository)


def _must(repository: Path, *arguments: str | Path) -> None:
    result = _git(repository, *arguments)
    if not result.ok:
        raise StepFailed(
            "fetch-failed",
            f"`git {arguments[0]}` failed in {repository}.",
            f"Check the free disk space. If the cache is damaged, delete {cache_dir('git')}.",
            result.tail(),
        )
