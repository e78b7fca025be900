"""Find the recipes: those that ship with extinstall, the user's, and the project's."""

from __future__ import annotations

import ast
from functools import lru_cache
from pathlib import Path
from typing import Collection, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.files import file_stamp, project_folders
from extinstall.model.recipe import Recipe
from extinstall.model.recipe_parser import bad_recipe, load_recipe
from extinstall.reporting import UsageError, suggest

_IN_PROJECT = Path(".extinstall", "recipes")


def all_recipes() -> Mapping[str, Recipe]:
    """Every recipe by name. The project's override the user's, which override the shipped ones."""
    files = _own_files()
    return _with_own(tuple((path, file_stamp(path)) for path in files)) if files else shipped_recipes()


@lru_cache(maxsize=None)
def shipped_recipes() -> Mapping[str, Recipe]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "recipes"
    if not folder.is_dir():  # Running from a checkout.
        folder = package.parent.parent / "recipes"
    return {recipe.name: recipe for recipe in (load_recipe(path, shipped=True) for path in _files_in(folder))}


def own_recipe_folders() -> list[Path]:
    """The user's recipe folder and the project's, whether or not they exist."""
    import platformdirs

    top = list(project_folders())[-1]
    project = top if (top / "pyproject.toml").exists() or (top / ".git").exists() else Path.cwd()
    return [Path(platformdirs.user_config_dir("extinstall"), "recipes"), project / _IN_PROJECT]


def own_recipe_paths() -> list[Path]:
    """The folders and files in which a change can give a package another recipe."""
    return [*own_recipe_folders(), *_own_files()]


def unread_recipes(source: Path, names: Collection[str]) -> Iterator[tuple[Path, Path]]:
    """Each other project around the folder `source` that has a recipe with one of these names, and that file."""
    read = {folder.resolve() for folder in own_recipe_folders()}
    for top in (source, *source.parents):
        for file in _files_in(top / _IN_PROJECT):
            if canonicalize_name(file.stem) in names and file.parent.resolve() not in read:
                yield top, file


def recipe_named(name: str) -> Recipe:
    recipes = all_recipes()
    if canonicalize_name(name) in recipes:
        return recipes[canonicalize_name(name)]
    raise unknown_name(name, ".", f"The recipes are {', '.join(recipes)}.")


def unknown_name(name: str, rest: str, fix: str) -> UsageError:
    """The error for a name without a recipe, with what it may have meant. `rest` ends the message's sentence."""
    folder = f"For the folder of that name, write ./{name}. " if Path(name).is_dir() else ""
    near = suggest(name.lower(), all_recipes())
    return UsageError("unknown-recipe", f"There is no recipe named '{name}'{rest}", f"{near}{folder}{fix}")


def recipe_for(distribution: str) -> Recipe | None:
    """The recipe of the package that installs under this name. A user's own comes before a shipped one."""
    matches = (item for item in all_recipes().values() if canonicalize_name(distribution) in item.distributions)
    return min(matches, key=lambda item: item.shipped, default=None)


def smoke_tested(recipe: Recipe, device: str) -> set[str]:
    """The modules that have a smoke test on this device. The file imports torch, so it is read and not run."""
    try:
        statements = ast.parse(recipe.smoke.read_bytes()).body if recipe.smoke else []
    except (OSError, SyntaxError, ValueError) as error:
        raise bad_recipe(recipe.file, f"smoke names {recipe.smoke}, which cannot be read: {error}") from error
    for node in statements:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and getattr(target, "id", "") == device.upper():
            return {str(key.value) for key in getattr(node.value, "keys", ()) if isinstance(key, ast.Constant)}
    return set()


@lru_cache(maxsize=1)
def _with_own(files: tuple[tuple[Path, object], ...]) -> Mapping[str, Recipe]:
    """The shipped recipes plus these files, checked. The stamps key the cache, so a long-lived process sees edits."""
    own = {recipe.name: recipe for recipe in (load_recipe(path) for path, _ in files)}
    recipes = dict(sorted({**shipped_recipes(), **own}.items()))
    for recipe in own.values():
        smoke_tested(recipe, "cpu")
        for name in (canonicalize_name(Requirement(line).name) for line in recipe.needs):
            if name not in recipes:
                reason = f"needs names '{name}', which is not a recipe. {suggest(name, recipes)}"
                raise bad_recipe(recipe.file, reason.strip())
    return recipes


def _own_files() -> list[Path]:
    return [path for folder in own_recipe_folders() for path in _files_in(folder)]


def _files_in(folder: Path) -> list[Path]:
    """The recipe files in a folder. Hidden files are skipped, since editors keep locks and copies under such names."""
    try:
        return sorted(path for path in folder.glob("*.toml") if not path.name.startswith("."))
    except OSError:  # A container's user may have no access to HOME.
        return []
