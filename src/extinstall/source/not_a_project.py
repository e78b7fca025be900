"""Refuse a folder that has no packaging files, and point to what the user may have meant."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Iterator

from extinstall._util.files import text_or_empty
from extinstall.model.spec import Location
from extinstall.reporting import CannotBuild
from extinstall.source.submodules import advice_for_empty

_BUILDS_AN_EXTENSION = re.compile(r"Extension\b|ext[_-]modules|scikit.build|mesonpy")
_PACKAGING_FILES = ("setup.py", "pyproject.toml")
_MOST_LISTED = 20


def require_project(tree: Path, location: Location) -> None:
    if any((tree / name).is_file() for name in _PACKAGING_FILES):
        return
    inner = [os.path.join(location.subdirectory or "", path) for path in sorted(_extension_folders(tree))]
    if location.kind == "folder":
        names = [shlex.quote(os.path.join(location.where, path)) for path in inner]
        fix = "Name the extensions that you need; one command takes several."
        advice = next(advice_for_empty(Path(location.where, location.subdirectory or "")), None)
    else:
        names = [f"#subdirectory={path}" for path in inner]
        fix, advice = "Add one of these to its URL.", None
    message = f"{location} is not a Python project: it has no setup.py and no pyproject.toml."
    fix = fix if names else advice or "Name the folder that holds one of them."
    raise CannotBuild("wrong-package", message, fix, names[:_MOST_LISTED])


def _extension_folders(tree: Path) -> Iterator[str]:
    for folder, inner, _ in os.walk(tree):
        inner[:] = [name for name in inner if not name.startswith(".")]
        if any(_BUILDS_AN_EXTENSION.search(text_or_empty(Path(folder, name))) for name in _PACKAGING_FILES):
            inner.clear()  # What lies below it is its own, such as a vendored pybind11.
            yield os.path.relpath(folder, tree)
