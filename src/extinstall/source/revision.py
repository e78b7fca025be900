"""Which revision of a recipe's upstream to build."""

from __future__ import annotations

from typing import Collection

from packaging.specifiers import SpecifierSet

from extinstall.environment.model import Environment, release
from extinstall.model.recipe import Recipe, Revision
from extinstall.model.spec import Location
from extinstall.reporting.errors import CannotBuild, UsageError


def upstream(
    recipe: Recipe, ref: str | None, specifier: SpecifierSet, features: Collection[str], target: Environment
) -> Location:
    """Where a recipe builds from when the user names no source. `features` includes those that they bring."""
    if ref is not None:
        _refuse_known_failure(recipe, ref, features, target)
        return Location("git", _repository(recipe), ref, why="--ref")
    if recipe.folder:
        return Location("folder", str(recipe.folder), why="the recipe's own folder")
    pinned = next(
        (release(item.version) for item in specifier if item.operator == "==" and "*" not in item.version), None
    )
    if pinned and recipe.first_sdist and pinned < release(recipe.first_sdist):
        tag = f"{pinned.major}.{pinned.minor}.{pinned.micro}"
        return Location("git", _repository(recipe), tag, why=f"releases before {recipe.first_sdist} have no sdist")
    revision = best_revision(recipe, features, target, specifier if recipe.index else None)
    if recipe.index and revision is None and (specifier or not recipe.revisions):
        return Location("index", f"{recipe.index}{specifier}", why="the newest sdist in range")
    if not recipe.revisions:
        return Location("git", _repository(recipe), why="the default branch")
    if revision is None:
        assert target.torch is not None
        lacking = [f"--{name}" for name in features if any(name in item.lacks for item in recipe.revisions)]
        raise CannotBuild(
            "source-version-mismatch",
            f"No known revision of {recipe.name}{' with ' if lacking else ''}{', '.join(lacking)} suits "
            f"torch {target.torch.version} with CUDA {target.torch.cuda} on Python {target.python_version}.",
            "Name one to try with --ref REF, or use a torch that one of these suits.",
            [_describe(item) for item in recipe.revisions if not set(item.lacks) & set(features)],
        )
    if revision.ref:
        return Location("git", _repository(recipe), revision.ref, why=revision.why)
    return Location("index", f"{recipe.index}{specifier & revision.version}", why=revision.why)


def best_revision(
    recipe: Recipe, features: Collection[str], target: Environment, within: SpecifierSet | None = None
) -> Revision | None:
    """The newest that the recipe lists for this target and these features, and that starts `within` a range."""
    for item in recipe.revisions:
        in_range = not within or release(item.ref or item.version.lstrip("=>~")) in within
        if in_range and not set(item.lacks) & set(features) and item.hold_for(target):
            return item
    return None


def nearest_fix(recipe: Recipe, features: Collection[str], target: Environment) -> str:
    """A sentence that names the revision to use instead, with a trailing space; empty if there is none."""
    revision = best_revision(recipe, features, target)
    if revision is None:
        return ""
    return f"Use {f'--ref {revision.ref}' if revision.ref else repr(recipe.name + revision.version)}. "


def _refuse_known_failure(recipe: Recipe, ref: str, features: Collection[str], target: Environment) -> None:
    for failure in recipe.known_failures:
        if ref in failure.refs and failure.feature in features and failure.hold_for(target):
            raise CannotBuild(
                "source-version-mismatch",
                f"{recipe.name} {ref} cannot build --{failure.feature} here: {failure.why}.",
                f"{nearest_fix(recipe, features, target)}To try a patched copy, name it with --source.",
            )


def _describe(revision: Revision) -> str:
    ranges = (("torch", revision.torch), ("CUDA", revision.cuda), ("Python", revision.python))
    return f"{revision.ref or revision.version}: {', '.join(f'{name}{text}' for name, text in ranges if text)}"


def _repository(recipe: Recipe) -> str:
    if recipe.git is None:
        raise UsageError("bad-usage", f"{recipe.name} has no git repository.", "Leave --ref out.")
    return recipe.git
