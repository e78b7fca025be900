"""A pip that runs under the target's Python: its own, or a private one."""

from __future__ import annotations

import importlib.metadata
import importlib.util
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from extinstall._util.archive import unpack
from extinstall.environment.index import Index
from extinstall.environment.model import Environment, release

#: The first whose `install --dry-run --report` is stable, and works in a distribution's Python.
RESOLVER = "23.1"


@dataclass(frozen=True)
class Pip:
    version: str
    #: The folder to put on PYTHONPATH; None for the target's own pip.
    path: Path | None = None


def own_pip(target: Environment) -> Pip | None:
    version = target.version_of("pip")
    return Pip(version) if version else None


def private_pip(index: Index, work: Path) -> Pip:
    """The pip beside extinstall if the target's Python can run it, so that no download is needed."""
    folder = work / "pip"
    if not folder.is_dir():
        ours = _ours(index.target)
        if ours:
            folder.mkdir()
            (folder / "pip").symlink_to(ours)
        else:
            unpack(index.fetch(Requirement(f"pip>={RESOLVER}"), sdist=False), folder)
    fetched = next(folder.glob("pip-*.dist-info"), None)
    return Pip(fetched.stem.partition("-")[2] if fetched else importlib.metadata.version("pip"), folder)


def _ours(target: Environment) -> Path | None:
    spec = importlib.util.find_spec("pip")
    if spec is None or spec.origin is None:
        return None
    metadata = importlib.metadata.metadata("pip")
    runs_there = release(target.python_version) in SpecifierSet(metadata["Requires-Python"] or "")
    # An old pip does not know which later Pythons break it; 3.12 broke those before 23.2.
    oldest = RESOLVER if release(target.python_version) < release("3.12") else "24.2"
    return Path(spec.origin).parent if runs_there and release(metadata["Version"]) >= release(oldest) else None
