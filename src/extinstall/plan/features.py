"""Which features to build, how to switch each on, and what each must produce."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Iterable, Mapping, Sequence

from extinstall.errors import CannotBuild, UsageError
from extinstall.findings import suggest
from extinstall.recipe.model import Feature, Recipe, feature_name
from extinstall.source.project import Project


@dataclass(frozen=True)
class Switches:
    flags: tuple[str, ...]
    env: Mapping[str, str]


def known_features(recipe: Recipe, project: Project) -> dict[str, Feature]:
    """The recipe's features, and the flags that this setup.py has beyond them, as a fork's does."""
    features = dict(recipe.features)
    for flag in sorted(project.setup.flags):
        name = feature_name(flag)
        if name not in features:
            features[name] = Feature(name, flag=flag)
        elif recipe.generic:
            features[name] = replace(features[name], flag=flag)  # It may be spelled with hyphens.
    return features


def named_features(names: Iterable[str], known: Mapping[str, Feature], recipe: Recipe) -> list[str]:
    """Each `[NAME:]FEATURE` as a key of `known`."""
    found = []
    for text in names:
        owner, _, name = text.rpartition(":")
        if owner and owner not in (recipe.name, *recipe.distributions):
            raise UsageError("unknown-feature", f"'{text}' is not for {recipe.name}.", f"Write {recipe.name}:{name}.")
        name = feature_name(name)
        if name not in known:
            others = "Pass any other flag to its setup.py with --build-option=FLAG." if recipe.generic else ""
            raise UsageError(
                "unknown-feature",
                f"--{name} is neither an option nor a feature of {recipe.name}.",
                f"{suggest(name, known, '--')}Its features are {', '.join(f'--{key}' for key in known)}. {others}".strip(),
            )
        found.append(name)
    return found


def default_features(recipe: Recipe, project: Project, cuda_torch: bool) -> list[str]:
    """The compiled core that suits this torch."""
    if recipe.generic:
        has_cuda = project.has_cuda_sources and "CUDAExtension" in project.setup.words
        return ["cuda-ext" if cuda_torch and has_cuda else "cpp-ext"]
    return [item.name for item in recipe.features.values() if item.default and (cuda_torch or not item.cuda)]


def with_needs(names: Iterable[str], known: Mapping[str, Feature]) -> tuple[Feature, ...]:
    chosen, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if name not in chosen:
            chosen.add(name)
            waiting += known[name].needs
    return tuple(feature for name, feature in known.items() if name in chosen)


def is_offered(feature: Feature, project: Project) -> bool:
    return _reads_env(feature, project) or feature.flag in project.setup.words


def choose_switches(features: Sequence[Feature], recipe: Recipe, project: Project, via: str) -> Switches:
    """Variables where setup.py reads them, since no pip drops those; otherwise flags."""
    flags: list[str] = []
    env: dict[str, str] = {}
    for feature in features:
        by_env, by_flag = _reads_env(feature, project), feature.flag in project.setup.words
        if recipe.generic and feature.name in recipe.features:
            # Here the flag and the variable are separate conventions, and a project may need both or neither.
            env.update(feature.env if by_env else {})
            flags += [feature.flag] if feature.flag and by_flag else []
        elif not by_env and not by_flag:
            raise CannotBuild(
                "source-version-mismatch",
                f"This revision of {recipe.name} has no --{feature.name}: its setup.py reads no switch for it.",
                "Choose a revision that has it with --ref REF, or leave the feature out.",
            )
        elif by_env and via in ("auto", "env"):
            env.update(feature.env)
        elif by_flag and feature.flag:
            flags.append(feature.flag)
        else:
            raise CannotBuild(
                "flags-dropped",
                f"--via {via} would drop --{feature.name}: this setup.py reads only {', '.join(feature.env)} for it.",
                "Use --via env, or leave --via out.",
            )
    return Switches(tuple(flags), env)


def _reads_env(feature: Feature, project: Project) -> bool:
    return bool(feature.env) and set(feature.env) <= project.setup.words
