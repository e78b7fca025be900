"""What `verify --hook` does differently. It runs on every commit, in a working tree that may hold anyone's code."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from extinstall.environment.interpreter import search_path


def hide_working_tree() -> None:
    """Take the working tree off PYTHONPATH, for every Python that this process starts. Installed packages stay."""
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)

    def is_installed(entry: str) -> bool:
        real = Path(os.path.realpath(entry))
        return top not in (real, *real.parents) or real.name in ("site-packages", "dist-packages")

    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    kept = [os.path.abspath(entry) for entry in entries if is_installed(entry)]
    if kept:
        os.environ["PYTHONPATH"] = os.pathsep.join(kept)


def own_program() -> list[str]:
    """How the developer's shell can start extinstall, which may be installed only in the hook's environment."""
    if shutil.which("extinstall", path=os.pathsep.join(search_path())):
        return ["extinstall"]
    script = Path(sys.executable).with_name("extinstall")
    return [str(script)] if script.is_file() else [sys.executable, "-m", "extinstall"]
