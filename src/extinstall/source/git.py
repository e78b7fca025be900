"""Run git, and read a folder's own repository without changing it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from functools import lru_cache
from pathlib import Path

from extinstall._util import process

# A git hook exports some of these variables, which would point our commands at the user's repository.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_CONFIG", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE"),
)
GIT_ENV = {**dict.fromkeys(_REPOSITORY_VARIABLES), "GIT_TERMINAL_PROMPT": "0"}
# A checkout gets a copy of the mirror's packed-refs, so both need these formats whatever the user's defaults are.
_FORMATS = {"GIT_DEFAULT_REF_FORMAT": "files", "GIT_DEFAULT_HASH": "sha1"}
# A repository's own configuration can name any program as its fsmonitor; and background maintenance would outlive us.
_SETTINGS = ("-c", "core.fsmonitor=", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
_SHARED_STATE = ("config", "packed-refs", "shallow", "refs/**/*", "reftable/*", "info/exclude")
_PATHS_PER_COMMAND = 5000


def run(repository: Path, *arguments: str | Path, bare: bool = False) -> process.Result:
    """Run git in `repository`. A `bare` one is set as GIT_DIR, or git would use one above it if it is damaged."""
    env = {**GIT_ENV, **_FORMATS, "GIT_DIR": str(repository) if bare else None}
    return process.run(["git", *_SETTINGS, *arguments], env=env, cwd=repository)


def ask(repository: Path, *arguments: str) -> str:
    """The output of a git command; empty if it fails."""
    return run(repository, *arguments).stdout


def commit_of(repository: Path, name: str, bare: bool = False) -> str | None:
    result = run(repository, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", bare=bare)
    return result.stdout.strip() if result.ok else None


def is_local(url: str) -> bool:
    """Whether git takes `url` for a local repository: a file: URL, or no colon before the first slash."""
    return url.startswith("file:") or ":" not in url.partition("/")[0]


def borrow_repository(dot_git: Path, destination: Path) -> None:
    """Make `destination` a private .git in the same state, so that nothing a build does reaches the original."""
    with contextlib.suppress(PermissionError):  # It is another user's, and the build could not read it either.
        _borrow_repository(dot_git, destination)


def _borrow_repository(dot_git: Path, destination: Path) -> None:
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
    borrow_objects(common.resolve(), destination)


def assume_linked_files_unchanged(tree: Path) -> None:
    """Tell the private repository of `tree` not to look at what is behind a link, or it would call the tree dirty."""
    if not (tree / ".git" / "index").is_file():
        return

    @lru_cache(maxsize=None)
    def is_linked(name: str) -> bool:
        return bool(name) and (is_linked(os.path.dirname(name)) or os.path.islink(tree / name))

    linked = list(filter(is_linked, ask(tree, "ls-files", "-z").split("\0")))
    for start in range(0, len(linked), _PATHS_PER_COMMAND):
        paths = linked[start : start + _PATHS_PER_COMMAND]
        run(tree, "-c", f"core.hooksPath={os.devnull}", "update-index", "--assume-unchanged", "--", *paths)


def tracked_paths(folder: Path) -> set[str]:
    """The files under `folder` that git tracks, and the folders that hold them. Empty outside a repository."""
    paths: set[str] = set()
    for path in ask(folder, "ls-files", "-z", "--recurse-submodules").split("\0"):
        while path and path not in paths:
            paths.add(path)
            path = os.path.dirname(path)
    return paths


def index_file(folder: Path) -> Path | None:
    """The file in which git lists what it tracks under `folder`; None outside a repository."""
    name = ask(folder, "rev-parse", "--git-path", "index").rstrip("\n")
    return (folder / name).resolve() if name else None


def borrow_objects(lender: Path, borrower: Path) -> None:
    (borrower / "objects" / "info").mkdir(parents=True, exist_ok=True)
    (borrower / "objects" / "info" / "alternates").write_bytes(os.fsencode(f"{lender / 'objects'}\n"))


def describe_state(folder: Path) -> str:
    """What packaging tools learn from the repository around `folder`: its commit, branch, nearest tag and files."""
    head = ask(folder, "log", "-1", "--format=%H %D", "--decorate-refs-exclude=refs/remotes")
    return head + ask(folder, "describe", "--tags", "--long") + ask(folder, "ls-files", "-z")


def state_files(folder: Path) -> list[Path]:
    """The files and folders whose times show a change in `describe_state`."""
    names = ("HEAD", "index", "logs/HEAD", "packed-refs", "refs/heads", "refs/tags", "reftable")
    paths = ask(folder, "rev-parse", *(word for name in names for word in ("--git-path", name)))
    return [folder / ".git", *(folder / path for path in paths.splitlines())]
