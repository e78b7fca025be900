"""The packages that a project declares, each as a request with or without its pin."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.network import Artifact
from extinstall.model.config import Config, Declaration
from extinstall.model.lock import Pin, declared_source
from extinstall.model.patch import Patch
from extinstall.model.recipe import Recipe, generic_recipe
from extinstall.model.recipe_lookup import all_recipes
from extinstall.model.request import PackageRequest
from extinstall.model.spec import BadRef, Location, PackageSpec, parse_spec
from extinstall.model.wrapper import WRAPPERS, uses_wrappers
from extinstall.reporting import UsageError, suggest

_SOURCE_FIX = "Give a URL, or a path from the folder of pyproject.toml."


@dataclass(frozen=True)
class ProjectPackage:
    declared: Declaration
    #: The request without a pin, which leaves the revision as open as the declaration does.
    request: PackageRequest
    spec: PackageSpec
    #: The SHA-256 of each of its patches, as they are now.
    patches: tuple[str, ...] = ()
    #: It is not declared itself: the recipe of a declared package needs it.
    is_implied: bool = False

    @classmethod
    def of(cls, declared: Declaration, stock: bool) -> ProjectPackage:
        """Raises `UsageError`, with the line of pyproject.toml, if the declaration names no source that can be used."""
        name, place = declared.name, declared.place
        if place is None and declared.version is None and name not in all_recipes():
            fix = f'{suggest(name, all_recipes())}For a package of your own, add source = "./PATH" or a URL.'
            fix += " For the index's package of that name, add a version."
            raise declared.error(None, f"There is no recipe named '{name}', and it has no source.", fix)
        request = PackageRequest(
            f"{name} @ {place}" if place else f"{name}{declared.version or ''}",
            ref=declared.ref,
            patches=declared.patch_files,
            editable=declared.editable,
            features=declared.features,
            exact=True,
            build_options=declared.build_options,
            config_settings=declared.config_settings,
            env=declared.env,
            expect=declared.expect,
            stock=stock,
            no_binary=True,  # The lock pins a source, and says nothing of upstream's wheels.
        )
        try:
            package = cls(declared, request, parse_spec(request), tuple(Patch.read(x).sha256 for x in request.patches))
        except UsageError as error:
            if error.finding.code == "bad-patch":
                raise declared.error("patches", error.finding.message, error.finding.fix, "bad-patch") from error
            if error.finding.code != "bad-usage":
                raise
            fix = error.finding.fix if isinstance(error, BadRef) else _SOURCE_FIX
            raise declared.error("source" if place else None, error.finding.message, fix) from error
        if declared.editable and not (place and package.folder):
            raise declared.error("editable", "Only a folder can be editable.", "Name one as the source, with no ref.")
        return package

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def recipe(self) -> Recipe:
        return self.spec.recipe or generic_recipe(self.name)

    @property
    def folder(self) -> Location | None:
        """Its source, if that is a folder. A folder is built as it stands, and cannot be pinned."""
        location = self.spec.location
        if location is None and self.recipe.folder and self.request.ref is None:
            return Location("folder", str(self.recipe.folder))
        return location if self.spec.is_folder else None

    @property
    def archive(self) -> Path | None:
        """Its source, if that is a local sdist or wheel."""
        location = self.spec.location
        return Path(location.where) if location and location.kind == "archive" and "://" not in location.where else None

    @property
    def is_wheel(self) -> bool:
        location = self.spec.location
        return location is not None and location.kind == "archive" and Artifact(location.where).name.endswith(".whl")

    @property
    def wrapper_folder(self) -> Path:
        return self.declared.file.parent / WRAPPERS / self.name

    @property
    def is_wrapped(self) -> bool:
        """Whether it is to have a wrapper. In a project with wrappers, each package has one that can."""
        is_the_project = self.folder is not None and Path(self.folder.where) == self.declared.file.parent
        return uses_wrappers(self.declared.file.parent) and not (self.declared.editable or is_the_project)

    def accepts(self, pin: Pin) -> bool:
        """Whether the pin was chosen for this declaration, and is one that the declaration allows."""
        location, recipe = self.folder or self.spec.location, self.recipe
        ref = location.ref if location else self.request.ref
        if pin.declared != declared_source(self.declared):
            return False
        if ref and re.fullmatch("[0-9a-f]{40}", ref) and pin.commit != ref:
            return False
        if location:
            return pin.kind == location.kind
        if pin.version:
            has_sdists = bool(recipe.index) or recipe.generic
            return has_sdists and not ref and self.spec.specifier.contains(pin.version, prereleases=True)
        return bool(pin.commit and recipe.git)

    def pinned(self, pin: Pin) -> PackageRequest:
        """The request for exactly the pinned revision."""
        request, location = replace(self.request, digest=pin.digest), self.spec.location
        if pin.version:
            return replace(request, spec=f"{self.recipe.name}=={pin.version}")
        if pin.commit and location:  # In place of the ref that its URL may carry.
            fragment = f"#subdirectory={quote(location.subdirectory)}" if location.subdirectory else ""
            request = replace(request, spec=f"{self.name} @ git+{location.url}@{pin.commit}{fragment}")
        return replace(request, ref=pin.commit)


def project_packages(config: Config, stock: bool = False) -> list[ProjectPackage]:
    """The declared packages, then the recipes that those need, so that the lock pins every source that is built."""
    packages = [ProjectPackage.of(item, stock) for item in config.packages]
    for package in packages:  # It grows meanwhile.
        for need in map(Requirement, package.recipe.needs):
            name, declared = canonicalize_name(need.name), package.declared
            if need.marker is None and all(item.recipe.name != name for item in packages):
                implied = Declaration(name, declared.file, declared.key)
                packages.append(replace(ProjectPackage.of(implied, stock), is_implied=True))
    return packages
