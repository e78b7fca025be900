"""Work out a declared package's wrapper from the metadata of its wheel."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from functools import partial
from pathlib import Path
from typing import Collection, Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from extinstall._util.hashing import json_digest
from extinstall._util.storage import cache_root
from extinstall.model.inputs import ABSENT
from extinstall.model.lock import Pin
from extinstall.model.receipt import Receipt
from extinstall.model.wrapper import Wrapper
from extinstall.operations.project import ProjectPackage
from extinstall.pipeline.overlay import StagedPackage
from extinstall.plan.requirements import runtime_requirements, stated_build_requirements
from extinstall.source.project import Metadata

_EXTRA = re.compile(r"""\bextra *== *['"]([^'"]+)""")


def describe(package: ProjectPackage, pin: Pin, staged: StagedPackage, others: Collection[str]) -> Wrapper:
    """The wrapper of the package that has this staged wheel. `others` are the names of the project's other packages."""
    plan, metadata = staged.plan, Metadata.parse(staged.spec.distribution.metadata)
    assert plan and metadata.name and metadata.version
    source, target = plan.source, plan.target
    # uv would look extinstall up on an index, where that name may be a stranger's.
    stated = [item for item in _requirements(metadata.requires or ()) if _name(item) != "extinstall"]
    of_extras = {str(item): {*map(canonicalize_name, _EXTRA.findall(str(item.marker)))} for item in stated}
    needs = [item for item in stated if not of_extras[str(item)]]
    # What only the recipe knows of, and torch, which many extensions leave out of their metadata.
    unstated = [
        *runtime_requirements(metadata, source, target, plan.features),
        *map(Requirement, plan.required_recipes),
    ]
    for item in [*unstated, *([Requirement("torch")] if target.torch else [])]:
        same = (other for other in needs if _name(other) == _name(item))
        if not any(other.specifier == item.specifier or not item.specifier for other in same):
            needs.append(item)
    # uv can match only what is in its lock, and it leaves out a dependency whose marker no supported Python meets.
    locked = {*others, *(_name(item) for item in needs if item.marker is None)}
    matched = locked & {*map(_name, stated_build_requirements(source.project, source.recipe, target))}
    matched |= {"torch"} if target.torch else set()
    extras = sorted(map(canonicalize_name, metadata.extras or ()))
    return Wrapper(
        name=metadata.name,
        version=Version(metadata.version).public,  # A local part often names the machine's torch or CUDA.
        requires_python=metadata.requires_python,
        dependencies=sorted(map(str, needs)),
        extras={extra: sorted(line for line, names in of_extras.items() if extra in names) for extra in extras},
        watched=[*_watched(package), *watched_outside(package, staged.spec.receipt)],
        matched=sorted(matched - {metadata.name}),
        made_for=made_for(package, pin),
    )


def made_for(package: ProjectPackage, pin: Pin) -> str:
    """A digest of all in the declaration and the pin that can change the package's wrapper."""
    declared = package.declared
    settings = [sorted(declared.features), package.request.build_arguments, declared.env, declared.patches]
    return json_digest([pin.declared, pin.digest, pin.patches, *settings])[:16]


def watched_outside(package: ProjectPackage, receipt: Receipt | None) -> list[str]:
    """Globs for the repository's files that the build read outside of the source, such as `../common/ops.h`."""
    project = package.declared.file.parent
    top = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), project)
    read = (receipt.inputs or {}).get("file", {}) if receipt else {}
    globs = set()
    for file in (Path(os.path.expanduser(name)) for name, state in read.items() if state != ABSENT):
        if top not in file.parents or cache_root() in file.parents:
            continue
        if not any(part.startswith(".") for part in file.parent.relative_to(top).parts):  # Not .venv or .pixi.
            is_crowded = file.parent in (project, *project.parents)
            globs.add(_pattern(package, file) if is_crowded else f"{_pattern(package, file.parent)}/*")
    return sorted(globs)


def _pattern(package: ProjectPackage, path: str | Path) -> str:
    """The glob for a path, from the wrapper's folder, so that it holds in any clone."""
    return glob.escape(os.path.relpath(path, package.wrapper_folder))


def _watched(package: ProjectPackage) -> Iterator[str]:
    """Globs for the project's settings and the package's source."""
    project, pattern = package.declared.file.parent, partial(_pattern, package)
    yield "pyproject.toml"
    yield from (pattern(project / name) for name in ("pyproject.toml", "extinstall.lock"))
    yield pattern(project / ".extinstall" / "recipes") + "/*"
    yield from map(pattern, filter(None, [*package.request.patches, package.archive]))
    if package.folder and package.declared.source:
        # Hidden folders such as .git and .venv change all the time, and a project within the source has its own.
        top = Path(package.folder.where)
        levels = [top, *(folder for folder in (*reversed(project.parents), project) if top in folder.parents)]
        for folder, inner in zip(levels, [*levels[1:], None]):
            names = _all_names_but(inner.name) if inner else ["[!.]*"]
            if folder != project:  # Its settings are named above, and a run's own lock files come and go there.
                yield f"{pattern(folder)}/*"
            yield from (f"{pattern(folder)}/{name}/**/*" for name in names)


def _all_names_but(name: str) -> list[str]:
    """Globs that match every name that is not hidden, except this one. uv's globs have no other way to exclude."""
    starts = [glob.escape(name[:length]) for length in range(len(name) + 1)]
    differing = [f"{start}[!{letter}{'' if start else '.'}]*" for start, letter in zip(starts, name)]
    return [*differing, *starts[1:-1], f"{starts[-1]}?*"]


def _requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            yield Requirement(line)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
