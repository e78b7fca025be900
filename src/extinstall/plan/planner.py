"""From a request, a source and facts to a plan, or to a refusal."""

from __future__ import annotations

from typing import Iterator, Sequence

from packaging.specifiers import SpecifierSet

from extinstall.errors import CannotBuild
from extinstall.findings import Finding
from extinstall.plan import features as feature_rules
from extinstall.plan import requirements
from extinstall.plan.cuda import cuda_findings, plan_cuda
from extinstall.plan.delivery import Delivery, choose_delivery
from extinstall.plan.jobs import choose_jobs
from extinstall.plan.model import Cuda, Facts, Plan
from extinstall.plan.toolkit import require_cuda_torch
from extinstall.probe.target import Target, release
from extinstall.recipe.model import Feature, Recipe, feature_name
from extinstall.request import Request
from extinstall.source.acquire import Source
from extinstall.source.locate import Wanted


def make_plan(request: Request, wanted: Wanted, source: Source, facts: Facts) -> Plan:
    target, recipe, project = facts.target, source.recipe, source.project
    features, guessed = _features(request, source, facts)
    if project.uses_torch:
        requirements.require_torch(target, recipe.name)
    check_version(project.metadata.version, wanted.specifier, recipe.name)
    requirements.check_python(project.metadata, recipe.name, target)
    requirements.runtime_requirements(project.metadata, wanted.extras, recipe.name, target)

    cuda, delivery, env, layer = None, Delivery("none", "the source is a wheel already"), {}, []
    flags: list[str] = []
    if source.wheel is None:
        cuda = plan_cuda(request, facts, source, features)
        switches = feature_rules.choose_switches(features, recipe, project, request.via)
        own = [flag for flag in request.build_options if recipe.generic or not _is_feature_flag(flag, features)]
        # Without a recipe, a flag is passed only if the user asked for it.
        asked = {feature_name(flag) for flag in own}
        flags = [flag for flag in switches.flags if not guessed and feature_name(flag) not in asked] + own
        delivery = _delivery(flags, request, source, facts)
        env = _variables(request, source, switches, cuda)
        has_ninja = facts.machine.ninja is not None
        layer = requirements.build_requirements(project, recipe, target, delivery.min_setuptools, has_ninja)
        _require_tools(facts, source)
    if request.checks.require_gpu:
        _require_gpu(facts, source, features)
    jobs, jobs_why = choose_jobs(request.jobs, facts.environ.get("MAX_JOBS"), facts.machine, recipe.memory_per_job_gb)
    later = [name for item in features for name in item.later_modules if name in project.setup.words]
    return Plan(
        request=request,
        target=target,
        source=source,
        extras=wanted.extras,
        features=features,
        expects=tuple(dict.fromkeys([*(name for item in features for name in item.modules), *later, *request.expect])),
        cuda=cuda,
        delivery=delivery,
        env=env,
        unused_flags=tuple(sorted(project.setup.flags - set(flags))) if recipe.generic else (),
        build_requires=tuple(layer),
        cxx=facts.machine.cxx,
        jobs=jobs,
        jobs_why=jobs_why,
        # An older torch has no PYTORCH_NVCC, through which the modules share one set of job slots.
        side_by_side=recipe.independent_modules
        and not request.stock
        and target.torch is not None
        and release(target.torch.version) >= release("2.1"),
        findings=(
            *(cuda_findings(cuda, facts) if cuda else ()),
            *_dropped(request, features, source, facts),
            *(Finding("usage", note, severity="note") for note in recipe.notes),
        ),
    )


def refuse_early(request: Request, recipe: Recipe, target: Target) -> None:
    """The refusals that need no source, so that they need no download."""
    torch = requirements.require_torch(target, recipe.name)
    for name in feature_rules.named_features(request.features, recipe.features, recipe) if request.ref is None else ():
        if recipe.features[name].cuda:
            require_cuda_torch(torch, f"{recipe.name} --{name}")


def check_version(version: str | None, specifier: SpecifierSet, name: str) -> None:
    if version is not None and specifier and not specifier.contains(version, prereleases=True):
        raise CannotBuild(
            "source-version-mismatch",
            f"This source is {name} {version}, which is not {specifier}.",
            "Name a source of that version, or a git tag with --ref TAG; or leave the version out.",
        )


def _features(request: Request, source: Source, facts: Facts) -> tuple[tuple[Feature, ...], bool]:
    """The features, and whether they are only our guess at a source that has no recipe."""
    recipe, project, torch = source.recipe, source.project, facts.target.torch
    known = feature_rules.known_features(recipe, project)
    names = feature_rules.named_features(request.features, known, recipe)
    as_options = [feature_name(flag) for flag in request.build_options if feature_name(flag) in recipe.features]
    if source.wheel:  # It has what it has, and must have what is asked for.
        known = {**{name: Feature(name) for name in facts.installed_features}, **known}
        return feature_rules.with_needs([*names, *facts.installed_features], known), False
    kept = [] if request.exact else [name for name in facts.installed_features if name in known]
    if not recipe.generic:
        kept = [name for name in kept if feature_rules.is_offered(known[name], project)]
    guessed = recipe.generic and not names
    if not names and not as_options:
        # Flags of a project's own may ask for anything, so they imply no CUDA.
        cuda_torch = bool(torch and torch.cuda) and not (recipe.generic and request.build_options)
        names = feature_rules.default_features(recipe, project, cuda_torch)
    if guessed:
        kept = []
    return feature_rules.with_needs([*names, *as_options, *kept], known), guessed


def _is_feature_flag(flag: str, features: Sequence[Feature]) -> bool:
    return flag.startswith("--") and any(feature_name(flag) == item.name for item in features)


def _delivery(flags: Sequence[str], request: Request, source: Source, facts: Facts) -> Delivery:
    target, project = facts.target, source.project
    layer = requirements.build_requirements(project, source.recipe, target, None, has_ninja=True)
    replaced = any(item.name == "setuptools" for item in layer)
    setuptools = None if replaced else target.version_of("setuptools")
    return choose_delivery(flags, request.via, target.version_of("pip"), setuptools, project.has_pyproject)


def _variables(
    request: Request, source: Source, switches: feature_rules.Switches, cuda: Cuda | None
) -> dict[str, str | None]:
    """An inherited switch must not add a feature that nobody asked for."""
    recipe = source.recipe
    others = [name for item in recipe.features.values() for name in item.env] if not recipe.generic else []
    env: dict[str, str | None] = dict.fromkeys([*recipe.unset, *others])
    if cuda is None and source.project.has_cuda_sources:
        env["CUDA_VISIBLE_DEVICES"] = ""  # Or setup.py sees a GPU, and compiles with whatever nvcc it finds.
    return {**env, **request.env, **switches.env}


def _require_tools(facts: Facts, source: Source) -> None:
    machine, target = facts.machine, facts.target
    # A plain C extension needs no C++ compiler.
    missing = [name for name in machine.missing_compilers if source.project.uses_torch or name != machine.cxx[0]]
    if missing:
        raise CannotBuild(
            "compiler-missing",
            f"The build needs {' and '.join(dict.fromkeys(missing))}, which this machine does not have.",
            "Install a C++ compiler (`apt-get install g++`, `dnf install gcc-c++`), or set CC and CXX.",
        )
    if not machine.python_header:
        raise CannotBuild(
            "missing-python-header",
            f"The target's Python has no development headers: {target.include} holds no Python.h.",
            f"Install them, as with `apt-get install python{target.markers['python_version']}-dev`.",
        )


def _require_gpu(facts: Facts, source: Source, features: Sequence[Feature]) -> None:
    if not facts.target.gpus:
        raise CannotBuild(
            "no-gpu",
            "--require-gpu was given, and no GPU is visible.",
            "Build without it here, and run `extinstall verify NAME --require-gpu` where there is one.",
        )
    if source.recipe.smoke is None or not any(item.cuda for item in features):
        reason = "has no recipe, and so no test" if source.recipe.generic else "is being built without a CUDA feature"
        raise CannotBuild(
            "not-run",
            f"--require-gpu was given, but {source.recipe.name} {reason} to run on a GPU.",
            "Leave --require-gpu out.",
        )


def _dropped(request: Request, features: Sequence[Feature], source: Source, facts: Facts) -> Iterator[Finding]:
    lost = [name for name in facts.installed_features if all(item.name != name for item in features)]
    if lost and not request.exact:
        yield Finding(
            "feature-dropped",
            f"The installed {source.recipe.name} has {', '.join(f'--{name}' for name in lost)}; this build will not.",
            "Ask for them too, from a source that has them.",
            severity="warning",
        )
