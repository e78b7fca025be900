"""Apply a user's patch to the private copy, with git."""

from __future__ import annotations

import itertools
import os
import shutil
from pathlib import Path
from typing import Sequence

from extinstall._util import process
from extinstall.model.patch import Patch
from extinstall.reporting import CannotBuild
from extinstall.source.git import GIT_ENV

#: The leading folders to drop from its paths: 1 for `git diff`, 0 for `diff -u`, more for a project in a monorepo.
_STRIPS = (1, 0, 2, 3, 4, 5, 6)
#: Outside a repository, git takes paths from the current folder. Inside one it skips, in silence, those above it.
_NO_REPOSITORY = {**GIT_ENV, "GIT_DIR": os.devnull}


def apply_patch(patch: Patch, folders: Sequence[Path], work: Path) -> None:
    """Apply all of the patch or none, in the first of `folders` that it fits. The source may have CRLF."""
    if shutil.which("git") is None:
        raise CannotBuild("bad-patch", f"{patch.file} is applied with git, which is not on PATH.", "Install git.")
    file, failures = work / "patch.diff", []
    file.write_bytes(patch.content)
    for leeway, strip, folder in itertools.product(([], ["--ignore-whitespace"]), _STRIPS, dict.fromkeys(folders)):
        command: process.Command = ["git", "apply", "--whitespace=nowarn", f"-p{strip}", *leeway, file]
        result = process.run(command, env=_NO_REPOSITORY, cwd=folder)
        if result.ok:
            return
        failures.append(result.tail(4))
    # The telling failure is the one that found the files.
    evidence = next((lines for lines in failures if any("patch failed" in line for line in lines)), failures[0])
    fix = "Make it again with `git diff` in a checkout of this revision. If the source has the change, leave it out."
    raise CannotBuild("bad-patch", f"{patch.file} does not apply to this source.", fix, evidence)
