"""From a request, a source and facts to a plan, or to a refusal."""

from __future__ import annotations

from typing import Iterator, Sequence

from packaging.utils import canonicalize_name

from extinstall.environment.distributions import applicable
from extinstall.environment.machine import build_path
from extinstall.environment.model import release
from extinstall.model.recipe import Feature, Recipe
from extinstall.model.recipe_lookup import is_shipped
from extinstall.model.request import Request
from extinstall.model.spec import PackageSpec
from extinstall.plan.delivery import Delivery, choose_delivery
from extinstall.plan.features import Switches, choose_features, choose_switches, with_switch_files
from extinstall.plan.flags import choose_replacements
from extinstall.plan.jobs import choose_jobs, memory_findings
from extinstall.plan.model import Facts, Plan, Toolchain
from extinstall.plan.preconditions import refuse_known_failures, require_gpu, require_installed, require_python_header
from extinstall.plan.requirements import build_requirements, caps_setuptools, require_torch, runtime_requirements
from extinstall.plan.toolchain import toolchain_for_build
from extinstall.plan.upstream_wheel import upstream_wheel_url
from extinstall.plan.variables import (
    choose_variables,
    inherited_variables,
    overridden_variables,
    unforced_cuda,
    unused_switches,
)
from extinstall.reporting.findings import Finding
from extinstall.source.fetch import Source


def make_plan(request: Request, wanted: PackageSpec, source: Source, facts: Facts, installed: Sequence[str]) -> Plan:
    """`installed` names the features that the package has now."""
    source = with_switch_files(source)
    target, recipe, project, torch = facts.target, source.recipe, source.project, facts.target.torch
    cuda_torch = bool(torch and torch.cuda)
    features = choose_features(request, source, installed, cuda_torch)
    if project.uses_torch:
        require_torch(target, recipe.name)
    runtime_requirements(project.metadata, wanted, source, target, features)

    toolchain, switches, delivery, layer = Toolchain(), Switches((), {}), Delivery("none", "it is a wheel already"), []
    if source.wheel is None:
        refuse_known_failures(source, features, target)
        require_installed(features, target)
        switches = choose_switches(features, source, request)
        delivery = _delivery(switches.flags, request, source, facts)
        layer = build_requirements(project, recipe, target, delivery.min_setuptools, facts.machine.ninja is not None)
        toolchain = toolchain_for_build(request, facts, source, features)
        require_python_header(facts)
    if request.checks.require_gpu:
        require_gpu(facts, source, features)

    env = choose_variables(request, source, switches, toolchain.cuda, cuda_torch)
    inherited = inherited_variables(source, facts, env)
    jobs, jobs_why = choose_jobs(request.jobs, facts.environ.get("MAX_JOBS"), facts.machine, recipe.memory_per_job_gb)
    later = [name for item in features for name in item.later_modules if name in project.setup.words]
    pooled = project.uses_torch and source.wheel is None and not request.stock
    # An older torch has no PYTORCH_NVCC, through which nvcc joins the job pool.
    reaches_nvcc = torch is not None and release(torch.version) >= release("2.1") and "PYTORCH_NVCC" not in request.env
    queue_all = pooled and reaches_nvcc and (not recipe.generic or "optional" not in project.setup.words)
    replaced = choose_replacements(source, facts, toolchain.cuda, pooled, with_nvcc=pooled and reaches_nvcc)
    needs = applicable(recipe.needs, target.markers, wanted.extras)
    return Plan(
        request=request,
        wanted=wanted,
        target=target,
        source=source,
        features=features,
        expects=tuple(dict.fromkeys([*(name for item in features for name in item.modules), *later, *request.expect])),
        toolchain=toolchain,
        delivery=delivery,
        env=env,
        inherited=inherited,
        unused_flags=unused_switches(source, facts, switches),
        build_requires=tuple(layer),
        jobs=jobs,
        jobs_why=jobs_why,
        path=build_path(target, facts.environ),
        pooled=pooled,
        queue_all=queue_all,
        side_by_side=queue_all and recipe.independent_modules,
        trim_headers=pooled
        and all(item.trim_headers for item in features if item.flag or item.env or item.modules)
        and not recipe.generic,
        findings=(
            *_own_recipe(recipe),
            *overridden_variables(source, facts, env),
            *unforced_cuda(source, facts, switches, toolchain.cuda),
            *replaced.findings,
            *(memory_findings(jobs, jobs_why, facts.machine, recipe) if source.wheel is None else ()),
            *(() if request.editable else _left_out(source)),
            *_dropped(request, features, source, installed),
            *(Finding("usage", note, severity="note") for note in recipe.notes),
        ),
        required_recipes=tuple(canonicalize_name(item.name) for item in needs),
        replaced_flags=replaced.flags,
        replaces_archs=replaced.archs,
        upstream_wheel=upstream_wheel_url(request, source, features, target, inherited),
    )


def _delivery(flags: Sequence[str], request: Request, source: Source, facts: Facts) -> Delivery:
    target, project = facts.target, source.project
    layer = build_requirements(project, source.recipe, target, None, has_ninja=True)
    replaced = any(item.name == "setuptools" for item in layer)
    setuptools = None if replaced else target.version_of("setuptools")
    return choose_delivery(
        flags,
        request.via,
        target.version_of("pip"),
        setuptools,
        project.has_pyproject,
        caps_setuptools(project, target, "64"),
    )


def _own_recipe(recipe: Recipe) -> Iterator[Finding]:
    if not recipe.generic and not is_shipped(recipe):
        yield Finding("usage", f"The recipe is {recipe.file}.", severity="note")


def _left_out(source: Source) -> Iterator[Finding]:
    if source.left_out:
        message = "The source folder holds modules of an earlier build, which this build leaves out."
        yield Finding(
            "stale-build", message, "If one belongs in the package, add it to git.", source.left_out[:10], "note"
        )


def _dropped(
    request: Request, features: Sequence[Feature], source: Source, installed: Sequence[str]
) -> Iterator[Finding]:
    lost = [name for name in installed if all(name not in (item.name, *item.replaces) for item in features)]
    if lost and not request.exact:
        yield Finding(
            "feature-dropped",
            f"The installed {source.recipe.name} has {', '.join(f'--{name}' for name in lost)}; this build will not.",
            "Ask for them too, from a source that has them.",
            severity="warning",
        )
