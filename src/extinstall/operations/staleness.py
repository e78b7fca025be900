"""Whether an installed package is the build that the project declares and pins. It needs no network or compiler.

`install` takes a `BuildIdentity` from its plan. A plan needs the source, which `sync --check` may not download, so
here the same identity is put together from the declaration, the pin and the receipt. Only a group that lacks members,
and `--arch native --exact`, need a plan, which is made from the cached source.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Collection, Mapping, Sequence

from extinstall._util.hashing import file_hash
from extinstall._util.storage import scratch
from extinstall.build.observe.surroundings import Surroundings
from extinstall.environment.distributions import Distribution
from extinstall.environment.installed import find_installed
from extinstall.environment.model import Environment
from extinstall.model.archs import Arch, option_archs
from extinstall.model.config import saved_settings
from extinstall.model.lock import Pin
from extinstall.model.receipt import Receipt
from extinstall.model.recipe import Feature, feature_name, with_needs
from extinstall.model.request import RunOptions
from extinstall.model.settings import choose_setting
from extinstall.model.versions import applicable
from extinstall.operations.locked import LockedProject
from extinstall.operations.project import ProjectPackage
from extinstall.pipeline.context import Context, read_environment
from extinstall.plan.archs import replaces_earlier_archs
from extinstall.plan.features import AUTO, is_feature_flag, required_features
from extinstall.plan.groups import why_unwanted
from extinstall.plan.identity import BuildIdentity
from extinstall.plan.model import Plan
from extinstall.plan.shell_switches import switched_on
from extinstall.plan.variables import inherited_variables, recipe_variables, unsupported_request, watched_variables
from extinstall.reporting import ExtinstallError, Finding, Reporter
from extinstall.source.fetch import fetch_source
from extinstall.toolchain.choose_archs import named_archs, without_too_old
from extinstall.toolchain.facts import build_environ
from extinstall.toolchain.find_toolkits import toolkit_at


def find_stale(
    project: LockedProject,
    pins: Mapping[str, Pin],
    options: RunOptions,
    reporter: Reporter,
    program: Sequence[str] = ("extinstall",),
    configured_constraints: bool = False,
) -> tuple[Environment, dict[str, Finding]]:
    """The target, and a finding for each package that is missing or is not the declared build.

    The constraints of pip's configuration count only if asked for: they may be at a URL, and uv does not read them.
    """
    found, is_constrained = {}, configured_constraints or bool(options.constraints)
    with scratch() as work:
        option_archs(options.arch)  # Refuses a list that is not valid, even if no package has device code.
        context = read_environment(options, work, reporter, warn=False)
        arch_words = ["--arch", options.arch] if options.arch else []
        target = context.target
        fix = target.command("sync", *arch_words, *(["--exact"] if options.exact_archs else []), program=program)
        for package in project.to_install(options):
            name, installed = package.name, find_installed(package.recipe, None, target)
            if installed is None:
                found[name] = Finding("not-installed", f"{name} is not installed.", fix)
            elif installed.receipt is None:
                message = f"The {name} in {installed.distribution.root} is not extinstall's build for {target.site}."
                found[name] = Finding("out-of-sync", message, fix)
            elif name in pins and (reasons := _stale_reasons(package, pins[name], installed.receipt, context)):
                found[name] = Finding("out-of-sync", f"The installed {name} is stale.", fix, tuple(reasons))
            elif is_constrained and (reasons := _broken_constraints(installed.distribution, context)):
                found[name] = Finding("out-of-sync", f"The installed {name} breaks a constraint.", fix, tuple(reasons))
    return target, found


def _stale_reasons(package: ProjectPackage, pin: Pin, receipt: Receipt, context: Context) -> list[str]:
    """The reasons why `sync` would build the package again."""
    identity = _declared_identity(package, pin, receipt, context)
    reasons, request, environ = identity.differences(receipt), package.request, build_environ(package.request)
    if not reasons and receipt.inputs and not package.is_wheel:
        location, features = identity.location, receipt.features
        folder = Path(location.where) if location and location.kind == "folder" else None
        around = Surroundings(context.target, environ, request, package.recipe, features, folder, package.name)
        reasons = around.changes(receipt.inputs, installed=True)
    if package.archive and file_hash(package.archive) != pin.sha256:
        reasons.append(f"{package.archive} is no longer the file that was pinned")
    cuda_torch = bool(context.target.torch_cuda)
    if not package.is_wheel and (refusal := unsupported_request(package.recipe, request, environ, cuda_torch)):
        reasons.append(refusal.message)
    return reasons


def _broken_constraints(package: Distribution, context: Context) -> list[str]:
    """The constraints that an installed package breaks, or that one of its installed dependencies does."""
    target, constraints = context.target, context.constraints
    needs = [] if context.options.no_deps else applicable(package.requires, target.markers)
    unmet = (item.name for item in target.closure(needs, without="torch") if not context.resolver.is_met(item))
    return [
        f"{line.where} allows only {line.requirement}"
        for name in dict.fromkeys([package.name, *unmet])
        for line in constraints.broken_by(name, target.version_of(name))
    ]


def _declared_identity(package: ProjectPackage, pin: Pin, receipt: Receipt, context: Context) -> BuildIdentity:
    request, recipe, options, target = package.request, package.recipe, context.options, context.target
    digest, location, environ = pin.digest or "", package.spec.location, build_environ(request)
    if package.folder:
        source = fetch_source(package.spec, package.folder, context.index, context.work)
        digest, location = source.digest, source.location

    features = _declared_features(package, target, environ)
    features += _group_members(features, package, pin, receipt, context)
    ours = {*recipe_variables(recipe, bool(target.torch_cuda)), *request.env}
    archs, exact_archs = _declared_archs(features, package, pin, context) if receipt.archs else ((), False)
    return BuildIdentity(
        request=request,
        digest=digest,
        patches=package.patches,
        location=location,
        is_wheel=package.is_wheel,
        features=[feature.name for feature in features],
        modules=request.expect,
        inherited=inherited_variables(watched_variables(receipt.inherited, ours), environ),
        torch=target.torch,
        named_archs=archs,
        exact_archs=exact_archs,
        named_toolkit=_toolkit_record(options.cuda_home) if options.cuda_home and receipt.toolkit else None,
        has_recipe=not recipe.generic,
    )


def _declared_archs(
    features: list[Feature], package: ProjectPackage, pin: Pin, context: Context
) -> tuple[Collection[Arch], bool]:
    """The archs that the build must have, and whether it must have no others."""
    if package.is_wheel:
        return (), False
    setting = choose_setting("arch", context.options.arch, build_environ(package.request), saved_settings())
    choice = named_archs(setting, context.target)
    is_exact = replaces_earlier_archs(choice, context.options)
    if choice.named:
        return without_too_old(choice, features, ()).archs, is_exact
    plan = _offline_plan(package, pin, context) if is_exact else None  # What `native` means depends on the toolkit.
    return plan.archs if plan else (), is_exact


def _declared_features(package: ProjectPackage, target: Environment, environ: Mapping[str, str]) -> list[Feature]:
    """The declared features (else the defaults, except for a wheel), those that variables select, and their needs."""
    request, recipe = package.request, package.recipe
    flags = (flag for flag in request.build_options if is_feature_flag(flag, recipe))
    named = (*request.features, *map(feature_name, flags))
    if package.is_wheel:
        named = (*named, *switched_on(recipe, request, environ))
    if package.is_wheel and not named:
        return []
    if recipe.generic and not package.is_wheel and recipe.features.keys().isdisjoint(named):
        named = (*named, AUTO)
    known = required_features(replace(request, features=named), recipe, (), target, environ)
    return [*(recipe.features[name] for name in known), *(Feature(x) for x in named if x not in recipe.features)]


def _group_members(
    declared: list[Feature], package: ProjectPackage, pin: Pin, receipt: Receipt, context: Context
) -> list[Feature]:
    """The members of the declared groups that are installed or could be built now, unless they are switched off."""
    known, environ = package.recipe.features, build_environ(package.request)
    members = {name for group in declared for name in group.includes}

    def added_by(name: str) -> list[Feature]:
        return [item for item in with_needs([name], known) if item not in declared]

    wanted = {name for name in members if not any(why_unwanted(item, environ) for item in added_by(name))}
    if not wanted.issubset(receipt.features):
        plan = _offline_plan(package, pin, context)
        wanted &= {*receipt.features, *(item.name for item in (plan.features if plan else ()))}
    return [item for item in with_needs(wanted, known) if item not in declared]


def _offline_plan(package: ProjectPackage, pin: Pin, context: Context) -> Plan | None:
    """The plan that `sync` would make; None if the source is not cached or this machine cannot build it."""
    from extinstall.pipeline.planning import plan_package

    offline = replace(context, options=replace(context.options, offline=True), reporter=Reporter())
    try:
        return plan_package(package.pinned(pin), offline)
    except ExtinstallError:
        return None


def _toolkit_record(folder: str) -> dict[str, str]:
    """For a folder without a toolkit, a record that no receipt has. The plan then refuses that folder."""
    toolkit = toolkit_at(folder, "--cuda-home")
    return toolkit.record if toolkit else {}
