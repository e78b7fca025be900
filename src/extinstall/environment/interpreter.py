"""Find the Python that the user means, also from inside the environment of a pre-commit hook or of uvx."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from extinstall._util.files import absolute_path
from extinstall.environment.project_environment import PYTHON_FIX, project_python
from extinstall.reporting import UsageError

#: What pre-commit, and its rewrite prek, leave in an environment that they make for a hook.
_HOOK_MARKERS = (".install_state_v1", ".install_state_v2", ".prek-hook.json")
_ACTIVE = ("VIRTUAL_ENV", "CONDA_PREFIX")


def find_interpreter(option: str | None, need_environment: bool = False) -> tuple[Path, str]:
    """Return the target's interpreter, and the option, variable or place that it came from.

    Links stay unresolved, since a venv's Python is one. Conda activates its `base` in every shell, so that one ranks
    after the project's own. With `need_environment`, and always inside a pre-commit hook's own environment, there is
    no fallback to the Python on PATH.
    """
    if named := named_interpreter(option):
        return named
    base = os.environ.get("CONDA_PREFIX")  # If it is set, it is `base` or a hook's.
    base = None if base and _is_hook_environment(Path(base)) else base
    if found := project_python(widely=bool(base)):
        return found
    if base:
        return _interpreter_at(base, "CONDA_PREFIX"), "CONDA_PREFIX"
    need_environment |= any(_is_hook_environment(Path(os.environ[name])) for name in _ACTIVE if os.environ.get(name))
    if need_environment:
        message = "There is no environment to check: no venv or conda environment is active, and the project has none."
        raise UsageError("bad-python", message, "Activate one, or name it with EXTINSTALL_PYTHON or --python PATH.")
    path = os.pathsep.join(search_path())
    on_path = shutil.which("python", path=path) or shutil.which("python3", path=path)
    if on_path is None:
        raise UsageError("bad-python", "No environment is active, and there is no Python on PATH.", PYTHON_FIX)
    return Path(on_path), "PATH"


def named_interpreter(option: str | None) -> tuple[Path, str] | None:
    """The interpreter that the user has named or activated, and how. Conda's `base` does not count."""
    if option is not None:
        return _interpreter_at(option, "--python"), "--python"
    for variable in ("EXTINSTALL_PYTHON", *_ACTIVE):
        value = os.environ.get(variable)
        if value and variable in _ACTIVE and _is_hook_environment(Path(value)):
            value = _venv_on_path()  # Only PATH still shows the user's own environment.
        if value and not (variable == "CONDA_PREFIX" and _is_conda_base(Path(value))):
            return _interpreter_at(value, variable), variable
    return None


def search_path() -> list[str]:
    """The entries of PATH, without the environment that pre-commit or uvx put in front to run extinstall."""
    entries = (Path(os.path.abspath(entry)) for entry in os.get_exec_path() if entry)
    return [
        str(entry)
        for entry in entries
        if not (_is_hook_environment(entry.parent) or _is_uv_tool_environment(entry.parent))
    ]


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
    """The command that starts extinstall from the user's shell, even if only a hook's environment has it."""
    if shutil.which("extinstall", path=os.pathsep.join(search_path())):
        return ["extinstall"]
    script = Path(sys.executable).with_name("extinstall")
    return [str(script)] if script.is_file() else [sys.executable, "-m", "extinstall"]


def _is_uv_tool_environment(environment: Path) -> bool:
    """Whether `uvx` (in its cache) or `uv tool install` made this environment."""
    in_cache = Path(os.path.realpath(environment)).parent.name.startswith("archive-v")
    return in_cache or os.path.exists(environment / "uv-receipt.toml")


def _is_hook_environment(environment: Path) -> bool:
    return any(os.path.exists(environment / mark) for mark in _HOOK_MARKERS)


def _is_conda_base(environment: Path) -> bool:
    return os.environ.get("CONDA_DEFAULT_ENV") == "base" or os.path.isdir(environment / "condabin")


def _venv_on_path() -> str | None:
    """The first venv on PATH, even if its Python is gone."""
    folders = (entry.parent for entry in map(Path, search_path()) if entry.name == "bin")
    return next((str(folder) for folder in folders if os.path.exists(folder / "pyvenv.cfg")), None)


def _interpreter_at(value: str, origin: str) -> Path:
    path = absolute_path(value)
    candidates = [path / "bin" / "python", path / "bin" / "python3", path / "python", path]
    if os.sep not in value and (on_path := shutil.which(value)):
        candidates.append(Path(os.path.abspath(on_path)))
    for candidate in candidates:
        if value and os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    problem = "is not a Python or an environment" if os.path.exists(path) else "does not exist"
    raise UsageError("bad-python", f"{origin} names '{value}', which {problem}.", PYTHON_FIX)
