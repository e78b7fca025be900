"""Private git checkouts: of a revision, through a cached mirror; or of a folder's own repository."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from extinstall import process
from extinstall.credentials import redact
from extinstall.errors import StepFailed
from extinstall.storage import cache_dir, key_of, locked

# A git hook exports the first three, and they would turn our commands on the user's repository.
GIT_ENV = {"GIT_DIR": None, "GIT_WORK_TREE": None, "GIT_INDEX_FILE": None, "GIT_TERMINAL_PROMPT": "0"}
_SHARED_STATE = ("config", "packed-refs", "shallow", "refs/**/*", "reftable/*", "info/exclude")
_DEFAULT_BRANCH = "refs/extinstall/default"


def check_out(url: str, ref: str | None, tree: Path, offline: bool) -> str:
    """Make `tree` a checkout of `ref`. Returns the commit."""
    if shutil.which("git") is None:
        raise StepFailed(
            "fetch-failed",
            f"git is needed to fetch {url}, and is not installed.",
            "Install git, or use --source PATH.",
        )
    if ref and os.path.isdir(url):  # Such a ref as HEAD~1 or origin/main means something only there.
        ref = _commit(Path(url), ref) or ref
    mirror = cache_dir("git") / key_of(redact(url))
    mirror.mkdir(exist_ok=True)
    with locked(mirror):
        _must(mirror, "init", "--bare", "--quiet")
        commit = _resolve(mirror, url, ref, offline and not is_local(url))
        _must(mirror, "pack-refs", "--all")
        # A repository that borrows the mirror's objects. `git clone --shared` refuses to, from a shallow one.
        _must(mirror, "init", "--quiet", tree)
        _borrow_objects(mirror, tree / ".git")
        for name in ("shallow", "packed-refs"):
            if (mirror / name).is_file():
                shutil.copyfile(mirror / name, tree / ".git" / name)
    _must(tree, "checkout", "--quiet", "--force", "--detach", commit)
    _must(tree, "remote", "add", "--", "origin", url)  # Submodule URLs may be relative to it.
    return commit


def ask(repository: Path, *arguments: str) -> str:
    """What a query prints; empty if it fails."""
    return _git(repository, *arguments).stdout


def borrow_repository(dot_git: Path, destination: Path) -> None:
    """Make `destination` a private .git in the same state, so that nothing a build does reaches the original."""
    own = dot_git
    if not dot_git.is_dir():  # A worktree or a submodule: a file that points at the real one.
        own = dot_git.parent / os.fsdecode(dot_git.read_bytes()).partition("gitdir:")[2].strip()
    common = own / os.fsdecode((own / "commondir").read_bytes()).strip() if (own / "commondir").is_file() else own
    if not (own / "HEAD").is_file():
        return
    destination.mkdir()
    for folder, pattern in [*((common, name) for name in _SHARED_STATE), (own, "HEAD"), (own, "*index*")]:
        for path in filter(Path.is_file, folder.glob(pattern)):
            (destination / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination / path.relative_to(folder))
    (destination / "index.lock").unlink(missing_ok=True)
    (destination / "refs").mkdir(exist_ok=True)
    if (destination / "config").is_file():  # These two settings say where the original's files are.
        config = re.sub(rb"(?m)^\s*(worktree|bare)\s*=.*$", b"", (destination / "config").read_bytes())
        (destination / "config").write_bytes(config)
    _borrow_objects(common.resolve(), destination)


def tracked_libraries(folder: Path) -> set[str]:
    """The shared libraries that are committed under `folder`, if it is in a repository."""
    return set(_git(folder, "ls-files", "-z", "--", "*.so").stdout.split("\0"))


def head_of(folder: Path) -> str | None:
    """The commit that `folder` has checked out, if it is the top of a repository."""
    return _commit(folder, "HEAD") if (folder / ".git").exists() else None


def _borrow_objects(lender: Path, borrower: Path) -> None:
    (borrower / "objects" / "info").mkdir(parents=True, exist_ok=True)
    (borrower / "objects" / "info" / "alternates").write_bytes(os.fsencode(f"{lender / 'objects'}\n"))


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
    listed = _git(mirror, "ls-remote", "--", url)
    if not listed.ok:
        raise _unreachable(url, listed)
    wanted = _advertised(ref or "HEAD", listed.stdout) or (name if re.fullmatch("[0-9a-f]{40}", name) else None)
    if wanted:  # One commit is a small part of most repositories.
        kept = name if ref is None else wanted if wanted.startswith("refs/") else f"refs/extinstall/{wanted}"
        depth = ["--depth=1"] if commit is None or (mirror / "shallow").exists() else []
        if _git(mirror, "fetch", "--quiet", "--no-tags", *depth, "--", url, f"+{wanted}:{kept}").ok:
            commit = _commit(mirror, kept)
            if commit:
                if _versioned_by_history(mirror, commit):
                    _fetch_all(mirror, url)  # Without it the build still works, under a made-up version.
                return commit
    if wanted or re.fullmatch(r"[0-9a-f]{4,39}", name):
        result = _fetch_all(mirror, url)
        if not result.ok:
            raise _unreachable(url, result)
        commit = _commit(mirror, name)
        if commit:
            return commit
    raise StepFailed(
        "fetch-failed",
        f"{url} has no commit, tag or branch '{ref or 'HEAD'}'.",
        "List its tags and branches with `git ls-remote URL`.",
    )


def _advertised(ref: str, listing: str) -> str | None:
    """The remote's own name for `ref`, which may also be the start of a commit that one of its refs is at."""
    tips = {name: commit for commit, _, name in (line.partition("\t") for line in listing.splitlines())}
    named = [name for name in (ref, f"refs/tags/{ref}", f"refs/heads/{ref}") if name in tips]
    at_commit = [commit for commit in tips.values() if len(ref) >= 7 and commit.startswith(ref)]
    return next(iter(named + at_commit), None)


def _versioned_by_history(mirror: Path, commit: str) -> bool:
    """Such a project's version is its distance from the last tag."""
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


def is_local(url: str) -> bool:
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
