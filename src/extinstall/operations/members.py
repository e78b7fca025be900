"""A declared package as a request, with or without its pin."""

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
from extinstall.model.recipe import Recipe, generic_recipe
from extinstall.model.recipe_lookup import all_recipes
from extinstall.model.request import Request
from extinstall.model.spec import Location, PackageSpec, parse_spec
from extinstall.reporting.errors import UsageError
from extinstall.reporting.findings import suggest


@dataclass(frozen=True)
class Member:
    declared: Declaration
    #: It leaves the revision as open as the declaration does.
    request: Request
    wanted: PackageSpec
    #: Only another's recipe asks for it.
    is_implied: bool = False

    @classmethod
    def of(cls, declared: Declaration, how: Request) -> Member:
        """`how` has the options that do not say what to build."""
        name, place = declared.name, declared.place
        if place is None and name not in all_recipes():
            fix = f'{suggest(name, all_recipes())}For a package of your own, add source = "./PATH" or a URL.'
            raise declared.error(None, f"There is no recipe named '{name}', and it has no source.", fix)
        request = replace(
            how,
            target=f"{name} @ {place}" if place else f"{name}{declared.version or ''}",
            ref=declared.ref,
            features=declared.features,
            exact=True,
            build_options=declared.build_options,
            env=declared.env,
            expect=declared.expect,
            editable=declared.editable,
        )
        try:
            member = cls(declared, request, parse_spec(request))
        except UsageError as error:
            if error.finding.code != "bad-usage":
                raise
            message, fix = (text.replace("--ref", "ref") for text in (error.finding.message, error.finding.fix))
            fix = fix if " ref" in f" {message}" else "Give a URL, or a path from the folder of pyproject.toml."
            raise declared.error("source" if place else None, message, fix) from error
        if declared.editable and not (place and member.folder):
            raise declared.error("editable", "Only a folder can be editable.", "Name one as the source, with no ref.")
        return member

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def recipe(self) -> Recipe:
        return self.wanted.recipe or generic_recipe(self.name)

    @property
    def folder(self) -> Location | None:
        """Set if it is built from a folder as that stands, which no pin can hold."""
        location = self.wanted.location
        if location is None and self.recipe.folder and self.request.ref is None:
            return Location("folder", str(self.recipe.folder))
        return location if location and location.kind == "folder" else None

    @property
    def archive(self) -> Path | None:
        """Set if it is built from a local file."""
        location = self.wanted.location
        return Path(location.where) if location and location.kind == "archive" and "://" not in location.where else None

    @property
    def is_wheel(self) -> bool:
        location = self.wanted.location
        return location is not None and location.kind == "archive" and Artifact(location.where).name.endswith(".whl")

    def accepts(self, pin: Pin) -> bool:
        """Whether the pin was chosen for this declaration, and is one that the declaration allows."""
        location, recipe = self.folder or self.wanted.location, self.recipe
        ref = location.ref if location else self.request.ref
        if pin.declared != declared_source(self.declared):
            return False
        if ref and re.fullmatch("[0-9a-f]{40}", ref) and pin.commit != ref:
            return False
        if location:
            return pin.kind == location.kind
        if pin.version:
            return bool(recipe.index) and not ref and self.wanted.specifier.contains(pin.version, prereleases=True)
        return bool(pin.commit and recipe.git)

    def pinned(self, pin: Pin) -> Request:
        request, location = replace(self.request, digest=pin.digest, no_binary=True), self.wanted.location
        if pin.version:
            return replace(request, target=f"{self.recipe.name}=={pin.version}")
        if pin.commit and location:  # In place of the ref that its URL may carry.
            url = Path(location.where).as_uri() if location.where.startswith("/") else location.where
            fragment = f"#subdirectory={quote(location.subdirectory)}" if location.subdirectory else ""
            request = replace(request, target=f"{self.name} @ git+{url}@{pin.commit}{fragment}")
        return replace(request, ref=pin.commit)


def members_of(config: Config, how: Request) -> list[Member]:
    """The declared packages, then the recipes that those need, so that the lock pins every source that is built."""
    members = [Member.of(item, how) for item in config.packages]
    for member in members:  # It grows meanwhile.
        for need in map(Requirement, member.recipe.needs):
            name, declared = canonicalize_name(need.name), member.declared
            if need.marker is None and all(item.recipe.name != name for item in members):
                implied = Declaration(name, declared.file, declared.key)
                members.append(replace(Member.of(implied, how), is_implied=True))
    return members
