"""Whether an installed package is the build that the project declares and pins. It needs no network or compiler.

`install` takes a `BuildIdentity` from its plan. A plan needs the source, which `sync --check` may not download, so
here the same identity is put together from the declaration, the pin and the receipt.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from extinstall._util.storage import file_hash
from extinstall.build.observe.surroundings import Surroundings
from extinstall.environment.model import Environment
from extinstall.model.lock import Pin
from extinstall.model.receipt import Receipt
from extinstall.model.recipe import Feature, feature_name
from extinstall.operations.project import ProjectPackage
from extinstall.pipeline.context import Context
from extinstall.plan.features import AUTO, is_feature_flag, required_features
from extinstall.plan.identity import BuildIdentity
from extinstall.plan.variables import inherited_variables, recipe_variables, watched_variables
from extinstall.source.fetch import fetch_source
from extinstall.toolchain.choose_archs import named_archs, without_too_old
from extinstall.toolchain.facts import build_environ
from extinstall.toolchain.find_toolkits import toolkit_at
from extinstall.toolchain.model import ArchChoice


def stale_reasons(package: ProjectPackage, pin: Pin, receipt: Receipt, context: Context) -> list[str]:
    """The reasons why `sync` would build the package again."""
    identity = _declared_identity(package, pin, receipt, context)
    reasons = identity.differences(receipt)
    if not reasons and receipt.inputs and not package.is_wheel:
        request, location = package.request, identity.location
        folder = Path(location.where) if location and location.kind == "folder" else None
        environ, features = build_environ(request), receipt.features
        around = Surroundings(context.target, environ, request, package.recipe, features, folder, package.name)
        reasons = around.changes(receipt.inputs, installed=True)
    if package.archive and file_hash(package.archive) != pin.sha256:
        reasons.append(f"{package.archive} is no longer the file that was pinned")
    return reasons


def _declared_identity(package: ProjectPackage, pin: Pin, receipt: Receipt, context: Context) -> BuildIdentity:
    request, recipe, options, target = package.request, package.recipe, context.options, context.target
    digest, location, environ = pin.digest or "", package.spec.location, build_environ(request)
    if package.folder:
        source = fetch_source(package.spec, package.folder, context.index, context.work)
        digest, location = source.digest, source.location

    features = _declared_features(package, target)
    ours = {*recipe_variables(recipe, bool(target.torch_cuda)), *request.env}
    has_archs = receipt.archs and not package.is_wheel
    archs = named_archs(options.arch, environ.get("TORCH_CUDA_ARCH_LIST")) if has_archs else ArchChoice()
    return BuildIdentity(
        request=request,
        digest=digest,
        location=location,
        is_wheel=package.is_wheel,
        features=[feature.name for feature in features],
        modules=request.expect,
        inherited=inherited_variables(watched_variables(receipt.inherited, ours), environ),
        torch=target.torch,
        named_archs=without_too_old(archs, features, ()).archs if archs.named else (),
        named_toolkit=_toolkit_record(options.cuda_home) if options.cuda_home and receipt.toolkit else None,
    )


def _declared_features(package: ProjectPackage, target: Environment) -> list[Feature]:
    """The declared features and those that they need; else the recipe's default ones, unless the source is a wheel."""
    request, recipe = package.request, package.recipe
    flags = (flag for flag in request.build_options if is_feature_flag(flag, recipe))
    named = (*request.features, *map(feature_name, flags))
    if package.is_wheel and not named:
        return []
    if recipe.generic and not package.is_wheel and recipe.features.keys().isdisjoint(named):
        named = (*named, AUTO)
    known = required_features(replace(request, features=named), recipe, (), target)
    return [*(recipe.features[name] for name in known), *(Feature(x) for x in named if x not in recipe.features)]


def _toolkit_record(folder: str) -> dict[str, str]:
    """For a folder without a toolkit, a record that no receipt has. The plan then refuses that folder."""
    toolkit = toolkit_at(folder, "--cuda-home")
    return toolkit.record if toolkit else {}
