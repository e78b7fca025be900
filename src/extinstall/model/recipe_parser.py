"""Read and validate one recipe file."""

from __future__ import annotations

import re
from pathlib import Path
from string import Formatter
from typing import Any, Callable, Iterable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from extinstall._util.toml import read_toml
from extinstall.model.recipe import (
    RESULTS,
    WHEEL_FIELDS,
    Feature,
    KnownFailure,
    Recipe,
    ReplacedFlag,
    Revision,
    Trial,
    feature_name,
)
from extinstall.reporting.errors import UsageError
from extinstall.reporting.findings import suggest

FORMAT = 1

_STRINGS, _TABLES, _TABLE = "a list of strings", "a list of tables", "a table"
_TEXT, _BOOL, _NUMBER, _TEXTS = "a string", "true or false", "a number above 0", "a table whose values must be strings"
_FITS: Mapping[str, Callable[[Any], bool]] = {
    _TEXT: lambda value: isinstance(value, str),
    _BOOL: lambda value: isinstance(value, bool),
    _NUMBER: lambda value: type(value) in (int, float) and 0 < value < float("inf"),
    _TABLE: lambda value: isinstance(value, dict),
    _TEXTS: lambda value: isinstance(value, dict) and all(isinstance(item, str) for item in value.values()),
    _STRINGS: lambda value: isinstance(value, list) and all(isinstance(item, str) for item in value),
    _TABLES: lambda value: isinstance(value, list) and all(isinstance(item, dict) for item in value),
}

_RECIPE = {
    "format": _NUMBER,
    "summary": _TEXT,
    "distributions": _STRINGS,
    "imports": _STRINGS,
    "needs": _STRINGS,
    "source": _TABLE,
    "revisions": _TABLES,
    "known-failures": _TABLES,
    "features": _TABLE,
    "build-requires": _STRINGS,
    "undeclared": _TABLE,
    "env": _TEXTS,
    "cuda-env": _TEXTS,
    "unset": _STRINGS,
    "switch-files": _STRINGS,
    "replace-flags": _TABLES,
    "replace-archs": _BOOL,
    "independent-modules": _BOOL,
    "allow-minor-mismatch": _BOOL,
    "memory-per-job-gb": _NUMBER,
    "notes": _STRINGS,
    "smoke": _TEXT,
    "python-only": _TEXT,
    "namesake-requires": _TEXT,
    "tested": _TABLES,
}
_SOURCE = {"index": _TEXT, "git": _TEXT, "folder": _TEXT, "first-sdist": _TEXT, "wheel": _TEXT}
_CONDITIONS = {"why": _TEXT, "torch": _TEXT, "cuda": _TEXT, "python": _TEXT}
_REVISION = {**_CONDITIONS, "ref": _TEXT, "version": _TEXT, "lacks": _STRINGS}
_KNOWN_FAILURE = {**_CONDITIONS, "refs": _STRINGS, "feature": _TEXT}
_REPLACED_FLAG = {**_CONDITIONS, "old": _TEXT, "new": _TEXT}
_TRIAL = {"result": _TEXT, "torch": _TEXT, "features": _STRINGS, "note": _TEXT}
_FEATURE = {
    "summary": _TEXT,
    "needs": _STRINGS,
    "replaces": _STRINGS,
    "flag": _TEXT,
    "env": _TEXTS,
    "imports": _STRINGS,
    "modules": _STRINGS,
    "later-modules": _STRINGS,
    "fixed-archs": _STRINGS,
    "min-arch": _TEXT,
    "submodules": _STRINGS,
    "libraries": _TEXTS,
    "headers": _STRINGS,
    "requires": _STRINGS,
    "needs-installed": _STRINGS,
    "cuda": _BOOL,
    "kernels": _BOOL,
    "runs-nvcc": _BOOL,
    "default": _BOOL,
    "trim-headers": _BOOL,
}


def load_recipe(path: Path) -> Recipe:
    try:
        return _recipe(path, read_toml(path))
    except (OSError, ValueError) as error:
        raise bad_recipe(path, error) from error


def bad_recipe(path: Path | None, reason: object) -> UsageError:
    return UsageError(
        "bad-recipe", f"{path}: {reason}", "Correct the recipe or remove it; see docs/writing-recipes.md."
    )


def _recipe(path: Path, document: dict[str, Any]) -> Recipe:
    if document.get("format") != FORMAT:
        raise ValueError(f"format must be {FORMAT}")
    _match("the file's name", [path.stem], r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", "a package's name")
    values = _table(document, _RECIPE, "", required=("source", "features"))
    del values["format"]
    source = _source(path, values.pop("source"))
    if "smoke" in values:
        values["smoke"] = _beside(path, "smoke", values["smoke"], Path.is_file)
    values["distributions"] = tuple(map(canonicalize_name, values.get("distributions") or [path.stem]))
    values["features"] = {name: _feature(name, table) for name, table in values["features"].items()}
    values["revisions"] = tuple(Revision(**table) for table in _entries(values, "revisions", _REVISION))
    values["known_failures"] = tuple(
        KnownFailure(**table) for table in _entries(values, "known-failures", _KNOWN_FAILURE, "feature", "why")
    )
    values["replace_flags"] = tuple(
        ReplacedFlag(**table) for table in _entries(values, "replace-flags", _REPLACED_FLAG, "old", "new", "why")
    )
    values["tested"] = tuple(Trial(**table) for table in _entries(values, "tested", _TRIAL, "result", "torch"))
    recipe = Recipe(canonicalize_name(path.stem), file=path, **source, **values)
    _check_values(recipe)
    _check_references(recipe)
    return recipe


def _source(path: Path, table: object) -> dict[str, Any]:
    source = _table(table, _SOURCE, "source.")
    if not any(source.get(key) for key in ("index", "git", "folder")):
        raise ValueError("source needs one of index, git, folder")
    if "folder" in source:
        source["folder"] = _beside(path, "source.folder", source["folder"], Path.is_dir)
    if "index" in source:
        _parse("source.index", [source["index"]], Requirement)
    if "wheel" in source:
        _match("source.wheel", [source["wheel"]], r"(https?|file)://.*\.whl", "the URL of a .whl file")
        _parse("source.wheel", [source["wheel"]], _wheel_template)
    return source


def _wheel_template(text: str) -> None:
    for _, name, form, conversion in Formatter().parse(text):
        if name is not None and (name not in WHEEL_FIELDS or form or conversion):
            raise ValueError(f"{{{name}}} is not a plain field. The fields are {', '.join(WHEEL_FIELDS)}")


def _beside(path: Path, key: str, name: str, exists: Callable[[Path], bool]) -> Path:
    found = (path.parent / name).resolve()
    if not exists(found):
        raise ValueError(f"{key} names {found}, which does not exist")
    return found


def _feature(name: str, table: object) -> Feature:
    where = f"features.{name}."
    if not name or name != feature_name(name):
        raise ValueError(f"features.{name} must be spelled with hyphens, as {feature_name(name) or 'cuda-ext'}")
    values = _table(table, _FEATURE, where, required=("modules",))
    _parse(f"{where}libraries", values.get("libraries", {}).values(), SpecifierSet)
    _parse(f"{where}requires", values.get("requires", ()), Requirement)
    _parse(f"{where}needs-installed", values.get("needs_installed", ()), Requirement)
    _match(f"{where}env", values.get("env", {}), r"\w+", "a variable's name")
    for key in ("modules", "later-modules", "imports"):
        _match(where + key, values.get(key.replace("-", "_"), ()), r"\w+(\.\w+)*", "a module's name")
    _match(f"{where}min-arch", [values.get("min_arch", "8.0")], r"[1-9]\d?\.\d", 'an arch, such as "8.0"')
    values.setdefault("kernels", values.get("cuda", False))
    return Feature(name, **values)


def _check_values(recipe: Recipe) -> None:
    if not recipe.features:
        raise ValueError("features needs at least one table, such as [features.cuda-ext]")
    for key, entries in (
        ("revisions", recipe.revisions),
        ("known-failures", recipe.known_failures),
        ("replace-flags", recipe.replace_flags),
    ):
        for name in ("torch", "cuda", "python", "version"):
            _parse(f"{key}.{name}", (getattr(entry, name, "") for entry in entries), SpecifierSet)
    for revision in recipe.revisions:
        if bool(revision.ref) == bool(revision.version):
            raise ValueError("each of revisions needs either ref or version")
        if not (recipe.git if revision.ref else recipe.index):
            raise ValueError("revisions.ref needs source.git, and revisions.version needs source.index")
    for package, lines in recipe.undeclared.items():
        if not _FITS[_STRINGS](lines):
            raise ValueError(f"undeclared.{package} must be {_STRINGS}")
        _parse(f"undeclared.{package}", lines, Requirement)
    _parse("build-requires", recipe.build_requires, Requirement)
    _parse("needs", recipe.needs, Requirement)
    _match("needs", recipe.needs, r"[\w.-]+ *(;.*)?", "a recipe's name, with at most a marker")
    for key, names in (("env", recipe.env), ("cuda-env", recipe.cuda_env), ("unset", recipe.unset)):
        _match(key, names, r"\w+", "a variable's name")
    _match("switch-files", recipe.switch_files, r"(?!.*\.\.|.*\*\*)[^/].*", "a pattern inside the source, as ops/*.py")
    _match("replace-flags.old", (item.old for item in recipe.replace_flags), r"-\S+", "one flag")
    _match("replace-flags.new", (item.new for item in recipe.replace_flags), r"(-\S+)?", "one flag, or empty")
    _match("python-only", [recipe.python_only], "note|warning", '"note" or "warning"')
    _match("tested.result", (item.result for item in recipe.tested), "|".join(RESULTS), f"one of {', '.join(RESULTS)}")


def _check_references(recipe: Recipe) -> None:
    named = [(f"features.{item.name}.needs", item.needs) for item in recipe.features.values()]
    named += [(f"features.{item.name}.replaces", item.replaces) for item in recipe.features.values()]
    named += [("revisions.lacks", item.lacks) for item in recipe.revisions]
    named += [("known-failures.feature", (item.feature,)) for item in recipe.known_failures]
    named += [("tested.features", item.features) for item in recipe.tested]
    for item in recipe.features.values():
        if any(item.name in recipe.features[name].replaces for name in item.replaces if name in recipe.features):
            raise ValueError(f"features.{item.name}.replaces names a feature that replaces {item.name}")
    for key, names in named:
        for name in (name for name in names if name not in recipe.features):
            raise ValueError(f"{key} names '{name}', which is not a feature. {suggest(name, recipe.features)}".strip())


def _parse(key: str, texts: Iterable[str], parser: Callable[[str], object]) -> None:
    for text in texts:
        try:
            parser(text)
        except ValueError as error:
            raise ValueError(f"{key} holds '{text}': {str(error).splitlines()[0]}") from error


def _match(key: str, texts: Iterable[str], pattern: str, what: str) -> None:
    for text in (text for text in texts if not re.fullmatch(pattern, text)):
        raise ValueError(f"{key} holds '{text}', which is not {what}")


def _entries(values: Mapping[str, Any], key: str, kinds: Mapping[str, str], *required: str) -> Iterator[dict[str, Any]]:
    return (_table(table, kinds, f"{key}.", required) for table in values.get(key.replace("-", "_"), ()))


def _table(table: object, kinds: Mapping[str, str], where: str, required: tuple[str, ...] = ()) -> dict[str, Any]:
    """The table as keyword arguments, once its keys and their types are known to be right."""
    if not isinstance(table, dict):
        raise ValueError(f"{where.rstrip('.')} must be a table")
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"unknown key {where}{key}. {suggest(key, kinds)}".strip())
        if not _FITS[kinds[key]](value):
            raise ValueError(f"{where}{key} must be {kinds[key]}")
    for key in required:
        if key not in table:
            raise ValueError(f"{where}{key} is missing")
    return {key.replace("-", "_"): tuple(value) if isinstance(value, list) else value for key, value in table.items()}
