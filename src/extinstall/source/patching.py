"""Apply a user's patch to the private copy, with git."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple, Sequence

from extinstall._util import process
from extinstall.model.patch import Patch
from extinstall.model.spec import Location
from extinstall.reporting import CannotBuild
from extinstall.source.git import GIT_ENV

#: Outside a repository, git takes paths from the current folder. Inside one it skips, in silence, those above it.
_NO_REPOSITORY = {**GIT_ENV, "GIT_DIR": os.devnull}
_FIRST_NAMES = re.compile(rb'^--- "?([^\t\n]*).*\n\+\+\+ "?([^\t\n]*)', re.M)


class _Reading(NamedTuple):
    """One way to read a diff's paths: they begin with `prefix`, and the rest is relative to `folder`."""

    folder: Path
    prefix: tuple[str, ...] = ()


def apply_patch(patch: Patch, location: Location, root: Path, tree: Path, work: Path) -> None:
    """Apply all of the patch or none. `root` is the top of the copy, and `tree` the project's folder in it."""
    if shutil.which("git") is None:
        raise CannotBuild("bad-patch", f"{patch.file} is applied with git, which is not on PATH.", "Install git.")
    (work / "patch.diff").write_bytes(patch.content)

    def git_apply(reading: _Reading, *options: str) -> process.Result:
        strip = f"-p{_has_side_folders(patch) + len(reading.prefix)}"
        command: process.Command = ["git", "apply", "--whitespace=nowarn", strip, *options, work / "patch.diff"]
        return process.run(command, env=_NO_REPOSITORY, cwd=reading.folder)

    listed = git_apply(_Reading(tree), "--numstat", "-z").stdout.split("\0")[:-1]
    paths = [Path(line.split("\t", 2)[2]) for line in listed]
    readings = _readings(patch, paths, location, root, tree)
    for reading in readings:
        _end_lines_with_lf(reading, paths)
    checks = {reading: git_apply(reading, "--check") for reading in readings}
    fitting = [reading for reading, check in checks.items() if check.ok]
    if len(fitting) > 1:
        message = f"{patch.file} fits in two places: {paths[0]} may start at the repository's top or at the project."
        raise CannotBuild("bad-patch", message, "Include a change to a file that exists, such as setup.py.")
    result = git_apply(fitting[0]) if fitting else checks[readings[0]]
    if not result.ok:
        fix = (
            "Make it again with `git diff` in a checkout of this revision. If the source has the change, leave it out."
        )
        raise CannotBuild("bad-patch", f"{patch.file} does not apply to this source.", fix, result.tail(4))


def _has_side_folders(patch: Patch) -> bool:
    """Whether the paths begin with a folder for each side of the diff, as git's a/ and b/, or old/ and new/."""
    names = _FIRST_NAMES.search(patch.content)
    if names is None:  # It only renames files or changes modes, which only git writes.
        return True
    if b"/dev/null" in names.groups():
        return any(name.startswith((b"a/", b"b/")) for name in names.groups())
    old, new = (name.partition(b"/") for name in names.groups())
    return bool(old[1] and new[1]) and old[0] != new[0]


def _readings(patch: Patch, paths: Sequence[Path], location: Location, root: Path, tree: Path) -> list[_Reading]:
    """The paths may start at the project's folder, or at the top of what holds it. The likeliest reading is first."""
    if location.kind != "folder":
        above = [_Reading(root)] if tree != root.resolve() else []
        is_from_above = any(Path(location.subdirectory or "") in path.parents for path in paths)
        return [*above, _Reading(tree)] if is_from_above else [_Reading(tree)]
    project = Path(location.where, location.subdirectory or "").resolve()
    repository = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), None)
    for top in [repository] if repository else reversed(project.parents):
        prefix = project.relative_to(top)
        outside = [str(path) for path in paths if prefix not in path.parents]
        if prefix.parts and len(outside) < len(paths):
            as_given = [_Reading(tree)] if (tree / prefix).exists() else []
            if outside and not as_given:
                fix = f"Make it with `git diff --relative` in {project}."
                raise CannotBuild("bad-patch", f"{patch.file} also changes files outside the project.", fix, outside)
            return as_given if outside else [_Reading(tree, prefix.parts), *as_given]
    return [_Reading(tree)]


def _end_lines_with_lf(reading: _Reading, paths: Sequence[Path]) -> None:
    """Give the text files that the diff names the line ends that it has. A link may lead to a file of the user's."""
    for path in paths:
        file = reading.folder.resolve().joinpath(*path.parts[len(reading.prefix) :])
        content = file.read_bytes() if file.is_file() and file.resolve() == file else b""
        if b"\r\n" in content and b"\0" not in content and reading.folder.resolve() in file.parents:
            file.write_bytes(content.replace(b"\r\n", b"\n"))
