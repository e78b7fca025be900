"""Turn parsed arguments into `RunOptions` and a `PackageRequest` for each package."""

from __future__ import annotations

import re
from argparse import Namespace
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from extinstall.model.request import DEFAULT_CHECK_TIMEOUT, CheckOptions, PackageRequest, RunOptions
from extinstall.reporting import Reporter, UsageError

if TYPE_CHECKING:
    from extinstall.model.requirements_file import RequirementsFiles

#: The options that describe one source, and so are refused with several targets, by field name.
_FOR_ONE_TARGET = {
    "source": "--source",
    "ref": "--ref",
    "patches": "--patch",
    "build_options": "--build-option",
    "expect": "--expect",
}


def to_options(arguments: Namespace) -> RunOptions:
    """The `RunOptions` in these arguments. An option that the command lacks keeps its default."""
    checks = CheckOptions(
        getattr(arguments, "require_gpu", False),
        getattr(arguments, "check_timeout", DEFAULT_CHECK_TIMEOUT),
        portable=arguments.command == "build",
        archs=arguments.arch if arguments.command == "verify" else None,
        named_archs=arguments.arch if arguments.command in ("sync", "add") else None,
    )
    exact = getattr(arguments, "exact", False)
    options = RunOptions(**_fields_of(RunOptions, arguments), exact_archs=exact, checks=checks)
    files = _read_files(arguments)
    if files is None:
        return options
    has_hashes = options.require_hashes or files.require_hashes or any(line.hashes for line in files.requirements)
    return replace(options, pip_settings=files.settings, constraints=(*files.constraints,), require_hashes=has_hashes)


def to_requests(arguments: Namespace) -> list[PackageRequest]:
    given = _fields_of(PackageRequest, arguments)
    given.update({name: tuple(value) for name, value in given.items() if isinstance(value, list)})
    given["env"] = dict(given["env"])
    common, files = PackageRequest("", **given), _read_files(arguments)
    lines = files.requirements if files else []
    requests = [replace(common, spec=text) for text in arguments.targets]
    if lines or len(requests) > 1:
        # pip's -e is for one path, so it does not reach the names beside that.
        requests = [replace(x, editable=x.editable and not _is_name(x.spec), may_be_ordinary=True) for x in requests]
    requests += [_listed(line, common) for line in lines]
    requests = [_with_no_binary(item, files.settings if files else arguments.pip_settings) for item in requests]
    requests = [_unwrapped(item) for item in requests]
    if len(requests) <= 1:
        return requests
    if option := next((option for name, option in _FOR_ONE_TARGET.items() if given[name]), None):
        fix = "Write a source as 'NAME @ PATH_OR_URL', declare the packages for `extinstall sync`, or run two commands."
        raise UsageError("bad-usage", f"{option} is for one target, and several were given.", fix)
    return _share_features(common.features, requests) if common.features else requests


def _read_files(arguments: Namespace) -> RequirementsFiles | None:
    """The files of -r and -c. They are read here, and once, so that all they say is part of the command."""
    requirements, constraints = getattr(arguments, "requirement_files", ()), getattr(arguments, "constraint_files", ())
    if (requirements or constraints) and "files" not in arguments:
        from extinstall.model.requirements_file import RequirementsFiles

        files = RequirementsFiles(partial(_download, arguments), arguments.pip_settings)
        for place in constraints:
            files.read(place, is_constraints=True)
        for place in requirements:
            files.read(place)
        arguments.files = files
    return getattr(arguments, "files", None)


def _download(arguments: Namespace, url: str) -> Path:
    from extinstall._util.network import Artifact
    from extinstall.pipeline.context import shared_environment

    with shared_environment(RunOptions(**_fields_of(RunOptions, arguments)), Reporter()) as context:
        return context.index.download(Artifact(url), Artifact(url).cached)


def _listed(line: PackageRequest, common: PackageRequest) -> PackageRequest:
    """The request for a line of a file. The command's options hold for it, unless it has settings of its own."""
    own = {name: getattr(line, name) for name in ("spec", "editable", "listed_in", "marker", "hashes")}
    settings = line.config_settings or common.config_settings
    return replace(common, **own, config_settings=settings, may_be_ordinary=True)


def _unwrapped(request: PackageRequest) -> PackageRequest:
    if ".extinstall/" not in request.spec:  # Spares other commands the import.
        return request
    from extinstall.operations.locked import unwrapped

    return unwrapped(request)


def _is_name(text: str) -> bool:
    return re.fullmatch(r"\w[^/@]*", text) is not None and not Path(text.partition("[")[0]).is_dir()


def _with_no_binary(request: PackageRequest, settings: Mapping[str, str]) -> PackageRequest:
    """Apply pip's form of --no-binary, which lists the packages that it is for."""
    listed = settings.get("no-binary", "").rpartition(":none:")[2].split(",")
    names = [re.sub(r"[-_.]+", "-", re.split(r"[^\w.:-]", text)[0].lower()) for text in (request.spec, *listed)]
    return replace(request, no_binary=True) if ":all:" in listed or names[0] in filter(None, names[1:]) else request


def _fields_of(cls: Any, arguments: Namespace) -> dict[str, Any]:
    """The arguments that have the name of a field of this dataclass."""
    return {item.name: getattr(arguments, item.name) for item in fields(cls) if item.name in arguments}


def _share_features(features: Sequence[str], requests: Sequence[PackageRequest]) -> list[PackageRequest]:
    """Give NAME:FEATURE to that target, and a bare feature to each target that has it, else to those with no recipe."""
    from extinstall.model.recipe import feature_name, generic_recipe
    from extinstall.model.spec import parse_spec

    specs = [parse_spec(request) for request in requests]
    recipes = [item.recipe or generic_recipe(item.name or "", bool(item.name)) for item in specs]
    shares: list[list[str]] = [[] for _ in requests]
    for text in features:
        owner, _, name = text.rpartition(":")
        if owner:
            takers = [at for at, recipe in enumerate(recipes) if recipe.is_named(owner)]
        else:
            takers = [at for at, recipe in enumerate(recipes) if feature_name(name) in recipe.features]
            takers = takers or [at for at, recipe in enumerate(recipes) if recipe.generic]
        if not takers:
            message = f"No target is named '{owner}'." if owner else f"{text} is a feature of none of the targets."
            fix = "Give a path or a URL its name, as 'NAME @ ./dir'." if owner else "See `extinstall recipes NAME`."
            raise UsageError("unknown-feature", message, fix)
        for at in takers:
            shares[at].append(name)
    return [replace(request, features=tuple(share)) for request, share in zip(requests, shares)]
