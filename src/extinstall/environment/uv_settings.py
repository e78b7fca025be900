"""Read where uv would look for packages: from its variables, the project's files, the user's and the system's."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Collection, Iterator, Mapping, Sequence
from urllib.parse import quote, urlsplit

import platformdirs
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from voluptuous import ALLOW_EXTRA, Required, Schema

from extinstall._util.files import text_or_empty
from extinstall._util.network import TRUE_WORDS, as_url
from extinstall._util.schema import SWITCH, TEXT, SchemaError, list_of, parsed_by, validate
from extinstall._util.toml import place_of, read_config_file, value_at
from extinstall.environment.uv_project import UvProject, find_uv_project
from extinstall.model.wrapper import WRAPPERS, read_wrapper
from extinstall.reporting import UsageError, without_login

_INDEX = {
    Required("url", "is missing"): TEXT,
    "name": TEXT,
    "explicit": SWITCH,
    "default": SWITCH,
    "ignore-error-codes": [int],
}
_SETTINGS = Schema(
    {
        "index": list_of(Schema(_INDEX, extra=ALLOW_EXTRA)),
        "index-url": TEXT,
        "no-index": SWITCH,
        **dict.fromkeys(("extra-index-url", "find-links", "allow-insecure-host", "no-sources-package"), list_of(TEXT)),
    },
    extra=ALLOW_EXTRA,
)
_SOURCE = Schema({"index": TEXT, "path": TEXT, "marker": parsed_by(Marker)}, extra=ALLOW_EXTRA)


@dataclass(frozen=True)
class UvIndex:
    #: With its credentials, if uv has any for it.
    url: str
    name: str | None = None
    #: It serves only the packages that are pinned to it.
    explicit: bool = False
    #: It takes the place of the public index, and is asked last.
    default: bool = False
    #: One folder or page of files, as with --find-links.
    flat: bool = False
    #: It must not be asked without credentials.
    needs_login: bool = False
    #: The HTTP statuses that mean the same as 404.
    ignored_statuses: Sequence[int] = ()
    #: It comes from the user's or the system's uv.toml, and not from the project or the shell.
    is_general: bool = False


@dataclass(frozen=True)
class UvSource:
    """A line of [tool.uv.sources]."""

    #: FILE:LINE.
    place: str
    #: None if the package comes from no index, but from git, a path, a URL or the workspace.
    index: str | None
    #: It names the package's wrapper. `index` is then the one that it named before.
    is_wrapper: bool = False


@dataclass(frozen=True)
class UvSettings:
    #: In the order in which uv asks them, except that it asks the default one last.
    indexes: Sequence[UvIndex]
    find_links: Sequence[str]
    no_index: bool
    #: The strategy `unsafe-best-match`: all indexes are searched, and not only the first that has the name.
    searches_all: bool
    insecure_hosts: Sequence[str]
    #: Those that apply to the target, by package.
    sources: Mapping[str, Sequence[UvSource]]
    is_uv_project: bool
    #: `no-sources`, and the names of `no-sources-package`.
    ignores_sources: bool = False
    ignored_sources: Collection[str] = ()

    @property
    def differs_from_pip(self) -> bool:
        """Whether uv has places of its own to look for packages."""
        return bool(self.indexes or self.find_links or self.no_index or self.sources)


@dataclass(frozen=True)
class _Layer:
    """The settings of one file, or those of the variables."""

    values: Mapping[str, Any]
    #: Where its relative paths start.
    folder: Path
    is_general: bool = False

    def url(self, text: str) -> str:
        return text if "://" in text else as_url(str(self.folder / os.path.expanduser(text)))

    def indexes(self) -> Iterator[UvIndex]:
        entries = [*self.values.get("index", ()), *({"url": url} for url in self.values.get("extra-index-url", ()))]
        entries += [{"url": self.values["index-url"], "default": True}] if "index-url" in self.values else []
        for entry in entries:
            yield UvIndex(
                url=_with_credentials(self.url(entry["url"]), entry.get("name")),
                name=entry.get("name"),
                explicit=entry.get("explicit", False),
                default=entry.get("default", False),
                flat=entry.get("format") == "flat",
                needs_login=entry.get("authenticate") == "always",
                ignored_statuses=tuple(entry.get("ignore-error-codes", ())),
                is_general=self.is_general,
            )


def read_uv_settings(markers: Mapping[str, str]) -> UvSettings:
    """uv's settings for the current folder. `markers` are the target's."""
    project = find_uv_project()
    is_uv_project = project is not None and project.is_in_use
    layers = [_variables(), *_files(project, for_uv_pip=not is_uv_project)]
    found = [index for layer in layers for index in layer.indexes()]
    # A pin may name an index of the project's pyproject.toml files even where uv takes its settings from elsewhere.
    files = project.files if project else []
    pinnable = (index for file in files for index in _layer(file, "tool", "uv").indexes())
    found += [replace(index, explicit=True, default=False) for index in pinnable if index.name]
    first_named = {index.name: index for index in reversed(found)}

    def first(key: str) -> Any:
        return next((layer.values[key] for layer in layers if key in layer.values), None)

    ignored = {str(canonicalize_name(name)) for layer in layers for name in layer.values.get("no-sources-package", ())}
    sources = {} if first("no-sources") else _sources(files, markers)
    return UvSettings(
        indexes=[index for index in found if index.name is None or index is first_named[index.name]],
        find_links=[layer.url(link) for layer in layers for link in layer.values.get("find-links", ())],
        no_index=bool(first("no-index")),
        searches_all=first("index-strategy") == "unsafe-best-match",
        insecure_hosts=[host for layer in layers for host in layer.values.get("allow-insecure-host", ())],
        sources={name: lines for name, lines in sources.items() if name not in ignored},
        is_uv_project=is_uv_project,
        ignores_sources=bool(first("no-sources")),
        ignored_sources=ignored,
    )


def inherited_index_settings(project: UvProject) -> Path | None:
    """The file above the project whose indexes uv uses, because the project has no settings of its own."""
    file, keys = _nearest_settings(project.root) or (None, ())
    if file is None or file.parent == project.root:
        return None
    layer = _layer(file, *keys)
    return file if any(layer.indexes()) or layer.values.keys() & {"find-links", "no-index"} else None


def is_uv_offline() -> bool:
    return _is_on("UV_OFFLINE")


def _variables() -> _Layer:
    def words(name: str, separator: str | None = None) -> list[str]:
        return [word.strip() for word in os.environ.get(name, "").split(separator) if word.strip()]

    def index(text: str, default: bool = False) -> dict[str, object]:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return {"default": default, **({"name": named[1], "url": named[2]} if named else {"url": text})}

    values = {
        "index": [*map(index, words("UV_INDEX")), *(index(text, default=True) for text in words("UV_DEFAULT_INDEX"))],
        "extra-index-url": words("UV_EXTRA_INDEX_URL"),
        "index-url": os.environ.get("UV_INDEX_URL", "").strip(),
        "find-links": words("UV_FIND_LINKS", ","),
        "index-strategy": os.environ.get("UV_INDEX_STRATEGY"),
        "allow-insecure-host": words("UV_INSECURE_HOST"),
        "no-sources": _is_on("UV_NO_SOURCES"),
        "no-sources-package": words("UV_NO_SOURCES_PACKAGE"),
    }
    return _Layer({key: value for key, value in values.items() if value}, Path.cwd())


def _files(project: UvProject | None, for_uv_pip: bool) -> Iterator[_Layer]:
    """The layers of uv's files, the strongest first. Outside a uv project, the tables for `uv pip` count too."""

    def layers(file: Path, *keys: str, is_general: bool = False) -> Iterator[_Layer]:
        tables = [(*keys, "pip"), keys] if for_uv_pip else [keys]
        return (replace(_layer(file, *table), is_general=is_general) for table in tables)

    if named := os.environ.get("UV_CONFIG_FILE"):
        if not os.path.isfile(file := Path(named).expanduser().absolute()):
            raise UsageError("bad-config", f"UV_CONFIG_FILE names {file}, which is not a file.", "Correct or unset it.")
        yield from layers(file)
    elif not _is_on("UV_NO_CONFIG"):
        if project and project.folder != project.root:
            yield from layers(project.file, "tool", "uv")
        if nearest := _nearest_settings(project.root if project else Path.cwd()):
            yield from layers(nearest[0], *nearest[1])
        system = [*platformdirs.site_config_dir("uv", multipath=True).split(os.pathsep), "/etc/uv"]
        system = [] if _is_on("UV_NO_SYSTEM_CONFIG") else [x for x in system if os.path.isfile(Path(x, "uv.toml"))]
        for place in (platformdirs.user_config_dir("uv"), *system[:1]):
            yield from layers(Path(place, "uv.toml"), is_general=True)


def _nearest_settings(start: Path) -> tuple[Path, Sequence[str]] | None:
    """The first uv.toml or [tool.uv] from this folder upwards, as its file and its table's keys. uv reads no other."""
    for folder in (start, *start.parents):
        own, shared = folder / "uv.toml", folder / "pyproject.toml"
        if os.path.isfile(own):
            return own, ()
        if "uv" in text_or_empty(shared) and value_at(read_config_file(shared), "tool", "uv") is not None:
            return shared, ("tool", "uv")
    return None


def _layer(file: Path, *keys: str) -> _Layer:
    values = value_at(read_config_file(file), *keys) or {}
    _check(_SETTINGS, values, file, keys)
    return _Layer(values, file.parent)


def _check(schema: Schema, values: object, file: Path, keys: Sequence[str]) -> None:
    """Refuse a setting that cannot be used. To pass over it would send a private name to the public index."""
    try:
        validate(schema, values)
    except SchemaError as error:
        path = [*keys, *error.keys]
        message = f"{place_of(file, path[: len(keys) + 1])}: {'.'.join(path)} {error.problem}."
        raise UsageError("bad-config", message, "Correct it: extinstall looks for packages where uv does.") from error


def _sources(files: Sequence[Path], markers: Mapping[str, str]) -> dict[str, list[UvSource]]:
    """The sources by package. A member's own replace those of its workspace."""
    found = {}
    for file in reversed(files):
        table = value_at(read_config_file(file), "tool", "uv", "sources") or {}
        _check(Schema(dict), table, file, ("tool", "uv", "sources"))
        for key, value in table.items():
            keys, entries = ("tool", "uv", "sources", key), value if isinstance(value, list) else [value]
            for entry in entries:
                _check(_SOURCE, entry, file, keys)
            applying = (
                x for x in entries if "marker" not in x or Marker(x["marker"]).evaluate({"extra": "", **markers})
            )
            found[str(canonicalize_name(key))] = [_source(entry, file, place_of(file, keys)) for entry in applying]
    return found


def _source(entry: Mapping[str, str], file: Path, place: str) -> UvSource:
    folder = file.parent / entry.get("path", "")
    if folder.parent == file.parent / WRAPPERS:
        wrapper = read_wrapper(folder)
        return UvSource(place, wrapper.index if wrapper else None, is_wrapper=True)
    return UvSource(place, entry.get("index"))


def _with_credentials(url: str, name: str | None) -> str:
    """The URL with the login from uv's variables for this index, or else from the store of `uv auth login`."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        message = f"uv's settings have an index at {without_login(url)}, which is not a URL."
        raise UsageError("bad-config", message, "Correct it: extinstall looks for packages where uv does.") from error
    if parts.password is not None or not parts.hostname:
        return url
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', (name or '').upper())}_"
    login = {
        key: os.environ[prefix + key.upper()] for key in ("username", "password") if prefix + key.upper() in os.environ
    }
    host = parts.netloc.rpartition("@")[2]
    login = login or _stored_login(parts._replace(netloc=host).geturl())
    if not login:
        return url
    user = quote(login["username"], safe="") if "username" in login else parts.username or ""
    return parts._replace(netloc=f"{user}:{quote(login.get('password', ''), safe='')}@{host}").geturl()


def _stored_login(url: str) -> dict[str, str]:
    folder = os.environ.get("UV_CREDENTIALS_DIR") or Path(platformdirs.user_data_dir("uv"), "credentials")
    stored = read_config_file(Path(folder, "credentials.toml")).get("credential", ())
    fitting = [
        item for item in stored if "password" in item and f"{url}/".startswith(item["service"].rstrip("/") + "/")
    ]
    return max(fitting, key=lambda item: len(item["service"]), default={})


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in TRUE_WORDS
