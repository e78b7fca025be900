"""A private checkout of a revision, through a mirror of its repository in the cache."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from extinstall._util import process
from extinstall._util.hashing import key_of
from extinstall._util.locking import locked_entry
from extinstall._util.storage import cache_dir
from extinstall.reporting import Reporter, StepFailed, redact, without_login
from extinstall.source import git

_DEFAULT_BRANCH = "refs/extinstall/default"
#: The git setting that holds a checkout's URL with its login. `origin` has none: builds print it, and compile it in.
_ORIGIN = "extinstall.origin"


def check_out(url: str, ref: str | None, tree: Path, offline: bool) -> str:
    """Make `tree` a checkout of `ref`. Returns the commit."""
    if shutil.which("git") is None:
        message = f"git is needed to fetch {url}, and is not installed."
        raise StepFailed("fetch-failed", message, "Install git, or use --source PATH.")
    if not url or url.startswith("-") or (ref or "").startswith("-"):
        message = f"'{url}'{f' at {ref}' if ref else ''} is no repository that git can be asked for."
        raise StepFailed("fetch-failed", message, "A URL or a ref must not be empty or start with '-'.")
    if ref and os.path.isdir(url):  # Such a ref as HEAD~1 or origin/main means something only there.
        ref = git.commit_of(Path(url), ref) or ref
    offline = offline and not git.is_local(url)
    mirror = cache_dir("git") / key_of(redact(url))
    mirror.mkdir(exist_ok=True)
    with locked_entry(mirror, Reporter()) as lock:
        if lock.held:
            for leftover in (*mirror.glob("*.lock"), *mirror.glob("refs/**/*.lock")):
                leftover.unlink()  # Left by a git that was killed.
        try:
            return _check_out(mirror, url, ref, tree, offline)
        except StepFailed:
            if offline or not _is_damaged(mirror, ref):
                raise
        for path in (*mirror.iterdir(), *(tree.iterdir() if tree.is_dir() else ())):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        return _check_out(mirror, url, ref, tree, offline)


def origin_of(tree: Path) -> str:
    """Where a checkout or a clone came from; empty if that is unknown."""
    return git.ask(tree, "config", _ORIGIN).strip() or git.ask(tree, "config", "remote.origin.url").strip()


def _check_out(mirror: Path, url: str, ref: str | None, tree: Path, offline: bool) -> str:
    _run_or_fail(mirror, "init", "--bare", "--quiet", bare=True)
    commit = _resolve(mirror, url, ref, offline)
    _run_or_fail(mirror, "pack-refs", "--all", bare=True)
    # A repository that borrows the mirror's objects. `git clone --shared` refuses to, from a shallow one.
    tree.mkdir(parents=True, exist_ok=True)
    _run_or_fail(tree, "init", "--quiet")
    git.borrow_objects(mirror, tree / ".git")
    for name in ("shallow", "packed-refs"):
        if (mirror / name).is_file():
            shutil.copyfile(mirror / name, tree / ".git" / name)
    _run_or_fail(tree, "checkout", "--quiet", "--force", "--detach", commit)
    _run_or_fail(tree, "remote", "add", "--", "origin", without_login(url))
    _run_or_fail(tree, "config", _ORIGIN, url)  # Submodule URLs may be relative to it.
    return commit


def _is_damaged(mirror: Path, ref: str | None) -> bool:
    """Whether the mirror fails `git fsck`. A killed fetch can leave a commit with no files and no ref to it."""
    commit = git.commit_of(mirror, ref or _DEFAULT_BRANCH, bare=True)
    return not all(_git(mirror, "fsck", "--no-dangling", *heads).ok for heads in {(), (commit,) if commit else ()})


def _resolve(mirror: Path, url: str, ref: str | None, offline: bool) -> str:
    name = ref or _DEFAULT_BRANCH
    commit = git.commit_of(mirror, name, bare=True)
    # A commit never changes; a branch or a tag may have moved.
    if commit and (offline or (len(name) >= 7 and commit.startswith(name))):
        return commit
    if offline:
        raise StepFailed(
            "fetch-failed",
            f"{url} at {ref or 'its default branch'} is not in the cache, and --offline forbids fetching it.",
            "Run once without --offline, or use --source PATH.",
        )
    listed = _git(mirror, "ls-remote", "--", url)
    if not listed.ok:
        raise _unreachable(url, listed)
    wanted = _advertised_ref(ref or "HEAD", listed.stdout) or (name if re.fullmatch("[0-9a-f]{40}", name) else None)
    if wanted:  # One commit is a small part of most repositories.
        kept = name if ref is None else wanted if wanted.startswith("refs/") else f"refs/extinstall/{wanted}"
        depth = ["--depth=1"] if commit is None or (mirror / "shallow").exists() else []
        fetched = _git(mirror, "fetch", "--quiet", "--no-tags", *depth, "--", url, f"+{wanted}:{kept}")
        if fetched.ok and (commit := git.commit_of(mirror, kept, bare=True)):
            if _needs_history(mirror, commit):
                _fetch_all(mirror, url)  # If this fails the build still works, under a made-up version.
            return commit
    if wanted or re.fullmatch(r"[0-9a-f]{4,39}", name):
        result = _fetch_all(mirror, url)
        if not result.ok:
            raise _unreachable(url, result)
        if commit := git.commit_of(mirror, name, bare=True):
            return commit
    raise StepFailed(
        "fetch-failed",
        f"{url} has no commit, tag or branch '{ref or 'HEAD'}'.",
        "List its tags and branches with `git ls-remote URL`.",
    )


def _advertised_ref(ref: str, listing: str) -> str | None:
    """Find `ref` in the output of `git ls-remote`: its full name, or the full hash of a tip that starts with it."""
    tips = {name: commit for commit, _, name in (line.partition("\t") for line in listing.splitlines())}
    named = [name for name in (ref, f"refs/tags/{ref}", f"refs/heads/{ref}") if name in tips]
    at_commit = [commit for commit in tips.values() if len(ref) >= 7 and commit.startswith(ref)]
    return next(iter(named + at_commit), None)


def _needs_history(mirror: Path, commit: str) -> bool:
    """Whether the project derives its version from the last git tag, and the mirror has no tag to derive it from."""
    files = ("setup.py", "setup.cfg", "pyproject.toml")
    uses_tags = _git(mirror, "grep", "-qE", "versioneer|setuptools.scm|hatch.vcs", commit, "--", *files).ok
    return uses_tags and not _git(mirror, "describe", "--tags", commit).ok


def _fetch_all(mirror: Path, url: str) -> process.Result:
    deepen = ["--unshallow"] if (mirror / "shallow").exists() else []
    specs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
    return _git(mirror, "fetch", "--quiet", *deepen, "--", url, *specs)


def _unreachable(url: str, result: process.Result) -> StepFailed:
    return StepFailed(
        "fetch-failed",
        f"git could not fetch {url}.",
        "Check the URL, the network and git's proxy settings, or build a local copy with --source PATH.",
        result.tail(),
    )


def _git(mirror: Path, *arguments: str) -> process.Result:
    return git.run(mirror, *arguments, bare=True)


def _run_or_fail(repository: Path, *arguments: str, bare: bool = False) -> None:
    result = git.run(repository, *arguments, bare=bare)
    if not result.ok:
        raise StepFailed(
            "fetch-failed",
            f"`git {arguments[0]}` failed in {repository}.",
            f"Check the free disk space. If the cache is damaged, delete {cache_dir('git')}.",
            result.tail(),
        )
