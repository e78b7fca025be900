"""Compare a package's build and runtime requirements with what the target has."""

from __future__ import annotations

from typing import Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from extinstall.environment.model import Environment
from extinstall.model.recipe import Feature, Recipe
from extinstall.model.request import RunOptions
from extinstall.model.spec import PackageSpec
from extinstall.model.versions import allows, applicable, release
from extinstall.reporting import CannotBuild, Finding, UsageError, suggest
from extinstall.source.model import Source
from extinstall.source.project import Metadata, Project
from extinstall.source.revision import nearest_fix
from extinstall.toolchain.model import Facts

#: A setup.py that imports one of these seldom declares it, as older environments all had them.
_BUILD_TOOLS = ("wheel", "packaging")
#: The build requirements that extinstall sees to even with --no-build-isolation.
_ALWAYS_SUPPLIED = ("setuptools", "ninja", "torch", *_BUILD_TOOLS)


def runtime_requirements(
    metadata: Metadata, source: Source, target: Environment, features: Sequence[Feature] = ()
) -> list[Requirement]:
    """The package's dependencies, except torch. Refuses if it does not fit the request, the Python or the torch."""
    spec, name, undeclared = source.spec, source.recipe.name, source.recipe.undeclared
    lines = [*(metadata.requires or ()), *(line for key in source.project.packages for line in undeclared.get(key, ()))]
    lines += [line for feature in features for line in feature.requires]
    if source.recipe.part_of and metadata.version:
        lines.append(f"{source.recipe.part_of}=={metadata.version.partition('+')[0]}")
    _check_name(metadata, spec)
    _check_version(metadata, spec.specifier, name)
    _check_python(metadata, name, target)
    _check_extras(metadata, spec.extras, name)
    extras = set(spec.extras)
    while True:  # An extra may ask for the package's own other extras.
        found = applicable(lines, target.markers, extras)
        own = [item for item in found if canonicalize_name(item.name) == metadata.name]
        if extras.issuperset(extra for item in own for extra in item.extras):
            return _without_torch([item for item in found if item not in own], source.recipe, target)
        extras.update(*(item.extras for item in own))


def build_requirements(
    source: Source,
    facts: Facts,
    options: RunOptions,
    min_setuptools: str | None = None,
    asked_by_backend: Iterable[str] = (),
) -> list[Requirement]:
    """The requirements of the build that the target lacks, or has in an unsuitable version."""
    project, recipe, target, has_ninja = source.project, source.recipe, facts.target, facts.machine.ninja is not None
    left_out = _left_to_the_user(source, target, options)
    stated = (item for item in stated_build_requirements(project, recipe, target) if item not in left_out)
    needs = _without_torch([*stated, *applicable(asked_by_backend, target.markers)], recipe, target)
    if project.backend.startswith("setuptools") or project.setup.words:
        # 42 brought the plugin hook that shows us the declared modules; 61 reads [project].
        floor = min_setuptools or ("61" if project.has_project_table else "42")
        ceiling = _setuptools_ceiling(project, target)
        needs.append(Requirement(f"setuptools>={floor}" + (f",<{ceiling}" if ceiling else "")))
        needs = _with_wheel_if_needed(needs, target, legacy=not project.has_pyproject and min_setuptools is None)
        needs += [Requirement(name) for name in _BUILD_TOOLS if name in project.setup.imports]
        if project.has_license_expression and target.version_of("packaging"):
            needs.append(Requirement("packaging>=24.2"))  # setuptools reads it with the target's copy, not its own.
    needs = [item for item in needs if not (has_ninja and canonicalize_name(item.name) == "ninja")]
    lacking = {canonicalize_name(item.name) for item in needs if not all(map(target.has, target.closure([item])))}
    needs = [item for item in needs if canonicalize_name(item.name) in lacking]
    if project.uses_torch and not has_ninja and "ninja" not in lacking:
        needs.append(Requirement("ninja"))
    return list({str(item): item for item in needs}.values())


def stated_build_requirements(project: Project, recipe: Recipe, target: Environment) -> list[Requirement]:
    """Includes setup_requires, which setuptools would fetch itself, ignoring the index settings and torch's pin."""
    lines = (project.setup.arguments or {}).get("setup_requires")
    setup_requires = map(str, lines) if isinstance(lines, (list, tuple)) else ()
    return applicable([*project.build_requires, *recipe.build_requires, *setup_requires], target.markers)


def unsupplied_note(source: Source, target: Environment, options: RunOptions) -> Iterator[Finding]:
    if lacking := [str(item) for item in _left_to_the_user(source, target, options) if not target.has(item)]:
        message = f"With --no-build-isolation, the build goes without {', '.join(lacking)}, as it would with pip."
        yield Finding("usage", message, "To have them fetched for the build, leave that option out.", severity="note")


def caps_setuptools(project: Project, target: Environment) -> bool:
    """Whether the project's own build requirements rule out setuptools 64 and everything after it."""
    return any(
        (limit.operator == "<" and release(limit.version) <= release("64"))
        or (limit.operator in ("<=", "==", "~=") and release(limit.version) < release("64"))
        for item in applicable(project.build_requires, target.markers)
        if canonicalize_name(item.name) == "setuptools"
        for limit in item.specifier
    )


def _left_to_the_user(source: Source, target: Environment, options: RunOptions) -> list[Requirement]:
    """The `build-system.requires` that --no-build-isolation leaves out. A recipe was tested with all of them."""
    is_as_pip = "no-build-isolation" in options.pip_settings and source.recipe.generic
    declared = applicable(source.project.build_requires if is_as_pip else (), target.markers)
    return [item for item in declared if canonicalize_name(item.name) not in _ALWAYS_SUPPLIED]


def _setuptools_ceiling(project: Project, target: Environment) -> str | None:
    """The first setuptools that this build cannot use."""
    if project.uses_torch and target.torch and target.torch.needs_pkg_resources:
        return "70"  # It dropped pkg_resources.packaging, which that torch imports.
    return "81" if "pkg_resources" in project.setup.imports else None


def _with_wheel_if_needed(needs: list[Requirement], target: Environment, legacy: bool) -> list[Requirement]:
    """Require `wheel` only for setuptools before 70.1, or for pip's `legacy` path through setup.py, which needs it."""
    others = [item for item in needs if canonicalize_name(item.name) != "wheel" or item.specifier]
    own = [item for item in needs if canonicalize_name(item.name) == "setuptools"]
    pip = target.version_of("pip")
    pip_needs_wheel = legacy and pip is not None and release(pip) < release("25.3")
    if all(map(target.has, [*own, Requirement("setuptools>=70.1")])) and not pip_needs_wheel:
        return others
    return [*others, Requirement("wheel")]


def _without_torch(requirements: Iterable[Requirement], recipe: Recipe, target: Environment) -> list[Requirement]:
    """The requirements other than torch. Refuses if the one on torch is not met."""
    others, name = [], recipe.name
    for requirement in requirements:
        if canonicalize_name(requirement.name) != "torch":
            others.append(requirement)
        elif not (allows(requirement, version := target.require_torch(name).version) or target.has(requirement)):
            raise CannotBuild(
                "source-version-mismatch",
                f"This {name} needs {requirement}, and the target has torch {version}. extinstall never changes torch.",
                f"{nearest_fix(recipe, (), target)}"
                f"Choose a version of {name} that suits this torch, or change torch yourself first.",
            )
    return others


def _check_name(metadata: Metadata, spec: PackageSpec) -> None:
    """Refuse a source that is another project. A setup.py that computes its name reveals it only once it has run."""
    names = spec.recipe.distributions if spec.recipe else (spec.name,)
    if spec.name and metadata.name and metadata.name not in names:
        message = f"This source is not {spec.name}: it is the project '{metadata.name}'."
        raise CannotBuild("wrong-package", message, f"Name a copy of {spec.name}.")


def _check_version(metadata: Metadata, specifier: SpecifierSet, name: str) -> None:
    if metadata.version is not None and specifier and not specifier.contains(metadata.version, prereleases=True):
        raise CannotBuild(
            "source-version-mismatch",
            f"This source is {name} {metadata.version}, which is not {specifier}.",
            "Name a source of that version, or a git tag with --ref TAG; or leave the version out.",
        )


def _check_python(metadata: Metadata, name: str, target: Environment) -> None:
    if not target.runs(metadata.requires_python):
        raise CannotBuild(
            "source-version-mismatch",
            f"{name} needs Python {metadata.requires_python}, and the target has {target.python_version}.",
            f"Choose an earlier version of {name}, or another environment.",
        )


def _check_extras(metadata: Metadata, extras: Sequence[str], name: str) -> None:
    known = [canonicalize_name(extra) for extra in metadata.extras or ()]
    for extra in extras:
        if metadata.extras is not None and canonicalize_name(extra) not in known:
            fix = f"{suggest(extra, known)}Its extras are: {', '.join(known) or 'none'}."
            raise UsageError("bad-usage", f"{name} has no extra '{extra}'.", fix)
