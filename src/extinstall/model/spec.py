"""Parse a package argument, with its --source and --ref, into a name and a place to fetch from. Uses no network."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit, urlunsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from extinstall._util.network import best_hash
from extinstall.model.recipe import Recipe
from extinstall.model.recipe_lookup import all_recipes, recipe_for, unknown_name
from extinstall.model.request import PackageRequest
from extinstall.reporting import UsageError

Kind = Literal["index", "git", "folder", "archive"]

ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.xz", ".txz", ".tar.lzma", ".tar", ".zip", ".whl")
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|git\+|\w+@[\w.-]+:", re.I)
_NAMED = re.compile(r"([\w.-]+(?:\[[^\]]*\])?)\s*@\s*(.+)")
_REF = re.compile(r"(?!-)[^\s\x00-\x1f\x7f]+")
#: From this likeness on, a name is taken for a recipe's name with a slip in it.
_TYPO = 0.85
_FORMS = "Write a package's name, a path such as ./dir, an archive's URL, or git+URL@ref."


@dataclass(frozen=True)
class Location:
    kind: Kind
    #: A requirement for the index, a URL or an absolute path.
    where: str
    ref: str | None = None
    subdirectory: str | None = None
    hash: tuple[str, str] | None = None
    why: str = "as given"

    def __str__(self) -> str:
        return self.where + (f" at {self.ref}" if self.ref else "")

    @property
    def is_local(self) -> bool:
        return self.where.startswith("/")

    @property
    def url(self) -> str:
        return Path(self.where).as_uri() if self.is_local else self.where

    @property
    def project_folder(self) -> Path:
        """For a folder, the one in it that holds the project."""
        return Path(self.where, self.subdirectory or "")


@dataclass(frozen=True)
class PackageSpec:
    """A package argument, parsed into its name, extras and location."""

    #: The project that the source must be, if the user named one.
    name: str | None
    recipe: Recipe | None
    extras: tuple[str, ...]
    specifier: SpecifierSet
    #: None for a recipe's upstream, where the revision depends on the target, and for a name on the index.
    location: Location | None
    #: The file that is fetched must have one of these, each NAME:DIGEST.
    hashes: tuple[str, ...] = ()

    @property
    def requirement(self) -> Requirement:
        """Its name, extras and range of versions, for pip."""
        return Requirement(f"{self.name}{self.extras_suffix}{self.specifier}")

    @property
    def extras_suffix(self) -> str:
        return f"[{','.join(self.extras)}]" if self.extras else ""

    @property
    def is_folder(self) -> bool:
        return self.location is not None and self.location.kind == "folder"

    @property
    def is_repository_url(self) -> bool:
        return self.location is not None and self.location.kind == "git" and not self.location.is_local


class BadRef(UsageError):
    """A git ref that cannot be used with its source."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__("bad-usage", message, fix)


def parse_spec(request: PackageRequest) -> PackageSpec:
    return replace(_parse(request), hashes=request.hashes)


def egg_of(text: str) -> Requirement | None:
    """The name and extras in a URL's #egg=, which is pip's older way to write `NAME @ URL`."""
    match = re.search(r"[#&]egg=([\w.-]+(?:\[[^\]]*\])?)", unquote(text))
    return _requirement(match[1]) if match else None


def _parse(request: PackageRequest) -> PackageSpec:
    text = request.spec.strip()
    if request.editable and request.source is None and not _is_path(text) and os.path.isdir(text.partition("[")[0]):
        text = f"./{text}"  # As in pip, what follows -e is a path.
    for given in (text, request.source or ""):
        _refuse_unescaped_password(given)
    if request.ref is not None and not _REF.fullmatch(request.ref):
        raise BadRef(f"'{request.ref}' is not a git ref.", "Give a commit, a tag or a branch.")
    named = None if os.sep in text and os.path.exists(text) else _NAMED.fullmatch(text)  # As in job@2/src.
    if named and (_URL.match(named.group(2)) or _is_path(named.group(2))) and not _URL.match(text):
        requirement = _requirement(named.group(1))
        name, extras, place = canonicalize_name(requirement.name), requirement.extras, named.group(2)
        spec = PackageSpec(name, _recipe_of(name), tuple(sorted(extras)), SpecifierSet(), _location(place, request.ref))
    elif _URL.match(text) or _is_path(text):
        match = None if os.path.exists(text) else re.fullmatch(r"(.+)(\[[\w\s,.-]*\])", text)
        with_extras = _requirement(f"x{match.group(2)}") if match else egg_of(text)
        extras = with_extras.extras if with_extras else set()
        location = _location(match.group(1) if match else text, request.ref)
        spec = PackageSpec(None, None, tuple(sorted(extras)), SpecifierSet(), location)
    else:
        requirement = _requirement(text)
        recipe = _recipe_of(canonicalize_name(requirement.name))
        source = None if request.source is None else _location(request.source, request.ref)
        if recipe is None and source is None:
            _require_meant_for_the_index(requirement, request)
        called = recipe.name if recipe else canonicalize_name(requirement.name)
        return PackageSpec(called, recipe, tuple(sorted(requirement.extras)), requirement.specifier, source)
    if request.source is not None:
        raise UsageError(
            "bad-usage",
            f"--source goes with a package's name, but '{text}' is a source itself.",
            "Give one of the two.",
        )
    return spec


def _require_meant_for_the_index(requirement: Requirement, request: PackageRequest) -> None:
    """Refuse a name that more likely means a recipe or a folder. Anyone may have put that name on the index."""
    name = requirement.name
    if request.ref is not None:
        raise BadRef(f"{name} has no recipe to say where its repository is.", "Write git+URL@REF, or NAME==VERSION.")
    is_folder = any(Path(name, file).is_file() for file in ("setup.py", "pyproject.toml"))
    is_typo = get_close_matches(canonicalize_name(name), all_recipes(), cutoff=_TYPO)
    if (is_folder or is_typo) and not (requirement.specifier or request.listed_in):
        raise unknown_name(name, ".", f"For the index's package of that name, give a version, as in '{name}>=0'.")


def _refuse_unescaped_password(text: str) -> None:
    """Refuse a URL whose password holds a bare / ? or #. Part of it would be shown as a port or a path."""
    match = re.search(r"://([^/?#]*)[/?#].*@", text)
    if match and not re.fullmatch(r"(.*@)?(\[.*\]|[^:@]*)(:\d*)?", match[1]):
        message = "The URL has a port that is no number, or a password with characters that must be escaped."
        raise UsageError("bad-usage", message, "In a password, write / as %2F, ? as %3F and # as %23.")


def _recipe_of(name: str) -> Recipe | None:
    return recipe_for(name) or all_recipes().get(name)


def _requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise UsageError("bad-usage", f"'{text}' is not a target.", _FORMS, str(error).splitlines()) from error
    if requirement.url or requirement.marker:
        raise UsageError("bad-usage", f"'{text}' is not a target.", _FORMS)
    return requirement


def _is_path(text: str) -> bool:
    return text.startswith((".", "~")) or os.sep in text or text.endswith(ARCHIVE_SUFFIXES)


def _location(text: str, ref: str | None) -> Location:
    try:
        location = _from_url(text) if _URL.match(text) else _from_path(text)
    except ValueError as error:
        raise UsageError("bad-usage", f"'{text}' is not a valid path or URL: {error}.", _FORMS) from error
    if ref is None:
        return location
    if location.ref not in (None, ref):
        raise BadRef(f"The URL names the ref {location.ref}, but the ref {ref} was given too.", "Give one of the two.")
    if location.kind == "archive" or (location.kind == "folder" and not Path(location.where, ".git").exists()):
        raise BadRef(f"A ref needs a git repository, and {location.where} is not one.", "Leave the ref out.")
    return replace(location, kind="git", ref=ref)


def _from_path(text: str) -> Location:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if not text or not os.path.exists(path):
        raise UsageError("bad-usage", f"'{text}' does not exist.", _FORMS)
    if path.is_dir():
        return Location("git" if _is_bare(path) else "folder", str(path))
    if not path.name.endswith(ARCHIVE_SUFFIXES):
        raise UsageError("bad-usage", f"{path} is not a folder, an sdist or a wheel.", _FORMS)
    return Location("archive", str(path))


def _from_url(text: str) -> Location:
    is_git = text.startswith("git+")
    parts = urlsplit(text[4:] if is_git else text)
    options = {key: unquote(value) for key, value in re.findall(r"([^&=]+)=([^&]+)", parts.fragment)}
    subdirectory = options.get("subdirectory")
    if re.search(r"[\x00-\x1f\x7f]", unquote(text)):
        raise ValueError("it holds a control character")
    if not is_git and (parts.scheme == "file" or parts.path.endswith(ARCHIVE_SUFFIXES)):
        if parts.scheme not in ("file", "http", "https"):
            raise ValueError("an archive must come over http, https or file")
        url = urlunsplit(parts._replace(fragment=""))
        found = _from_path(unquote(parts.path)) if parts.scheme == "file" else Location("archive", url)
        return replace(found, subdirectory=subdirectory, hash=best_hash(options))
    # In `git@host:path@ref` there is no scheme, and the first @ is the login's.
    login, colon, rest = ("", "", parts.path) if parts.scheme else parts.path.partition(":")
    path, at, ref = rest.rpartition("@") if "@" in rest else (rest, "", "")
    url = f"{parts.scheme}://{parts.netloc}{path}" if parts.scheme else f"{login}{colon}{path}"
    looks_like_option = url.startswith("-") or (parts.hostname or "").startswith("-")
    if not url or looks_like_option or (at and not _REF.fullmatch(unquote(ref))):
        raise ValueError("the repository and the ref must not be empty or start with '-'")
    return Location("git", url, unquote(ref) or None, subdirectory)


def _is_bare(path: Path) -> bool:
    return (path / "HEAD").is_file() and (path / "objects").is_dir()
