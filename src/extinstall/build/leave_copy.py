"""Take from the private copy all that a build's result needs, so that the copy can be deleted."""

from __future__ import annotations

import os
import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Collection, Iterator, Mapping

from extinstall._util.elf import is_native
from extinstall.build.outputs import files_for_the_checkout, files_written
from extinstall.build.relocate import Relocator
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter, StepFailed
from extinstall.source.file_kinds import is_intermediate


@dataclass(frozen=True)
class InTree:
    """How a build's result is tied to the user's folder."""

    #: The result holds paths into that folder.
    names_the_folder: bool = False
    #: The build wrote files that an editable install needs, and that the wheel alone cannot supply.
    has_outputs: bool = False
    #: For an editable install, those files and links by their places in the folder. They are saved outside the copy.
    outputs: Mapping[Path, Path] = field(default_factory=dict)


def leave_copy(plan: Plan, wheel: Path, begun: int, reporter: Reporter) -> InTree:
    """Relocate `wheel`, and save what the build that began at `begun` wrote for the checkout."""
    source, written = plan.source, files_written(plan.source, begun)
    relocator = Relocator(source, written)
    relocator.relocate_wheel(wheel)
    wanted = files_for_the_checkout(source, written, wheel)
    kept = wanted if plan.checkout else {}
    saved, folder = {}, source.work / "outputs"
    for path, entry in kept.items():
        name = path.relative_to(source.root)
        saved[source.mirrored[source.root] / name] = file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, str):
            file.symlink_to(entry)
        else:
            file.write_bytes(relocator.relocated(entry))
            shutil.copystat(entry, file)
    if lost := sorted(_needed_later(written.difference(kept), relocator.named, wheel)):
        _report_lost(plan, lost, reporter)
    return InTree(bool(relocator.named), bool(wanted), saved)


def _needed_later(files: Collection[Path], named: Collection[Path], wheel: Path) -> Iterator[Path]:
    """Those of the build's files that the wheel names by their paths, or by a folder above and their base names."""
    files = [path for path in files if not is_intermediate(path.name) and path.is_file()]
    yield from (path for path in files if path in named)
    below = [path for path in files if path not in named and any(folder in path.parents for folder in named)]
    with zipfile.ZipFile(wheel) as bundle:
        members = [name for name in bundle.namelist() if ".dist-info/" not in name]
        packed = set(map(os.path.basename, members))
        below = [path for path in below if path.name not in packed and not path.parent.name.endswith(".egg-info")]
        for content in map(bundle.read, members if below else ()):
            yield from (path for path in below if os.fsencode(path.name) in content)


def _report_lost(plan: Plan, lost: Collection[Path], reporter: Reporter) -> None:
    """Refuse a package that would miss compiled code. Other files may be named only to say how it was built."""
    message = f"{plan.name} refers to files that its build made in the source folder and did not put into the wheel."
    fix = "Add them to the package's data, and find them through __file__."
    fix += "" if plan.checkout else " Or install with -e, which keeps a build's files in the folder."
    names = tuple(dict.fromkeys(os.path.relpath(path, plan.source.tree) for path in lost))[:10]
    if any(map(is_native, lost)):
        raise StepFailed("bad-source", message, fix, names)
    reporter.finding(Finding("bad-source", message, fix, names, "warning"))
