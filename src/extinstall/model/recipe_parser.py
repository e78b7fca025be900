"""Read and validate one recipe file. docs/reference/writing-recipes.md describes each key."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path
from string import Formatter
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from voluptuous import All

from extinstall._util.hashing import file_hash
from extinstall._util.schema import (
    MODULE,
    SWITCH,
    TEXT,
    VARIABLE,
    check,
    list_of,
    mapping_of,
    matching,
    parsed_by,
    table,
    validate,
)
from extinstall._util.toml import read_toml
from extinstall.model.recipe import (
    PACKAGE_NAME,
    RESULTS,
    WHEEL_FIELDS,
    CudaLabel,
    Feature,
    KnownFailure,
    Recipe,
    ReplacedFlag,
    Revision,
    Trial,
    feature_name,
)
from extinstall.reporting import UsageError, suggest

FORMAT = 1


def _check_wheel_url(text: str) -> None:
    if not re.fullmatch(r"(https?|file)://.*\.whl", text):
        raise ValueError("it is not the URL of a .whl file")
    for _, name, form, conversion in Formatter().parse(text):
        if name is not None and (name not in WHEEL_FIELDS or form or conversion):
            raise ValueError(f"{{{name}}} is not a plain field. The fields are {', '.join(WHEEL_FIELDS)}")


_TEXTS, _MODULES, _REQUIREMENTS = list_of(TEXT), list_of(MODULE), list_of(parsed_by(Requirement))
_VARIABLES = mapping_of(
    VARIABLE, check(lambda value: isinstance(value, str), "holds {}, but the values must be strings")
)
_RANGE = parsed_by(SpecifierSet)
_CONDITIONS = {"why": TEXT, "torch": _RANGE, "cuda": _RANGE, "python": _RANGE}
_REVISION = table({**_CONDITIONS, "ref": TEXT, "version": _RANGE, "lacks": _TEXTS}, make=Revision)
_KNOWN_FAILURE = table({**_CONDITIONS, "refs": _TEXTS, "feature": TEXT}, ("feature", "why"), KnownFailure)
_FLAGS = {"old": matching(r"-\S+", "one flag"), "new": matching(r"(-\S+)?", "one flag, or empty")}
_RESULT = matching("|".join(RESULTS), f"one of {', '.join(RESULTS)}")
_TRIAL = table({"result": _RESULT, "torch": TEXT, "features": _TEXTS, "note": TEXT}, ("result", "torch"), Trial)
_CUDA_LABEL = table({**_CONDITIONS, "version": _RANGE, "label": matching(r"[\w.]+", "a word")}, ("label",), CudaLabel)
_SOURCE = {
    **dict.fromkeys(("git", "folder", "first-sdist"), TEXT),
    "index": parsed_by(Requirement),
    "wheel": parsed_by(_check_wheel_url),
    "cuda-labels": list_of(_CUDA_LABEL),
    "last-checked": parsed_by(Version),
    "limited-by-extras": _TEXTS,
}
_FEATURE = {
    **dict.fromkeys(("summary", "flag", "only-by-name"), TEXT),
    **dict.fromkeys(("needs", "replaces", "includes", "fixed-archs", "submodules", "headers"), _TEXTS),
    **dict.fromkeys(("modules", "later-modules", "any-arch", "imports"), _MODULES),
    **dict.fromkeys(("requires", "needs-installed"), _REQUIREMENTS),
    **dict.fromkeys(("cuda", "kernels", "runs-nvcc", "default", "trim-headers"), SWITCH),
    "env": _VARIABLES,
    "selected-by": list_of(VARIABLE),
    "libraries": mapping_of(TEXT, _RANGE),
    "min-arch": matching(r"[1-9]\d?\.\d", 'an arch, such as "8.0"'),
}
_RECIPE = table(
    {
        **dict.fromkeys(("summary", "smoke", "namesake-requires"), TEXT),
        **dict.fromkeys(("distributions", "imports", "notes"), _TEXTS),
        **dict.fromkeys(("replace-archs", "independent-modules", "allow-minor-mismatch"), SWITCH),
        **dict.fromkeys(("env", "cuda-env"), _VARIABLES),
        "switches-replace-defaults": SWITCH,
        "source": table(_SOURCE),
        "part-of": matching(PACKAGE_NAME, "a package's name"),
        "features": mapping_of(TEXT, table(_FEATURE, required=("modules",))),
        "needs": list_of(
            All(parsed_by(Requirement), matching(r"[\w.-]+ *(;.*)?", "a recipe's name, with at most a marker"))
        ),
        "revisions": list_of(_REVISION),
        "known-failures": list_of(_KNOWN_FAILURE),
        "build-requires": _REQUIREMENTS,
        "undeclared": mapping_of(TEXT, _REQUIREMENTS),
        **dict.fromkeys(("unset", "refuse-if-overridden"), list_of(VARIABLE)),
        "switch-files": list_of(matching(r"(?!.*\.\.|.*\*\*)[^/].*", "a pattern inside the source, as ops/*.py")),
        "replace-flags": list_of(table({**_CONDITIONS, **_FLAGS}, ("old", "new", "why"), ReplacedFlag)),
        "memory-per-job-gb": check(lambda x: type(x) in (int, float) and 0 < x < math.inf, "must be a number above 0"),
        "python-only": matching("note|warning", '"note" or "warning"'),
        "tested": list_of(_TRIAL),
    },
    required=("source", "features"),
)


def load_recipe(path: Path, shipped: bool = False) -> Recipe:
    try:
        recipe = _parse_recipe(path, read_toml(path))
        _check_sources(recipe)
        _check_references(recipe)
        _check_groups(recipe)
        return replace(recipe, digest=file_hash(path), shipped=shipped)
    except (OSError, ValueError) as error:
        raise bad_recipe(path, error) from error


def bad_recipe(path: Path | None, reason: object) -> UsageError:
    return UsageError(
        "bad-recipe", f"{path}: {reason}", "Correct the recipe or remove it; see docs/reference/writing-recipes.md."
    )


def _parse_recipe(path: Path, document: dict[str, Any]) -> Recipe:
    if document.pop("format", None) != FORMAT:
        raise ValueError(f"format must be {FORMAT}")
    if not re.fullmatch(PACKAGE_NAME, path.stem):
        raise ValueError(f"the file's name holds '{path.stem}', which is not a package's name")
    values = validate(_RECIPE, document)
    values.update(values.pop("source"))
    for key, exists in (("smoke", Path.is_file), ("folder", Path.is_dir)):
        if key in values:
            values[key] = (path.parent / values[key]).resolve()
            if not exists(values[key]):
                raise ValueError(f"{key} names {values[key]}, which does not exist")
    values["distributions"] = tuple(map(canonicalize_name, values.get("distributions") or [path.stem]))
    values["features"] = {name: _parse_feature(name, table) for name, table in values["features"].items()}
    if not values["features"]:
        raise ValueError("features needs at least one table, such as [features.cuda-ext]")
    return Recipe(canonicalize_name(path.stem), file=path, **values)


def _parse_feature(name: str, values: dict[str, Any]) -> Feature:
    if not name or name != feature_name(name):
        raise ValueError(f"features.{name} must be spelled with hyphens, as {feature_name(name) or 'cuda-ext'}")
    values.setdefault("kernels", values.get("cuda", False))
    return Feature(name, **values)


def _check_sources(recipe: Recipe) -> None:
    if not (recipe.index or recipe.git or recipe.folder):
        raise ValueError("source needs one of index, git, folder")
    if (recipe.last_checked or recipe.limited_by_extras) and not recipe.index:
        raise ValueError("source.last-checked and source.limited-by-extras need source.index")
    for revision in recipe.revisions:
        if bool(revision.ref) == bool(revision.version):
            raise ValueError("each of revisions needs either ref or version")
        if not (recipe.git if revision.ref else recipe.index):
            raise ValueError("revisions.ref needs source.git, and revisions.version needs source.index")


def _check_references(recipe: Recipe) -> None:
    """Raise ValueError if the recipe names a feature that it does not have, or two features replace each other."""
    named = [(f"features.{item.name}.needs", item.needs) for item in recipe.features.values()]
    named += [(f"features.{item.name}.replaces", item.replaces) for item in recipe.features.values()]
    named += [(f"features.{item.name}.includes", item.includes) for item in recipe.features.values()]
    named += [("revisions.lacks", item.lacks) for item in recipe.revisions]
    named += [("known-failures.feature", (item.feature,)) for item in recipe.known_failures]
    named += [("tested.features", item.features) for item in recipe.tested]
    for item in recipe.features.values():
        if any(item.name in recipe.features[name].replaces for name in item.replaces if name in recipe.features):
            raise ValueError(f"features.{item.name}.replaces names a feature that replaces {item.name}")
    for key, names in named:
        for name in names:
            if name not in recipe.features:
                near = suggest(name, recipe.features)
                raise ValueError(f"{key} names '{name}', which is not a feature. {near}".strip())


def _check_groups(recipe: Recipe) -> None:
    groups = {item.name for item in recipe.features.values() if item.includes}
    for item in recipe.features.values():
        if item.includes and (item.flag or item.env):
            raise ValueError(f"features.{item.name} is a group, so it has no flag or env; its variable is selected-by")
        for name in groups.intersection((*item.needs, *item.includes)):
            raise ValueError(f"features.{item.name} names the group '{name}', which only a user can ask for")
