"""Read the packages and settings of the project around the current folder, and the user's settings.

docs/reference/config.md describes each key.
"""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from voluptuous import All, Coerce, Invalid

from extinstall._util.files import project_folders
from extinstall._util.schema import (
    MODULE,
    SWITCH,
    TEXT,
    VARIABLE,
    SchemaError,
    check,
    list_of,
    mapping_of,
    matching,
    of_type,
    table,
    validate,
)
from extinstall._util.toml import MAX_BYTES, place_of, read_config_file
from extinstall.model.archs import parse_archs
from extinstall.model.recipe import PACKAGE_NAME, feature_name
from extinstall.model.recipe_lookup import all_recipes
from extinstall.model.settings import NO_STORE, Setting, is_count
from extinstall.reporting import UsageError, suggest

_TABLE = ("tool", "extinstall")
_SHAPE = "Write one table for each package, as [tool.extinstall.packages.NAME]."
_ADD = "`extinstall add TARGET` declares a package in it."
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
    #: Paths that may be relative to the file's folder.
    patches: tuple[str, ...] = ()
    build_options: tuple[str, ...] = ()
    config_settings: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    expect: tuple[str, ...] = ()
    editable: bool = False

    @property
    def place(self) -> str | None:
        """`source` as a URL or an absolute path, so that it means the same from any folder."""
        if self.source is None or _URL.match(self.source):
            return self.source
        return os.path.normpath(self.file.parent / os.path.expanduser(self.source))

    @property
    def patch_files(self) -> tuple[str, ...]:
        return tuple(os.path.normpath(self.file.parent / os.path.expanduser(name)) for name in self.patches)

    def error(self, key: str | None, message: str, fix: str, code: str = "bad-config") -> UsageError:
        """An error that points to the line of `key` in this package's table, or with None, to the table itself."""
        place = place_of(self.file, [*_TABLE, "packages", self.key, *filter(None, [key])])
        return UsageError(code, f"{place}: {message}", fix)


@dataclass(frozen=True)
class Config:
    file: Path
    packages: tuple[Declaration, ...]

    @property
    def lock_file(self) -> Path:
        return self.file.with_name("extinstall.lock")


def config_candidates() -> list[Path]:
    """Each path at which the project's pyproject.toml is looked for, nearest first. Only the last can exist."""
    return [folder / "pyproject.toml" for folder in project_folders()]


def find_config() -> Config | None:
    """The project's config; None without a `[tool.extinstall]`. A file that never names extinstall is not parsed."""
    file = config_candidates()[-1]
    return read_config(file) if _may_configure(file) else None


def user_config_file() -> Path:
    import platformdirs

    return Path(platformdirs.user_config_dir("extinstall"), "config.toml")


def saved_settings() -> tuple[Setting, ...]:
    """The project's settings, then the user's. A mistake in a package's table does not keep them from being read."""
    project, user = config_candidates()[-1], user_config_file()
    found: list[Setting] = []
    if _may_configure(project):
        found += _settings(project, _TABLE, _top_level(project, _TABLE, _tool_tables(project).get("extinstall", {})))
    if os.path.isfile(user):
        found += _settings(user, (), _top_level(user, (), read_config_file(user)))
    if (jobs := os.environ.get("EXTINSTALL_JOBS", "").strip()) and not is_count(jobs):
        raise UsageError("bad-usage", f"EXTINSTALL_JOBS is '{jobs}', and not a whole number above 0.", "Unset it.")
    return tuple(found)


def require_project_file() -> Path:
    file = config_candidates()[-1]
    if not file.is_file():
        message = f"There is no pyproject.toml in {Path.cwd()}, or above it in the same repository."
        fix = f"Run this in the project's folder. If that has none, an empty one will do: touch pyproject.toml. {_ADD}"
        raise UsageError("bad-config", message, fix)
    return file


def require_config() -> Config:
    file = require_project_file()
    config = read_config(file)
    if config is None:
        near = suggest("extinstall", _tool_tables(file), "extinstall for ")
        raise UsageError("bad-config", f"{file} has no [tool.extinstall].", near + _ADD)
    return config


def read_config(file: Path) -> Config | None:
    """Parse and check a pyproject.toml's `[tool.extinstall]`; None if it has none."""
    tool = _tool_tables(file).get("extinstall")
    if tool is None:
        return None
    found: dict[str, Declaration] = {}
    for key, values in _top_level(file, _TABLE, tool).get("packages", {}).items():
        declared = _declaration(Declaration(canonicalize_name(key), file, key), values)
        if found.setdefault(declared.name, declared) is not declared:
            raise declared.error(None, f"'{key}' and '{found[declared.name].key}' are one package.", "Keep one table.")
    return Config(file, tuple(found.values()))


def _may_configure(file: Path) -> bool:
    """Whether a pyproject.toml is there, and names extinstall or is too large to tell."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(MAX_BYTES + 1)
    return len(start) > MAX_BYTES or b"extinstall" in start.replace(b"\0", b"")


def _top_level(file: Path, above: Sequence[str], values: object) -> Mapping[str, Any]:
    """Check the project's `[tool.extinstall]`; or with no keys `above` it, the user's file, which has no packages."""
    rules = {name: key.rule for name, key in _SETTINGS.items()}
    try:
        checked: dict[str, Any] = validate(table({**rules, **(_PROJECT_ONLY if above else {})}), values)
    except SchemaError as error:
        keys, key = [*above, *error.keys], next(iter(error.keys), "")
        fix = suggest(key.lower(), error.known) if error.known else ""
        if key in _SETTINGS:
            fix = f"Write it as {key} = {_SETTINGS[key].example}"
        else:
            fix += f"The settings are {', '.join(_SETTINGS)}. {_SHAPE if above else 'They go under no [table].'}"
        raise UsageError("bad-config", f"{place_of(file, keys)}: {'.'.join(keys)} {error.problem}.", fix) from error
    return checked


def _settings(file: Path, above: Sequence[str], values: Mapping[str, Any]) -> Iterator[Setting]:
    for name in (name for name in _SETTINGS if name in values):
        value = values[name]
        if name == "store" and value != NO_STORE and "://" not in value:
            value = os.path.normpath(file.parent / os.path.expanduser(value))
        yield Setting(name, value, place_of(file, [*above, name]))


def _tool_tables(file: Path) -> dict[str, Any]:
    tools = read_config_file(file).get("tool", {})
    return tools if isinstance(tools, dict) else {}


def _declaration(bare: Declaration, values: object) -> Declaration:
    """Fill a declaration that has only its name from its table, whose keys may have `_` for `-`."""
    if not re.fullmatch(PACKAGE_NAME, bare.key):
        raise bare.error(None, f"'{bare.key}' is not a package's name.", _SHAPE)
    if not isinstance(values, dict):
        raise bare.error(None, f"The package {bare.key} must be a table.", _SHAPE)
    as_written: dict[str, str] = {}
    for key in values:
        if as_written.setdefault(key.replace("_", "-"), key) != key:
            raise bare.error(key, f"{bare.key} has {key.replace('_', '-')} twice.", "Keep one.")
    try:
        declared = replace(bare, **validate(_PACKAGE, {key: values[written] for key, written in as_written.items()}))
    except SchemaError as error:
        key, written = error.keys[0], as_written[error.keys[0]]
        if error.known:
            fix = f"{suggest(key.lower(), _KEYS)}The keys are {', '.join(_KEYS)}."
            raise bare.error(written, f"Unknown key '{written}' for {bare.key}.", fix) from error
        message = f"{'.'.join([written, *error.keys[1:]])} of {bare.key} {error.problem}."
        raise bare.error(written, message, f"Write it as {key} = {_KEYS[key].example}") from error
    if declared.version and (declared.source or declared.ref):
        other = "source" if declared.source else "ref"
        raise bare.error("version", f"version and {other} both say which {bare.key} to build.", "Keep one.")
    _check_features(declared)
    return declared


def _check_features(declared: Declaration) -> None:
    """Refuse a feature that the recipe lacks, unless another source or revision is declared, which may have it."""
    recipe = None if declared.source or declared.ref else all_recipes().get(declared.name)
    for name in declared.features:
        if recipe and name not in recipe.features:
            fix = f"{suggest(name.lower(), recipe.features)}Its features are {', '.join(recipe.features)}."
            raise declared.error("features", f"'{name}' is not a feature of {recipe.name}.", fix, "unknown-feature")


def _version_range(text: str) -> str:
    """Normalize a version or a range to a range: `1.6.2` becomes `==1.6.2`."""
    with contextlib.suppress(InvalidVersion):
        return f"=={Version(text)}"
    with contextlib.suppress(InvalidSpecifier):
        if specifier := SpecifierSet(f"=={text}" if text[0].isdigit() and text.endswith(".*") else text):
            return str(specifier)
    raise Invalid(f"has '{text}', which is neither a version nor a range")


def _arch_list(value: object) -> str:
    """The archs as --arch has them. They may be a list, and numbers: an arch has one digit after its point."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value).strip()
    with contextlib.suppress(UsageError):
        if text.lower() == "native" or parse_archs(text, "arch"):
            return text
    raise Invalid(f"holds '{text}', which is not a list of GPU architectures")


_TEXT = All(
    TEXT,  # As a number, 1.10 would be 1.1.
    str.strip,
    check(bool, "is empty"),
    check(lambda text: text.replace("\t", " ").isprintable(), "has a control or invisible character in {!a}"),
)
_VALUE = All(
    check(lambda value: type(value) in (str, int) and "\0" not in str(value), "must be a string, in quotes"),
    Coerce(str),
)


class _Key(NamedTuple):
    rule: Any
    #: A valid value, for messages.
    example: str


_KEYS = {
    "features": _Key(list_of(All(_TEXT, feature_name, matching(r"\w[\w.-]*", "a feature's name"))), '["cuda-ext"]'),
    "version": _Key(All(_TEXT, _version_range), '"1.6.2"'),
    "ref": _Key(All(_TEXT, matching(r"[^\s-]\S*", "a commit, a tag or a branch")), '"v1.0"'),
    "source": _Key(All(_TEXT, lambda text: text if _URL.match(text) else os.path.normpath(text)), '"./my-extension"'),
    "patches": _Key(list_of(_TEXT), '["patches/fix.diff"]'),
    "build-options": _Key(list_of(_TEXT), '["--cpp_ext"]'),
    "config-settings": _Key(list_of(All(_TEXT, matching("[^=]+=.*", "KEY=VALUE"))), '["cmake.build-type=Debug"]'),
    "env": _Key(mapping_of(VARIABLE, _VALUE), '{ FORCE_CUDA = "1" }'),
    "expect": _Key(list_of(All(_TEXT, MODULE)), '["my_extension._C"]'),
    "editable": _Key(SWITCH, "true"),
}
_SETTINGS = {
    "arch": _Key(_arch_list, '["8.0", "9.0+PTX"]'),
    "jobs": _Key(All(Coerce(str), check(is_count, "must be a whole number above 0")), "8"),
    "store": _Key(_TEXT, '"/shared/extinstall"'),
}
#: The keys of `[tool.extinstall]` that are not settings.
_PROJECT_ONLY = {"packages": of_type(dict, "a table")}
_PACKAGE = table({name: key.rule for name, key in _KEYS.items()})
