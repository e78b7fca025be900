"""Choose the revision of a recipe's upstream to build, and refuse one that is known to fail."""

from __future__ import annotations

from typing import Collection

from packaging.specifiers import SpecifierSet

from extinstall.environment.model import Environment
from extinstall.model.recipe import Recipe, Revision
from extinstall.model.spec import Location
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild, UsageError


def upstream_location(
    recipe: Recipe, ref: str | None, specifier: SpecifierSet, features: Collection[str], target: Environment
) -> Location:
    """Where a recipe builds from when the user names no source. `features` includes those that others imply."""
    if ref is not None:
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
    """The recipe's newest revision that suits the target, has these features, and has its lowest version `within`."""
    for item in recipe.revisions:
        in_range = not within or release(item.ref or item.version.lstrip("=>~")) in within
        if in_range and not set(item.lacks) & set(features) and target.meets(item):
            return item
    return None


def nearest_fix(recipe: Recipe, features: Collection[str], target: Environment) -> str:
    """A sentence that names the revision to use instead, with a trailing space; empty if there is none."""
    revision = best_revision(recipe, features, target)
    if revision is None:
        return ""
    return f"Use {f'--ref {revision.ref}' if revision.ref else repr(recipe.name + revision.version)}. "


def refuse_known_failure(
    recipe: Recipe, features: Collection[str], target: Environment, upstream: Location | None, commit: str | None = None
) -> None:
    """Refuse a revision that the recipe says cannot build one of these features for this target.

    `upstream` is None for a fork or a folder, which may have fixed the fault and is tried, unless it is a clone at
    the very `commit` that fails.
    """
    for failure in recipe.known_failures:
        by_commit = commit is not None and any(len(ref) >= 7 and commit.startswith(ref) for ref in failure.refs)
        by_ref = upstream is not None and (not failure.refs or upstream.ref in failure.refs)
        if (by_commit or by_ref) and failure.feature in features and target.meets(failure):
            better = best_revision(recipe, features, target)
            helps = failure.refs and better and better.ref not in failure.refs
            name = f"{recipe.name} {upstream.ref}" if upstream and upstream.ref in failure.refs else recipe.name
            raise CannotBuild(
                "source-version-mismatch",
                f"{name} cannot build --{failure.feature} here: {failure.why}.",
                f"{nearest_fix(recipe, features, target) if helps else 'Leave that feature out. '}"
                "To try a cure of your own, give it with --patch or --source.",
            )


def _describe(revision: Revision) -> str:
    ranges = (("torch", revision.torch), ("CUDA", revision.cuda), ("Python", revision.python))
    return f"{revision.ref or revision.version}: {', '.join(f'{name}{text}' for name, text in ranges if text)}"


def _repository(recipe: Recipe) -> str:
    if recipe.git is None:
        raise UsageError("bad-usage", f"{recipe.name} has no git repository.", "Leave --ref out.")
    return recipe.git
