"""Find the environment of the project around the current folder, where uv, Poetry, pixi or venv put it.

None of those tools is started: an IDE's PATH may lack them, and a hook has no time for them.
"""

from __future__ import annotations

import base64
import hashlib
import os
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from extinstall._util.files import project_folders, text_or_empty
from extinstall._util.toml import read_config_file, value_at
from extinstall.environment.uv_project import find_uv_project
from extinstall.reporting import UsageError

PYTHON_FIX = "Name an interpreter or an environment's folder with --python PATH."
_USUAL_NAMES = (".venv", "venv", "env", ".conda")


def project_python(widely: bool) -> tuple[Path, str] | None:
    """The Python of the project's environment, and words for that place. `widely` also tries the usual names.

    One that has lost its Python is refused, so that no other stands in.
    """
    for venv, origin in _candidates(widely):
        python = venv / "bin" / "python"
        if os.path.exists(python):
            return python, origin
        is_dead_link = venv.name == ".venv" and os.path.islink(venv) and not os.path.exists(venv)
        if is_dead_link or any(map(os.path.lexists, (python, venv / "pyvenv.cfg", venv / "conda-meta"))):
            message = f"The project's environment is broken: {python} is missing, or links to a Python that is gone."
            raise UsageError("bad-python", message, f"Create {venv} again, or delete it. Or: {PYTHON_FIX}")
    return None


def _candidates(widely: bool) -> Iterator[tuple[Path, str]]:
    """Where the environment may be, best first."""
    folders, uv = list(project_folders()), find_uv_project()
    if uv and os.environ.get("UV_PROJECT_ENVIRONMENT") and (uv.environment.exists() or uv.is_in_use):
        yield uv.environment, "UV_PROJECT_ENVIRONMENT"
        message = f"UV_PROJECT_ENVIRONMENT names {uv.environment}, which is not an environment."
        raise UsageError("bad-python", message, f"Create it with `uv sync`. Or: {PYTHON_FIX}")
    if uv and uv.root != uv.folder:
        yield uv.root / ".venv", "the uv workspace's .venv"
    yield from ((folder / ".venv", "the project's .venv") for folder in folders)
    yield from ((venv, "Poetry") for venv in _poetry_environment(folders[-1]))
    yield from ((prefix, "pixi") for prefix in _pixi_environment(_up_to_the_top()))
    if widely:
        own = (folder for folder in _up_to_the_top() if str(folder) != os.path.expanduser("~"))
        yield from ((folder / name, f"the project's {name}") for folder in own for name in _USUAL_NAMES)


def _up_to_the_top() -> list[Path]:
    """The current folder and its parents, up to the top of the repository or else of the project."""
    folders = [Path.cwd(), *Path.cwd().parents]
    marks = (".git", "pyproject.toml", "pixi.toml")
    top = next((i for mark in marks for i, folder in enumerate(folders) if os.path.exists(folder / mark)), 0)
    return folders[: top + 1]


def _poetry_environment(project: Path) -> Iterator[Path]:
    """Poetry calls it NAME-HASH-pyX.Y, where HASH is of the project's path. envs.toml has the one in use."""
    if not (project / "poetry.lock").is_file() and "poetry" not in text_or_empty(project / "pyproject.toml"):
        return
    folder = _poetry_virtualenvs(project)
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project.resolve())).digest()).decode()[:8]
    found = sorted(folder.glob(f"*-{digest}-py*"))
    in_use = read_config_file(folder / "envs.toml") if found else {}
    chosen = {f"{name}-py{value_at(entry, 'minor')}" for name, entry in in_use.items()}
    found = [venv for venv in found if venv.name in chosen] or found
    yield from _only_one(found, "Poetry", "Choose one with `poetry env use`.")


def _poetry_virtualenvs(project: Path) -> Path:
    """The folder of Poetry's environments, by its variables, the project's poetry.toml and the user's config.toml."""
    import platformdirs

    own = os.environ.get("POETRY_CONFIG_DIR") or platformdirs.user_config_dir("pypoetry")
    files = [read_config_file(project / "poetry.toml"), read_config_file(Path(own, "config.toml").expanduser())]

    def setting(*keys: str) -> str | None:
        variable = "_".join(("POETRY", *keys)).upper().replace("-", "_")
        values = (os.environ.get(variable), *(value_at(file, *keys) for file in files))
        return next((str(value) for value in values if value), None)

    path = setting("virtualenvs", "path") or "{cache-dir}/virtualenvs"
    path = path.replace("{cache-dir}", setting("cache-dir") or platformdirs.user_cache_dir("pypoetry"))
    return project / os.path.expanduser(path.replace("{project-dir}", str(project)))


def _pixi_environment(folders: Iterable[Path]) -> Iterator[Path]:
    """The default environment of the nearest pixi workspace, or its only one."""
    envs = next(filter(os.path.isdir, (folder / ".pixi" / "envs" for folder in folders)), None)
    # In the home folder, .pixi holds the programs of `pixi global`.
    if envs and any((envs.parents[1] / name).is_file() for name in ("pixi.toml", "pyproject.toml")):
        found = sorted(python.parents[1] for python in envs.glob("*/bin/python"))
        default = [prefix for prefix in found if prefix.name == "default"]
        yield from _only_one(default or found, "pixi", "Run this under `pixi run -e NAME`.")


def _only_one(found: Sequence[Path], tool: str, fix: str) -> Sequence[Path]:
    if len(found) > 1:
        message = f"{tool} has several environments for this project."
        raise UsageError("bad-python", message, f"{fix} Or: {PYTHON_FIX}", map(str, found))
    return found
