"""Choose which features to build, and the flags and variables that switch them on."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Iterable, Mapping, Sequence

from extinstall.environment.model import Environment
from extinstall.model.recipe import Feature, Recipe, feature_name, with_needs
from extinstall.model.request import PackageRequest
from extinstall.plan.shell_switches import switched_on
from extinstall.plan.unchecked import is_unchecked, switch_changed
from extinstall.reporting import CannotBuild, UnknownFeature, UsageError, suggest
from extinstall.source.model import Source
from extinstall.source.project import Project
from extinstall.toolchain.model import Facts

#: What a source without a recipe gets when no feature is named: whatever its setup.py builds unasked.
AUTO = "auto"
_ASKS_FOR_CUDA = re.compile(r"(with-|force-|use-|enable-)?cuda(-ext)?$")
_ASKS_FOR_CPU = re.compile(r"cpu|cpp-ext|(no|without|disable)-?cuda")


@dataclass(frozen=True)
class Switches:
    flags: tuple[str, ...]
    env: Mapping[str, str]


def choose_features(
    request: PackageRequest, source: Source, installed: Sequence[str], facts: Facts
) -> tuple[tuple[Feature, ...], list[Feature]]:
    """The features that must be built, and the groups among them whose members are still to be chosen.

    They are those named (or else the defaults), those that variables select, the installed ones, and all they need.
    """
    recipe, project, cuda_torch = source.recipe, source.project, bool(facts.target.torch_cuda)
    known = _known_features(recipe, project)
    if recipe.generic:
        known[AUTO] = _auto_feature([*request.features, *request.build_options], source, cuda_torch)
    # A build from before the recipe was written is repaired with the recipe's defaults.
    given = [name for name in request.features if name in known or not (request.is_repair and name == AUTO)]
    names = named_features(given, known, recipe)
    switched = list(switched_on(recipe, request, facts.environ))
    kept = [name for name in installed if name in known and (recipe.generic or _is_offered(known[name], project))]
    kept = [] if request.exact else kept
    if source.wheel:  # A wheel's own features are in `installed`. It must also have those asked for.
        kept, known = list(installed), {**{name: Feature(name) for name in installed}, **known}
    elif recipe.generic:
        names += [] if recipe.features.keys() & {*names, *kept} else [AUTO]
    else:
        names += [feature_name(flag) for flag in request.build_options if is_feature_flag(flag, recipe)]
        names = names or _default_features(recipe, cuda_torch, switched)
        if not (names or switched or kept):
            choices = ", ".join(f"--{name}" for name in recipe.features)
            raise UsageError("bad-usage", f"{recipe.name} has no default feature.", f"Choose among {choices}.")
    features = with_needs([*names, *switched, *kept], known)
    asked = switched if request.is_repair else [*names, *switched]  # An earlier build's groups have their members.
    return features, [item for item in features if item.includes and item.name in asked]


def required_features(
    request: PackageRequest, recipe: Recipe, installed: Sequence[str], target: Environment, environ: Mapping[str, str]
) -> list[str]:
    """The recipe's features that a revision must have, as far as is known before the source is fetched."""
    names = [feature_name(text.rpartition(":")[2]) for text in request.features]
    switched = list(switched_on(recipe, request, environ))
    names = [*(names or _default_features(recipe, bool(target.torch_cuda), switched)), *switched]
    known = [name for name in (*names, *(() if request.exact else installed)) if name in recipe.features]
    return [feature.name for feature in with_needs(known, recipe.features)]


def named_features(names: Iterable[str], known: Mapping[str, Feature], recipe: Recipe) -> list[str]:
    """Turn each `[NAME:]FEATURE` that the user typed into a key of `known`. Refuses one that is unknown."""
    found = []
    for text in names:
        owner, _, name = text.rpartition(":")
        if owner and not recipe.is_named(owner):
            raise UsageError("unknown-feature", f"'{text}' is not for {recipe.name}.", f"Write {recipe.name}:{name}.")
        name = feature_name(name)
        if name not in known:
            message, near = f"--{name} is neither an option nor a feature of {recipe.name}.", suggest(name, known, "--")
            fix = f"{near}Its features are {', '.join(f'--{key}' for key in known)}."
            if recipe.generic:
                fix += " Pass any other flag to its setup.py with --build-option=FLAG."
            raise UsageError("unknown-feature", message, fix) if near else UnknownFeature(f"--{name}", message, fix)
        found.append(name)
    return found


def is_feature_flag(flag: str, recipe: Recipe) -> bool:
    """Whether a --build-option is the flag of one of the recipe's features, as --cuda_ext is of cuda-ext."""
    return not recipe.generic and any(flag == item.flag for item in recipe.features.values())


def choose_switches(features: Sequence[Feature], source: Source, request: PackageRequest) -> Switches:
    """Switch each feature on by its variables if setup.py reads them, since no pip drops those; else by its flag."""
    recipe, project, via = source.recipe, source.project, request.via
    flags: list[str] = []
    env: dict[str, str] = {}
    for feature in features:
        by_env, by_flag = _reads_env(feature, project), feature.flag in project.setup.words
        if recipe.generic and feature.name in (AUTO, *recipe.features):
            # Here the flag and the variable are separate conventions, and a project may need both or neither.
            env.update(feature.env if by_env else {})
            flags += [feature.flag] if feature.flag and by_flag else []
        elif not _is_offered(feature, project):
            if is_unchecked(source) and (feature.env or feature.flag):
                switch = " ".join(feature.env) or feature.flag
                raise switch_changed(source, f"does not read {switch}, the switch for --{feature.name}")
            raise _not_offered(feature, recipe)
        elif not feature.flag and not feature.env:
            continue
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
    own = [flag for flag in request.build_options if not is_feature_flag(flag, recipe)]
    return Switches((*(flag for flag in flags if flag not in own), *own), env)


def _not_offered(feature: Feature, recipe: Recipe) -> CannotBuild:
    """The refusal of a feature that the source lacks. With a user's recipe, the mistake may be in the recipe."""
    message = f"This revision of {recipe.name} has no --{feature.name}."
    fix = "Choose a revision that has it with --ref REF, or leave the feature out."
    switches = " or ".join(filter(None, [feature.flag, " and ".join(feature.env)]))
    if switches and recipe.file and not recipe.shipped:
        message = f"The setup.py of {recipe.name} does not read {switches}, the recipe's switch for --{feature.name}."
        fix = (
            f"If setup.py builds that unasked, remove `flag` and `env` from [features.{feature.name}] in {recipe.file}."
            " If another file reads the switch, list it in `switch-files`. Otherwise choose another revision."
        )
    return CannotBuild("source-version-mismatch", message, fix)


def _default_features(recipe: Recipe, cuda_torch: bool, switched: Sequence[str]) -> list[str]:
    """The default features, without any that would replace a `switched` one, and without CUDA ones for a CPU torch.

    If all need CUDA they stay, so that the package is refused.
    """
    if switched and recipe.switches_replace_defaults:
        return []
    defaults = [item for item in recipe.features.values() if item.default and set(item.replaces).isdisjoint(switched)]
    return [item.name for item in defaults if cuda_torch or not item.cuda] or [item.name for item in defaults]


def _known_features(recipe: Recipe, project: Project) -> dict[str, Feature]:
    """The recipe's features, plus one for each further flag that this setup.py reads, as a fork's may."""
    features = dict(recipe.features)
    for flag in sorted(project.setup.flags):
        name = feature_name(flag)
        if name not in features:
            features[name] = Feature(name, flag=flag)
        elif recipe.generic:
            features[name] = replace(features[name], flag=flag)  # It may be spelled with hyphens.
    return features


def _auto_feature(given: Sequence[str], source: Source, cuda_torch: bool) -> Feature:
    """The `AUTO` feature. It includes CUDA if the project has some: a missing GPU must not mean a CPU-only build."""
    project, cuda_ext = source.project, source.recipe.features["cuda-ext"]
    names = [feature_name(flag).lower() for flag in given]
    if any(_ASKS_FOR_CUDA.match(name) for name in names):
        wanted = True
    elif any(_ASKS_FOR_CPU.search(name) for name in names):
        wanted = False
    else:  # If CUDA has a flag of its own, a user who gives others has chosen to leave that one out.
        opt_in = any(_ASKS_FOR_CUDA.match(feature_name(flag)) for flag in project.setup.flags)
        wanted = cuda_torch and "CUDAExtension" in project.setup.words and not (names and opt_in)
    cuda = wanted and project.uses_torch and project.has_cuda_sources
    return replace(cuda_ext, name=AUTO, needs=(), flag=None) if cuda else Feature(AUTO)


def _is_offered(feature: Feature, project: Project) -> bool:
    """Whether this revision has the feature: setup.py reads its switch or, if it has none, its packages are there."""
    if not feature.flag and not feature.env:
        return project.packages.issuperset(feature.imports)
    return _reads_env(feature, project) or feature.flag in project.setup.words


def _reads_env(feature: Feature, project: Project) -> bool:
    return bool(feature.env) and set(feature.env) <= project.setup.words
