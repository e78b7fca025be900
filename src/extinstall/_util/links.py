"""Symbolic links that lead out of a tree."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator


def leads_outside(path: Path, root: Path) -> bool:
    real, top = Path(os.path.realpath(path)), Path(os.path.realpath(root))
    return top not in (real, *real.parents)


def links_outside(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        paths = (Path(folder, name) for name in (*folders, *files))
        yield from (path for path in paths if path.is_symlink() and leads_outside(path, root))
