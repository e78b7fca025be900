"""Bring a source into the scratch folder, and find out what it is."""

from __future__ import annotations

import codecs
import os
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from extinstall._util.archive import top_of, unpack
from extinstall._util.links import leads_outside, links_outside
from extinstall._util.network import Artifact
from extinstall._util.storage import cache_dir, file_sha256, key_of
from extinstall._util.toml import MAX_BYTES
from extinstall.environment.distributions import wheel_info
from extinstall.environment.index import Index
from extinstall.model.recipe import Recipe, generic_recipe
from extinstall.model.recipe_lookup import recipe_for
from extinstall.model.spec import Location, PackageSpec
from extinstall.reporting.errors import CannotBuild, UsageError
from extinstall.reporting.redaction import redact
from extinstall.source import git
from extinstall.source.checkout import check_out
from extinstall.source.folder import Copied, copy_folder, remove_build_output
from extinstall.source.project import Metadata, Project, packages_in, project_name, read_project
from extinstall.source.setup_py import read_setup_py
from extinstall.source.submodules import fetch_submodules


@dataclass(frozen=True)
class Source:
    location: Location
    #: Our private copy; for a wheel, its unpacked files.
    root: Path
    #: The project's folder in it.
    tree: Path
    project: Project
    recipe: Recipe
    #: Changes whenever the content does: a commit, or the hash of an archive or a folder.
    digest: str
    commit: str | None = None
    #: Set if the source is a wheel already.
    wheel: Path | None = None
    #: Modules of an earlier build that were not copied.
    left_out: tuple[str, ...] = ()
    #: For a folder, the user's own files, if watching them tells of every change.
    files: tuple[Path, ...] = ()

    @property
    def is_upstream(self) -> bool:
        return self.location.kind == "index" or self.location.where in (self.recipe.git, str(self.recipe.folder))

    def to_json(self) -> dict[str, object]:
        return {
            "kind": self.location.kind,
            "location": redact(self.location.where),
            "upstream": self.is_upstream,
            "version": self.project.metadata.version,
            "ref": self.location.ref,
            "subdirectory": self.location.subdirectory,
            "commit": self.commit,
            "digest": self.digest,
        }


def fetch_source(wanted: PackageSpec, location: Location, index: Index, work: Path) -> Source:
    root, commit, wheel, label = work / "source", None, None, Path(location.subdirectory or location.where).stem
    copied = Copied("", (), ())
    if location.kind == "git":
        digest = commit = check_out(location.where, location.ref, root, index.offline)
        _refuse_links_outside(root, location)
    elif location.kind == "folder":
        location = _with_surroundings(location)
        copied = copy_folder(Path(location.where), root, git.tracked_libraries(Path(location.where)))
        digest, commit = copied.digest, git.head_of(root)
    else:
        archive = _archive(location, index)
        unpack(archive, root)
        digest = file_sha256(archive)
        wheel = archive if archive.suffix == ".whl" else None
        root = root if wheel else top_of(root)
    tree = (root / (location.subdirectory or "")).resolve()
    if leads_outside(tree, root):
        message = f"The subdirectory '{location.subdirectory}' is outside the source."
        raise UsageError("bad-usage", message, "Give a path from the source's top folder.")
    if wheel is None:
        remove_build_output(tree)
        _drop_bom(tree / "pyproject.toml")
    shown = location.where + (f" at {location.ref}" if location.ref else "")
    project = _read_wheel(tree, shown) if wheel else read_project(tree, shown)
    recipe = _identify(wanted, project, shown, fallback=label, is_wheel=wheel is not None)
    if location.kind == "git" and recipe.generic:
        fetch_submodules(root, index.offline)
    return Source(location, root, tree, project, recipe, digest, commit, wheel, copied.left_out, copied.originals)


def _drop_bom(file: Path) -> None:
    """Windows editors write one, and pip cannot read past it. The file is replaced, since it may be a link."""
    content = file.read_bytes() if file.is_file() and file.stat().st_size <= MAX_BYTES else b""
    if content.startswith(codecs.BOM_UTF8):
        file.unlink()
        file.write_bytes(content[len(codecs.BOM_UTF8) :])


def _refuse_links_outside(root: Path, location: Location) -> None:
    """The commit would not say what was built. A link to nothing, as to its author's data, does no harm."""
    links = [f"{link.relative_to(root)} -> {os.readlink(link)}" for link in links_outside(root) if os.path.exists(link)]
    if links:
        message = f"{location.where} has links to files of this machine, outside the repository."
        raise CannotBuild("bad-source", message, "If you trust them, clone it and install from the folder.", links[:8])


def _with_surroundings(location: Location) -> Location:
    """A project that uses files above its own folder needs the rest of its repository too."""
    folder = Path(location.where).resolve()
    if location.subdirectory or (folder / ".git").exists() or not read_setup_py(folder / "setup.py").reaches_up:
        return location
    top = next((above for above in folder.parents if (above / ".git").exists() and above != Path.home()), None)
    return replace(location, where=str(top), subdirectory=str(folder.relative_to(top))) if top else location


def _archive(location: Location, index: Index) -> Path:
    if location.kind == "index":
        return index.fetch(Requirement(location.where), sdist=True)
    if "://" in location.where:
        artifact = Artifact(location.where, location.sha256, other_hash=location.other_hash)
        folder = cache_dir("archives") / key_of(redact(location.where))
        folder.mkdir(exist_ok=True)
        return index.download(artifact, folder / artifact.name)
    Artifact(location.where, location.sha256, other_hash=location.other_hash).check(Path(location.where))
    return Path(location.where)


def _read_wheel(tree: Path, shown: str) -> Project:
    found = wheel_info([tree])
    if len(found) != 1 or not all((found[0].info / name).is_file() for name in ("METADATA", "RECORD", "WHEEL")):
        message = f"{shown} is not a wheel: it needs one .dist-info, with METADATA, RECORD and WHEEL."
        raise CannotBuild("bad-source", message, "Build or download it again.")
    return Project(Metadata.parse(found[0].metadata), packages=packages_in(tree))


def _identify(wanted: PackageSpec, project: Project, shown: str, fallback: str, is_wheel: bool) -> Recipe:
    """The source's recipe. A name alone does not make it that package: PyPI's apex is another one."""
    name = project.metadata.name
    recipe = wanted.recipe or (recipe_for(name) if name else None)
    if recipe and name in (None, *recipe.distributions) and (is_wheel or recipe.fits(project.setup.words)):
        return recipe
    if wanted.recipe is None and (wanted.name is None or name in (None, wanted.name)):
        return generic_recipe(name or wanted.name or project_name(fallback) or "source", bool(name or wanted.name))
    if recipe and name in (None, *recipe.distributions):
        reason = f"its setup.py has none of {recipe.name}'s build switches"
    else:
        reason = f"it is the project '{name}'"
    raise CannotBuild(
        "wrong-package",
        f"{shown} is not {wanted.name}: {reason}.",
        f"Name a copy of {wanted.name}, or give this source alone as the target to build it without a recipe.",
    )
