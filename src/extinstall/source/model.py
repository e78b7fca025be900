"""A source, once it has been fetched and read."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

from extinstall.model.patch import Patch
from extinstall.model.receipt import Receipt
from extinstall.model.recipe import Recipe
from extinstall.model.spec import Location, PackageSpec
from extinstall.reporting import Finding, redact
from extinstall.source.project import Project


@dataclass(frozen=True)
class GivenWheel:
    """A wheel that the user named in place of a source."""

    path: Path
    #: The receipt that it carries, if extinstall built it.
    receipt: Receipt | None
    #: The recipe's features that it was built with.
    features: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """A private copy of a package's source, and all that planning needs to know of its files."""

    spec: PackageSpec
    location: Location
    #: The scratch folder of this package. The copy is in it, and so is all that its build makes.
    work: Path
    #: The top of the copy; for a wheel, its unpacked files.
    root: Path
    #: The project's folder, which is `root` or a subdirectory of it.
    tree: Path
    project: Project
    recipe: Recipe
    #: Changes whenever the content does: a commit, or the hash of an archive or a folder.
    digest: str
    commit: str | None = None
    #: The local file that the source was unpacked from; None for a folder or a repository.
    archive: Path | None = None
    wheel: GivenWheel | None = None
    #: The modules that the recipe has a GPU smoke test for.
    gpu_tested: frozenset[str] = frozenset()
    #: Compiled modules that an earlier build left in the user's folder, and that were not copied.
    left_out: tuple[str, ...] = ()
    #: For a folder, the user's own files and folders that were copied. Nothing behind a link is among them.
    files: tuple[Path, ...] = ()
    #: The user's diffs that were applied to the copy. They are no part of `digest`.
    patches: tuple[Patch, ...] = ()
    #: For a folder, the user's path that each of these stands for: `root`, the folders above it, and what it borrows.
    mirrored: Mapping[Path, Path] = field(default_factory=dict)
    #: One for each recipe of the user's that seems meant for this source, and is not used.
    warnings: tuple[Finding, ...] = ()

    @property
    def top(self) -> Path:
        """The scratch folder that holds the copy, and the mirror of the folders above it."""
        return self.work / "source"

    def original_of(self, path: Path) -> Path | None:
        """The user's path that a resolved path under `top` stands for; None if the digest covers it."""
        place = next((folder for folder in (path, *path.parents) if folder in self.mirrored), self.root)
        return None if place == self.root else self.mirrored[place] / path.relative_to(place)

    @property
    def is_upstream(self) -> bool:
        """Whether the source came from the place that its recipe names, and not from a fork or a user's folder."""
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
