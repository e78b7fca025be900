"""Find the uv project around a folder, and the workspace that it belongs to, by uv's own rules."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extinstall._util.files import project_folders, text_or_empty
from extinstall._util.toml import read_config_file, value_at


@dataclass(frozen=True)
class UvProject:
    #: The folder of the nearest pyproject.toml.
    folder: Path
    #: The top of its workspace, which has the lock, the settings and the environment. `folder` if it is in none.
    root: Path

    @property
    def file(self) -> Path:
        return self.folder / "pyproject.toml"

    @property
    def files(self) -> list[Path]:
        """Its own pyproject.toml, and then that of its workspace."""
        return list(dict.fromkeys([self.file, self.root / "pyproject.toml"]))

    @property
    def lock_file(self) -> Path:
        return self.root / "uv.lock"

    @property
    def environment(self) -> Path:
        """Where `uv sync` installs."""
        return Path(os.path.abspath(self.root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")))

    @property
    def is_in_use(self) -> bool:
        """Whether uv manages the project. Any pyproject.toml could be uv's, so this looks for signs of that."""
        settings = value_at(read_config_file(self.root / "pyproject.toml"), "tool", "uv")
        if value_at(settings, "managed") is False:
            return False
        has_other_lock = any((self.folder / name).exists() for name in ("poetry.lock", "pdm.lock", "pixi.lock"))
        has_settings = isinstance(settings, dict) and bool(settings.keys() - {"pip"})
        return self.lock_file.is_file() or (has_settings and not has_other_lock)

    def has_member(self, folder: Path) -> bool:
        """Whether this folder is a project in the same workspace."""
        return (folder / "pyproject.toml").is_file() and _has_member(self.root, folder)


def find_uv_project() -> UvProject | None:
    """The project around the current folder, whether or not uv is in use there. None without a pyproject.toml."""
    folder = list(project_folders())[-1]
    if not (folder / "pyproject.toml").is_file():
        return None
    if _workspace_at(folder) is None:
        # Only the nearest pyproject.toml above can be the workspace. A member may be a git submodule.
        above = next((parent for parent in folder.parents if os.path.isfile(parent / "pyproject.toml")), None)
        if above and _has_member(above, folder):
            return UvProject(folder, above)
    return UvProject(folder, folder)


def managed_uv_project() -> UvProject | None:
    """The project around the current folder, if uv manages it."""
    project = find_uv_project()
    return project if project and project.is_in_use else None


def _workspace_at(folder: Path) -> Any:
    """The folder's [tool.uv.workspace], or None. A file that cannot have one is not parsed."""
    file = folder / "pyproject.toml"
    return value_at(read_config_file(file), "tool", "uv", "workspace") if "workspace" in text_or_empty(file) else None


def _has_member(root: Path, folder: Path) -> bool:
    workspace = _workspace_at(root)

    def is_listed(key: str) -> bool:
        import glob

        patterns = (os.path.join(glob.escape(str(root)), str(item)) for item in value_at(workspace, key) or ())
        found = (path for pattern in patterns for path in glob.iglob(pattern, recursive=True))
        return any(os.path.normpath(path) == str(folder) for path in found)

    return is_listed("members") and not is_listed("exclude")
