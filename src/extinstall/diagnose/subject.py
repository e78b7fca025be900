"""Find which package an error in a log is about, and where the reader got it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Iterator, Sequence
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from extinstall.diagnose.logs.lines import CONTEXT
from extinstall.diagnose.logs.scan import Hit, Mention
from extinstall.diagnose.logs.signatures import catalogue
from extinstall.diagnose.projects import Project, project_named, project_of_function

_WORD = re.compile(r"[A-Za-z_][\w.-]*")
#: The start of a path into a Python environment, whose own name says nothing about the package.
_ENVIRONMENT = re.compile(r"\S*(?:-packages|[/\\]envs[/\\]+[^/\\\s]+|[/\\]lib(?:64)?[/\\]python[\d.]+)")
_INSTALLED = re.compile(r"-packages|\.egg")
_NO_CHECKOUT = re.compile(r"[/\\](?:pip-|envs$|torch_extensions)|\.\.\.|^/home(?:/[^/]+)?$")


@dataclass(frozen=True)
class Subject:
    name: str | None = None
    project: Project | None = None
    #: The folder or the URL that it was installed from.
    location: str | None = None
    #: The requirement by which it came from the index.
    release: str | None = None
    editable: bool = False


def find_subject(hit: Hit, mentions: Sequence[Mention], is_building: bool) -> Subject:
    """The package that a hit is about: the one being built, or else the one that the nearest line names."""
    named = hit.signature.package or hit.values.get("package")
    if named:
        subject = Subject(named, project_named(named))
    elif is_building:
        subject = _being_built(hit, mentions) or next(_named_nearby(hit, is_building), Subject())
        if not subject.name and (project := project_near(hit)):
            subject = replace(subject, name=project.name, project=project)
    else:
        subject = next(_named_nearby(hit, is_building), None) or _being_built(hit, mentions) or Subject()
    if subject.location or subject.release:
        return subject
    return _with_origin(subject, mentions, is_building and not named) or _with_checkout(subject, hit.nearby)


def project_near(hit: Hit) -> Project | None:
    """The known project that the lines around a hit name first."""
    return next((item.project for item in _named_nearby(hit, is_building=False) if item.project), None)


def _being_built(hit: Hit, mentions: Sequence[Mention]) -> Subject | None:
    """The package that pip next reports as failed, or else the last that it began with."""
    before = [item for item in mentions if item.line < hit.lines.stop]
    after = mentions[len(before) :]
    chosen = [*(item for item in after if "failed" in item.values), *reversed(before), *after]
    return _subject(chosen[0]) if chosen else None


def _named_nearby(hit: Hit, is_building: bool) -> Iterator[Subject]:
    """What the lines around a hit name, nearest first: in a traceback, the innermost frame."""
    patterns = catalogue().mentions["build" if is_building else "import"]
    for distance, line in enumerate(hit.nearby):
        found = [match.groupdict() for pattern in patterns if (match := pattern.regex.search(line))]
        subjects = [_subject(Mention(0, values)) for values in found]
        yield from (item for item in subjects if item.project or item.location)
        words = _WORD.findall(_ENVIRONMENT.sub("", line))
        projects = list(map(project_named, words))
        if not distance:  # The error may name a function of the project, or a copy of it inside another package.
            projects += map(project_of_function, words)
            projects += (project_named(part) for word in words for part in word.split(".")[1:])
        yield from (Subject(project.name, project) for project in projects if project)
        if is_building or distance < min(hit.lines.stop, CONTEXT + 1):  # A later traceback is about something else.
            yield from subjects


def _subject(mention: Mention) -> Subject:
    values = mention.values
    location = _plain_location(values.get("location") or ("." if values.get("here") else ""))
    name = values.get("name") or (_last_part(location) if location else None)
    return Subject(
        name, project_named(name or ""), location or None, values.get("release"), bool(values.get("editable"))
    )


def _with_origin(subject: Subject, mentions: Sequence[Mention], is_building: bool) -> Subject | None:
    """The subject with the origin that pip gave for it. A folder or a repository need not have the package's name."""
    mentioned = list(map(_subject, mentions))
    same = [item for item in mentioned if _are_same(item, subject)]
    origins = [item for item in same if item.location or item.release]
    located = list({item.location: item for item in mentioned if item.location}.values())
    origin = origins[-1] if origins else located[0] if (is_building or same) and len(located) == 1 else None
    return origin and replace(origin, name=subject.name or origin.name, project=subject.project or origin.project)


def checkout_of(package: str, lines: Sequence[str]) -> str | None:
    """The folder above a package's own, if the first of its paths in `lines` is outside any environment."""
    top, project = re.escape(_top_module(package)), project_named(package)
    # A compiler's path shows it only for a copy. Other repositories often have their package's name.
    endings = "py|so|cu|cpp" if project and project.copy else "py|so"
    inside = re.compile(rf"""(?:["(]|^|: )((?:/|[A-Z]:\\)[^"():]*)[/\\]{top}[/\\][^"():]*\.(?:{endings})[":()]""")
    folders = (match[1] for match in map(inside.search, lines) if match and top)
    nearest = next((folder for folder in folders if not _NO_CHECKOUT.search(folder)), None)
    return None if nearest is None or _INSTALLED.search(nearest) else nearest


def _with_checkout(subject: Subject, lines: Sequence[str]) -> Subject:
    folder, top = checkout_of(subject.name or "", lines), _top_module(subject.name or "")
    if folder and subject.project and subject.project.copy[-1:] == (f"./{top}",):  # Its setup.py is beside its modules.
        copy = (*subject.project.copy[:-1], folder + ("\\" if "\\" in folder else "/") + top)
        return replace(subject, project=replace(subject.project, copy=copy))
    return replace(subject, location=re.sub(r"[/\\]src$", "", folder), editable=True) if folder else subject


def _top_module(package: str) -> str:
    return package.partition(".")[0].replace("-", "_")


def _are_same(one: Subject, other: Subject) -> bool:
    if one.project and other.project:
        return one.project.name == other.project.name
    first, second = (canonicalize_name((item.name or "").partition(".")[0]) for item in (one, other))
    return bool(first) and first == second


def _plain_location(location: str) -> str:
    """A file: URL as a path, and anything else as it is."""
    return re.sub(r"^file://(?:/(?=[A-Za-z]:))?", "", unquote(location)) if location.startswith("file:") else location


def _last_part(location: str) -> str | None:
    """The name of a folder or a repository."""
    parts = re.findall(r"[\w-][\w.-]*", re.sub(r"(?:\.git)?/?(?:@[^/#]*)?(?:#.*)?$", "", location))
    return parts[-1] if parts else None
