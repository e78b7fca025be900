"""Make the plan for one package, or refuse it; and put several plans in the order of their builds."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Sequence

from packaging.utils import canonicalize_name

from extinstall.environment.installed import InstalledCopy
from extinstall.model.receipt import Receipt
from extinstall.model.recipe import Feature, generic_recipe
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.versions import applicable
from extinstall.plan.archs import dropped_archs, replaces_earlier_archs, with_installed_archs
from extinstall.plan.delivery import Delivery, choose_delivery, with_settings
from extinstall.plan.features import AUTO, Switches, choose_switches
from extinstall.plan.flags import choose_replacements
from extinstall.plan.groups import select_features
from extinstall.plan.identity import BuildIdentity
from extinstall.plan.model import Plan
from extinstall.plan.ports import pretends_gpus, usable_rules
from extinstall.plan.preconditions import require_buildable, require_gpu, require_named_archs
from extinstall.plan.requirements import build_requirements, caps_setuptools, runtime_requirements, unsupplied_note
from extinstall.plan.shell_switches import switched_on
from extinstall.plan.speed import choose_jobs, choose_speed_ups, memory_findings
from extinstall.plan.toolchain import choose_toolchain, toolchain_if_possible
from extinstall.plan.upstream import upstream_wheel_url
from extinstall.plan.variables import (
    PIP_SETTING,
    choose_variables,
    given_arch_variables,
    inherited_variables,
    overridden_variables,
    unforced_cuda_warning,
    unsupported_request,
    unused_switches,
    watched_variables,
)
from extinstall.reporting import CannotBuild, Finding, redact, redact_settings
from extinstall.source.model import Source
from extinstall.toolchain.model import Facts, Toolchain


def make_plan(
    request: PackageRequest, options: RunOptions, source: Source, facts: Facts, installed: InstalledCopy | None = None
) -> Plan:
    """Decide everything about one package, from the arguments alone. It starts no program and writes nothing."""
    target, recipe, project = facts.target, source.recipe, source.project
    selection = select_features(request, options, source, facts, installed)
    features = selection.features
    if project.uses_torch:
        target.require_torch(recipe.name)
    runtime_requirements(project.metadata, source, target, features)  # Called only for its refusals.

    upstream_wheel = upstream_wheel_url(request, options, source, features, facts)
    switches, delivery, toolchain = Switches((), {}), Delivery("none", "it is a wheel already"), Toolchain()
    build_requires, with_archs = [], with_installed_archs(request, installed)
    if source.wheel is None:
        if refusal := unsupported_request(recipe, request, facts.environ, bool(target.torch_cuda)):
            raise CannotBuild.from_finding(refusal)
        require_buildable(source, features, target)
        switches = choose_switches(features, source, request)
        delivery = _delivery(switches.flags, request, options, source, facts)
        build_requires = build_requirements(source, facts, options, delivery.min_setuptools)
        choose = toolchain_if_possible if upstream_wheel else choose_toolchain
        toolchain = choose(with_archs, options, source, features, facts)
        require_named_archs(toolchain, installed.receipt if installed else None, facts)
    if options.checks.require_gpu:
        require_gpu(facts, source, features)

    env = choose_variables(request, source, switches, toolchain, facts)
    watched = watched_variables(project.setup.words, env)
    jobs, jobs_why = choose_jobs(facts.setting("jobs", options.jobs), facts.machine, recipe.memory_per_job_gb)
    speed_ups = choose_speed_ups(request, source, features, facts)
    replacements = choose_replacements(source, facts, toolchain, speed_ups)
    pretending = pretends_gpus(request, source, facts, toolchain)
    expects = _expected_modules(request, source, features)
    archs = toolchain.arch_choice
    exact_archs = bool(archs.archs) and replaces_earlier_archs(archs, options)
    identity = BuildIdentity(
        request=request,
        digest=source.digest,
        patches=[patch.sha256 for patch in source.patches],
        location=source.location,
        is_wheel=source.wheel is not None,
        features=tuple(feature.name for feature in features),
        modules=expects,
        inherited=inherited_variables(watched, facts.environ),
        torch=target.torch,
        named_archs=archs.archs if exact_archs else archs.named,
        exact_archs=exact_archs,
        named_toolkit=toolchain.toolkit.record if toolchain.toolkit and options.cuda_home is not None else None,
        has_recipe=not recipe.generic,
    )
    findings = (
        *_source_notes(request, source),
        *_switch_notes(request, source, features, facts),
        *selection.warnings,
        *unsupplied_note(source, target, options),
        *given_arch_variables(source, facts, toolchain, env),
        *overridden_variables(source, features, facts, env),
        *(() if pretending else unforced_cuda_warning(source, facts, switches, toolchain.toolkit)),
        *(memory_findings(jobs, jobs_why, facts.machine, recipe) if toolchain.compiler else ()),
        *_dropped_features(request, source, features, selection.present, installed),
        *dropped_archs(with_archs, options, source, archs, target),
        *(Finding("usage", note, severity="note") for note in recipe.notes),
        *(_dropped_settings(request, source, installed.receipt) if installed and installed.receipt else ()),
    )
    return Plan(
        request=request,
        options=options,
        source=source,
        facts=facts,
        installed=installed,
        features=features,
        has_incomplete_group=bool(selection.warnings),
        expects=expects,
        identity=identity,
        upstream_wheel=upstream_wheel,
        toolchain=replace(toolchain, findings=(*toolchain.findings, *replacements.findings)),
        delivery=delivery,
        env=env,
        watched=watched,
        unused_flags=unused_switches(source, facts, switches),
        build_requires=tuple(build_requires),
        jobs=jobs,
        jobs_why=jobs_why,
        speed_ups=speed_ups,
        replacements=replacements,
        ports=usable_rules(request, facts, toolchain),
        pretends_gpus=pretending,
        findings=findings,
    )


def in_build_order(plans: Sequence[Plan]) -> list[Plan]:
    """Put each plan after the plans that it needs. Packages that need each other keep the command line's order."""
    ordered: dict[str, Plan] = {}

    def add(plan: Plan, waiting: set[str]) -> None:
        needed = _required_names(plan)
        for other in plans:
            if other.names & needed and other.name not in waiting:
                add(other, {*waiting, other.name})
        ordered.setdefault(plan.name, plan)

    for plan in plans:
        add(plan, {plan.name})
    return list(ordered.values())


def _delivery(
    flags: Sequence[str], request: PackageRequest, options: RunOptions, source: Source, facts: Facts
) -> Delivery:
    target, project = facts.target, source.project
    is_replaced = any(item.name == "setuptools" for item in build_requirements(source, facts, options))
    setuptools = None if is_replaced else target.version_of("setuptools")
    capped = caps_setuptools(project, target)
    pip = target.version_of("pip")
    via = "config-settings" if request.config_settings and request.via == "auto" else request.via
    delivery = choose_delivery(flags, via, pip, setuptools, project.has_pyproject, capped)
    # Our pip runs isolated, so it is given the setting that the user's own would have taken from the shell.
    from_shell = None if delivery.via == "global-option" else {**facts.environ, **request.env}.get(PIP_SETTING)
    return with_settings(delivery, [*filter(None, [from_shell]), *request.config_settings], pip)


def _expected_modules(request: PackageRequest, source: Source, features: Sequence[Feature]) -> tuple[str, ...]:
    later = (name for item in features for name in item.later_modules if name in source.project.setup.words)
    return tuple(dict.fromkeys([*(name for item in features for name in item.modules), *later, *request.expect]))


def _source_notes(request: PackageRequest, source: Source) -> Iterator[Finding]:
    yield from source.warnings
    if not source.recipe.generic and not source.recipe.shipped:
        yield Finding("usage", f"The recipe is {source.recipe.file}.", severity="note")
    if source.left_out and not request.editable:
        message = "The source folder holds modules that an earlier build made from its sources. They are left out."
        fix = "If one belongs in the package, add it to git."
        yield Finding("stale-build", message, fix, source.left_out[:10], "note")


def _switch_notes(request: PackageRequest, source: Source, features: Sequence[Feature], facts: Facts) -> list[Finding]:
    said = switched_on(source.recipe, request, facts.environ)
    return [Finding("usage", said[item.name], severity="note") for item in features if item.name in said]


def _dropped_features(
    request: PackageRequest,
    source: Source,
    features: Sequence[Feature],
    present: Sequence[str],
    installed: InstalledCopy | None,
) -> Iterator[Finding]:
    if installed and installed.receipt and installed.receipt.recipe is None:
        # These names only stood in for a recipe's. If a module is lost, `commit` says so.
        stand_ins = {AUTO, *generic_recipe(source.recipe.name).features}
        present = [name for name in present if name not in stand_ins]
    lost = [f"--{name}" for name in present if all(name not in (item.name, *item.replaces) for item in features)]
    if lost and not request.exact:
        message = f"The installed {source.recipe.name} has {', '.join(lost)}; this build will not."
        yield Finding("feature-dropped", message, "Ask for them too, from a source that has them.", (), "warning")


def _dropped_settings(request: PackageRequest, source: Source, old: Receipt) -> Iterator[Finding]:
    """Warn of the flags, the variables and the fork that the installed copy was built with, and this build is not."""
    if source.wheel:
        return
    flags = (f"--build-option={flag}" for flag in old.build_options if flag not in map(redact, request.build_options))
    lost = [*flags, *(f"--env {name}" for name in old.env if name not in request.env)]
    lost += [f"-C {item}" for item in old.config_settings or () if item not in redact_settings(request.config_settings)]
    lost += [] if source.patches else [f"--patch {item['file']}" for item in old.patches or ()]
    if lost and not request.exact:
        message = f"The installed {source.recipe.name} was built with {', '.join(lost)}; this build is not."
        yield Finding("feature-dropped", message, "To keep them, give them again.", severity="warning")
    before, now = old.source.get("location"), redact(source.location.where)
    if not old.source.get("upstream") and source.is_upstream and before != now:
        origin = now if source.location.kind == "folder" else "upstream"
        message = f"The installed {source.recipe.name} came from {before}; this one comes from {origin}."
        yield Finding("source-changed", message, "To stay with that, name it with --source.", severity="warning")


def _required_names(plan: Plan) -> set[str]:
    """The packages that this one needs to build or to run, according to its source and its installed copy."""
    project, installed = plan.source.project, plan.target.distributions.get(plan.name)
    lines = [*(project.metadata.requires or ()), *project.build_requires, *(installed.requires if installed else ())]
    stated = (item.name for item in applicable(lines, plan.target.markers, plan.source.spec.extras))
    return set(map(canonicalize_name, (*stated, *project.setup.imports, *plan.required_recipes)))
