"""The packages that the project around the current folder declares. docs/config.md describes each key."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from extinstall._util.toml import MAX_BYTES, place_of, read_toml
from extinstall.environment.interpreter import project_folders
from extinstall.model.recipe import feature_name
from extinstall.model.recipe_lookup import all_recipes
from extinstall.reporting.errors import UsageError
from extinstall.reporting.findings import suggest

_TABLE = ("tool", "extinstall")
_SHAPE = "Write one table for each package, as [tool.extinstall.packages.NAME]."
_NAME = re.compile(r"[a-z0-9]([\w.-]*[a-z0-9])?", re.I | re.A)
_URL = re.compile(r"[\w+.-]+://|git\+|\w+@[\w.-]+:")


@dataclass(frozen=True)
class Declaration:
    name: str
    file: Path
    #: Its name as the file spells it.
    key: str
    features: tuple[str, ...] = ()
    #: A URL, or a path that may be relative to the file's folder.
    source: str | None = None
    ref: str | None = None
    #: A range, as `==1.6.2`.
    version: str | None = None
    build_options: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    expect: tuple[str, ...] = ()
    editable: bool = False

    @property
    def place(self) -> str | None:
        """Its source, in a form that means the same from any folder."""
        if self.source is None or _URL.match(self.source):
            return self.source
        return os.path.normpath(self.file.parent / os.path.expanduser(self.source))

    def error(self, key: str | None, message: str, fix: str, code: str = "bad-config") -> UsageError:
        """About one of its keys, or about the whole table."""
        return _error(self.file, ["packages", self.key, *filter(None, [key])], message, fix, code)


@dataclass(frozen=True)
class Config:
    file: Path
    packages: tuple[Declaration, ...]

    @property
    def lock_file(self) -> Path:
        return self.file.with_name("extinstall.lock")


def config_candidates() -> list[Path]:
    """Only the last can exist."""
    return [folder / "pyproject.toml" for folder in project_folders()]


def find_config() -> Config | None:
    """None if there is no `[tool.extinstall]`. A file that never names extinstall need not even be valid."""
    file = config_candidates()[-1]
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        start = stream.read(MAX_BYTES + 1)
    return read_config(file) if len(start) > MAX_BYTES or b"extinstall" in start.replace(b"\0", b"") else None


def require_config() -> Config:
    file = config_candidates()[-1]
    if not file.is_file():
        message = f"There is no pyproject.toml in {Path.cwd()}, or above it in the same repository."
        raise UsageError("bad-config", message, f"Run this in the project's folder. {_SHAPE}")
    config = read_config(file)
    if config is None:
        near = suggest("extinstall", _tools(file), "extinstall for ")
        raise UsageError("bad-config", f"{file} has no [tool.extinstall].", near + _SHAPE)
    return config


def read_config(file: Path) -> Config | None:
    table = _tools(file).get("extinstall")
    if table is None:
        return None
    if not isinstance(table, dict):
        raise _error(file, [], "tool.extinstall must be a table.", _SHAPE)
    for key in (key for key in table if key != "packages"):
        raise _error(file, [key], f"Unknown key '{key}' in [tool.extinstall].", suggest(key, ["packages"]) + _SHAPE)
    packages = table.get("packages", {})
    if not isinstance(packages, dict):
        raise _error(file, ["packages"], "tool.extinstall.packages must be a table.", _SHAPE)
    found: dict[str, Declaration] = {}
    for key, values in packages.items():
        declared = _declaration(Declaration(canonicalize_name(key), file, key), values)
        if found.setdefault(declared.name, declared) is not declared:
            raise declared.error(None, f"'{key}' and '{found[declared.name].key}' are one package.", "Keep one table.")
    return Config(file, tuple(found.values()))


def _tools(file: Path) -> dict[str, Any]:
    try:
        tools = read_toml(file).get("tool", {})
    except UnicodeError as error:
        raise UsageError("bad-config", f"{file} is not in UTF-8.", "Save it as UTF-8.", [str(error)]) from error
    except (ValueError, OSError) as error:
        raise UsageError("bad-config", f"{file} cannot be read: {error}.", "Correct the file.") from error
    return tools if isinstance(tools, dict) else {}


def _error(file: Path, keys: Iterable[str], message: str, fix: str, code: str = "bad-config") -> UsageError:
    return UsageError(code, f"{place_of(file, [*_TABLE, *keys])}: {message}", fix)


def _declaration(bare: Declaration, table: object) -> Declaration:
    if not _NAME.fullmatch(bare.key):
        raise bare.error(None, f"'{bare.key}' is not a package's name.", _SHAPE)
    if not isinstance(table, dict):
        raise bare.error(None, f"The package {bare.key} must be a table.", _SHAPE)
    values: dict[str, Any] = {}
    for key, value in table.items():
        known = key.replace("_", "-")
        if known not in _KEYS:
            fix = f"{suggest(known.lower(), _KEYS)}The keys are {', '.join(_KEYS)}."
            raise bare.error(key, f"Unknown key '{key}' for {bare.key}.", fix)
        if key.replace("-", "_") in values:
            raise bare.error(key, f"{bare.key} has {known} twice.", "Keep one.")
        read, example = _KEYS[known]
        try:
            values[key.replace("-", "_")] = read(value)
        except ValueError as error:
            raise bare.error(key, f"{key} of {bare.key} {error}.", f"Write it as {known} = {example}") from error
    declared = Declaration(bare.name, bare.file, bare.key, **values)
    if declared.version and (declared.source or declared.ref):
        other = "source" if declared.source else "ref"
        raise bare.error("version", f"version and {other} both say which {bare.key} to build.", "Keep one.")
    _check_features(declared)
    return declared


def _check_features(declared: Declaration) -> None:
    """Only another source or revision can have features beyond the recipe's."""
    recipe = None if declared.source or declared.ref else all_recipes().get(declared.name)
    for name in declared.features:
        if recipe and name not in recipe.features:
            fix = f"{suggest(name.lower(), recipe.features)}Its features are {', '.join(recipe.features)}."
            raise declared.error("features", f"'{name}' is not a feature of {recipe.name}.", fix, "unknown-feature")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string, in quotes")  # As a number, 1.10 would be 1.1.
    if not value.strip():
        raise ValueError("is empty")
    if not value.strip().replace("\t", " ").isprintable():
        raise ValueError(f"has a control or invisible character in {value!a}")
    return value.strip()


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes")
    return value


def _texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) and item.strip() for item in value):
        raise ValueError("must be a list of strings, none of them empty")
    return tuple(map(_text, value))


def _words(words: Iterable[str], fits: Callable[[str], object], what: str) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(words))
    for word in (word for word in found if not fits(word)):
        raise ValueError(f"has '{word}', which is not {what}")
    return found


def _features(value: object) -> tuple[str, ...]:
    return _words(map(feature_name, _texts(value)), re.compile(r"\w[\w.-]*").fullmatch, "a feature's name")


def _modules(value: object) -> tuple[str, ...]:
    return _words(_texts(value), lambda name: all(map(str.isidentifier, name.split("."))), "a module's name")


def _source(value: object) -> str:
    text = _text(value)
    return text if _URL.match(text) else os.path.normpath(text)


def _ref(value: object) -> str:
    return _words([_text(value)], re.compile(r"[^\s-]\S*").fullmatch, "a commit, a tag or a branch")[0]


def _version(value: object) -> str:
    text = _text(value)
    with contextlib.suppress(InvalidVersion):
        return f"=={Version(text)}"
    with contextlib.suppress(InvalidSpecifier):
        specifier = SpecifierSet(f"=={text}" if text[0].isdigit() and text.endswith(".*") else text)
        if specifier:
            return str(specifier)
    raise ValueError(f"has '{text}', which is neither a version nor a range")


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError("must be a table")
    for name in _words(value, str.isidentifier, "a variable's name"):
        if type(value[name]) not in (str, int) or "\0" in str(value[name]):
            raise ValueError(f"must give {name} a plain string, in quotes")
    return {name: str(value[name]) for name in sorted(value)}


#: How each key is read, and an example.
_KEYS: Mapping[str, tuple[Callable[[object], object], str]] = {
    "features": (_features, '["cuda-ext"]'),
    "version": (_version, '"1.6.2"'),
    "ref": (_ref, '"v1.0"'),
    "source": (_source, '"./my-extension"'),
    "build-options": (_texts, '["--cpp_ext"]'),
    "env": (_variables, '{ FORCE_CUDA = "1" }'),
    "expect": (_modules, '["my_extension._C"]'),
    "editable": (_switch, "true"),
}
