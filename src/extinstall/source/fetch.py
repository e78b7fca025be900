"""Bring a source into the scratch folder, and find out what it is."""

from __future__ import annotations

import codecs
import os
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Mapping, Sequence

from packaging.requirements import Requirement

from extinstall._util.archive import leads_outside, links_outside, top_of, unpack
from extinstall._util.hashing import file_hash
from extinstall._util.network import Artifact
from extinstall._util.toml import MAX_BYTES
from extinstall.environment.index import Index
from extinstall.model.patch import Patch
from extinstall.model.recipe import Recipe
from extinstall.model.recipe_lookup import smoke_tested
from extinstall.model.spec import Location, PackageSpec
from extinstall.reporting import CannotBuild, StepFailed, UsageError
from extinstall.source import git
from extinstall.source.ancestors import mirror_ancestors
from extinstall.source.checkout import check_out
from extinstall.source.choose_recipe import choose_recipe, unused_recipes
from extinstall.source.folder import copy_folder, originals_of
from extinstall.source.leftovers import remove_build_output
from extinstall.source.listing import Listing, list_folder
from extinstall.source.model import Source
from extinstall.source.not_a_project import require_project
from extinstall.source.patching import apply_patch
from extinstall.source.project import Project, read_project
from extinstall.source.setup_py import variables_read
from extinstall.source.submodules import declared_submodules, fetch_submodules
from extinstall.source.wheel import read_given_wheel, read_wheel_project


@dataclass(frozen=True)
class _Copy:
    """A source's files in the scratch folder, before they are patched or read. The fields are as in `Source`."""

    root: Path
    digest: str
    commit: str | None = None
    archive: Path | None = None
    wheel: Path | None = None
    listing: Listing | None = None
    mirrored: Mapping[Path, Path] = field(default_factory=dict)


def fetch_source(
    spec: PackageSpec,
    location: Location,
    index: Index,
    scratch: Path,
    patches: Sequence[Patch] = (),
    earlier: Source | None = None,
) -> Source:
    """Copy the source at `location` into a new folder under `scratch`, patch it, and read its packaging files.

    Given an `earlier` copy, its commit or archive is used, even if `location` leads to a newer one by now.
    """
    if spec.hashes and location.kind in ("git", "folder"):
        message = f"{location} is a {'folder' if location.kind == 'folder' else 'repository'}, so it has no hash."
        raise UsageError("bad-requirements", message, "Name an archive of it, or install it by a command of its own.")
    work = Path(tempfile.mkdtemp(prefix="", dir=scratch))
    if location.kind == "git":
        copy = _from_git(replace(location, ref=earlier.commit) if earlier else location, work / "source", index.offline)
    elif location.kind == "folder":
        copy = _from_folder(Path(location.where), work / "source", scratch)
    else:
        archive = earlier.archive if earlier and earlier.archive else _local_archive(location, index)
        copy = _from_archive(archive, work / "source", spec.hashes)
    root, wheel, listing = copy.root, copy.wheel, copy.listing
    tree = (root / (location.subdirectory or "")).resolve()
    if leads_outside(tree, root):
        message = f"The subdirectory '{location.subdirectory}' is outside the source."
        raise UsageError("bad-usage", message, "Give a path from the source's top folder.")
    if wheel and patches:
        raise UsageError("bad-usage", f"{location} is a wheel, so it cannot be patched.", "Name its source instead.")
    for patch in patches:
        if changed := [path for path in declared_submodules(root) if os.fsencode(f"/{path}/") in patch.content]:
            fetch_submodules(root, index.offline, only=changed)
        apply_patch(patch, location, root, tree, work)
    if wheel is None:
        require_project(tree, location)
        if listing is None or tree != root or (tree / "build").is_symlink():  # Otherwise the listing left it out.
            remove_build_output(tree)
        _drop_bom(tree / "pyproject.toml")
    project = read_wheel_project(tree, str(location)) if wheel else read_project(tree, str(location))
    recipe = choose_recipe(spec, project, location, is_wheel=wheel is not None)
    if location.kind == "git" and recipe.generic:
        fetch_submodules(root, index.offline)
    return Source(
        spec=spec,
        location=location,
        work=work,
        root=root,
        tree=tree,
        project=_with_switch_files(project, recipe, tree),
        recipe=recipe,
        digest=copy.digest,
        commit=copy.commit,
        archive=copy.archive,
        wheel=read_given_wheel(wheel, tree, recipe) if wheel else None,
        gpu_tested=frozenset(smoke_tested(recipe, "cuda")),
        left_out=tuple(map(str, listing.left_out)) if listing else (),
        files=originals_of(listing) if listing else (),
        patches=tuple(patches),
        mirrored=copy.mirrored,
        warnings=tuple(unused_recipes(recipe, project, location)),
    )


def fetch_again(source: Source, index: Index) -> Source:
    """Copy the same commit, archive or folder into a new scratch folder. If the user edited it, `digest` differs."""
    return fetch_source(source.spec, source.location, index, source.work.parent, source.patches, earlier=source)


def _from_git(location: Location, top: Path, offline: bool) -> _Copy:
    """Refuses links out of the checkout, since its commit would not say what was built. Dangling ones are harmless."""
    commit = check_out(location.where, location.ref, top, offline)
    links = [f"{link.relative_to(top)} -> {os.readlink(link)}" for link in links_outside(top) if os.path.exists(link)]
    if links:
        message = f"{location.where} has links to files of this machine, outside the repository."
        raise CannotBuild("bad-source", message, "If you trust them, clone it and install from the folder.", links[:8])
    return _Copy(top, digest=commit, commit=commit)


def _from_folder(folder: Path, top: Path, scratch: Path) -> _Copy:
    listing = list_folder(folder, scratch).without_old_modules()
    places = mirror_ancestors(listing.folder, top, scratch)
    root = places[listing.folder]
    copy_folder(listing, root)
    places.update({listing.folder / name: root / name for name in listing.borrowed})
    commit = git.commit_of(root, "HEAD") if listing.tracked or (root / ".git").exists() else None
    mirrored = {place: original for original, place in places.items()}
    return _Copy(root, listing.digest(root), commit, listing=listing, mirrored=mirrored)


def _from_archive(archive: Path, top: Path, hashes: Sequence[str]) -> _Copy:
    found = [f"{name}:{file_hash(archive, name)}" for name in sorted({item.partition(":")[0] for item in hashes})]
    if hashes and set(found).isdisjoint(hashes):
        message = f"{archive.name} has none of the hashes that are listed for it."
        raise StepFailed("fetch-failed", message, "Find out why it differs. If you trust it, add its --hash.", found)
    unpack(archive, top)
    wheel = archive if archive.suffix == ".whl" else None
    return _Copy(top if wheel else top_of(top), file_hash(archive), archive=archive, wheel=wheel)


def _with_switch_files(project: Project, recipe: Recipe, tree: Path) -> Project:
    """Add the switches and variables that the recipe's `switch-files` read to the words of setup.py."""
    files = (path for pattern in recipe.switch_files for path in tree.glob(pattern) if path.is_file())
    text = "\n".join(path.read_text("utf-8", "replace") for path in files)
    read = variables_read(text) | recipe.switches.intersection(re.findall(r"[\w-]+", text))
    return replace(project, setup=replace(project.setup, words=project.setup.words | read))


def _drop_bom(file: Path) -> None:
    """Remove the BOM that Windows editors write and pip cannot read. The file may be a link, so it is replaced."""
    content = file.read_bytes() if file.is_file() and file.stat().st_size <= MAX_BYTES else b""
    if content.startswith(codecs.BOM_UTF8):
        file.unlink()
        file.write_bytes(content[len(codecs.BOM_UTF8) :])


def _local_archive(location: Location, index: Index) -> Path:
    if location.kind == "index":
        return index.fetch(Requirement(location.where), sdist=True)
    artifact = Artifact(location.where, location.hash)
    if "://" in location.where:
        return index.download(artifact, artifact.cached)
    artifact.check(Path(location.where))
    return Path(location.where)
