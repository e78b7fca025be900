"""`add`: declare packages in the project's pyproject.toml, and sync. If that fails, every file is restored."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Sequence
from urllib.parse import quote

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from extinstall._util.edits import Edits, table_at
from extinstall._util.locking import exclusive
from extinstall.build.backend import ask_metadata
from extinstall.environment.torch_import import checking_torch
from extinstall.environment.uv_project import UvProject, managed_uv_project
from extinstall.model.config import read_config, require_project_file
from extinstall.model.recipe import feature_name, generic_recipe
from extinstall.model.recipe_lookup import all_recipes
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.results import Installation
from extinstall.model.spec import Location, PackageSpec, parse_spec
from extinstall.model.wrapper import WRAPPERS, uses_wrappers
from extinstall.operations.project import project_packages
from extinstall.operations.sync import sync
from extinstall.operations.wrappers.sync import create_environment
from extinstall.operations.wrappers.uv import Uv
from extinstall.operations.wrappers.wiring import depend_on
from extinstall.pipeline.context import read_environment, workspace
from extinstall.pipeline.dependencies import prepare_build
from extinstall.pipeline.main import first_verified
from extinstall.pipeline.overlay import Overlay
from extinstall.pipeline.planning import fetch_tools, plan_package
from extinstall.pipeline.request_checks import check_requests
from extinstall.pipeline.sources import read_source
from extinstall.plan.pip_flags import with_pip_flags
from extinstall.reporting import Finding, Reporter, UsageError, redact, redact_settings
from extinstall.source.project import read_project

#: Lies beside pyproject.toml while a run may yet restore that. The copy of a folder leaves it out.
_GUARD = ".extinstall-add.lock"
#: The keys that say which source to build. A new value for one replaces them all.
_REVISION = ("source", "ref", "version")


@dataclass(frozen=True)
class Added:
    file: Path
    names: Sequence[str]
    installation: Installation


def add_packages(
    requests: Sequence[PackageRequest], options: RunOptions, reporter: Reporter, wrap: bool | None = None
) -> Added:
    """`wrap` says whether the project gets wrappers, if it has none yet. With None, it does if it is a uv project."""
    file, uv_project = require_project_file(), managed_uv_project()
    wrap = _decide_wrapping(wrap, file.parent, uv_project, options)
    check_requests(requests, options)
    specs = [parse_spec(request) for request in requests]
    for request, spec in zip(requests, specs):
        _require_declarable(request, spec, options, is_for_uv=bool(wrap and uv_project and not request.editable))

    waiting = f"Waiting for another extinstall, which is changing {file}"
    with exclusive(file.with_name(_GUARD), lambda: reporter.step(waiting)), Edits(reporter) as edits:
        config = read_config(file)  # Its own mistakes are reported with the lines that they have now.
        declared = {item.name for item in config.packages} if config else set()
        if wrap and uv_project and not uv_project.environment.exists():
            with edits.changing(uv_project.lock_file):
                known = [*declared, *filter(None, map(_stated_name, specs))]
                create_environment(options, reporter, known, locked=False)
        names = [spec.name or _name_of(request, options, reporter) for request, spec in zip(requests, specs)]
        specs = [
            spec if spec.name in declared else _with_version(request, spec, options, reporter)
            for request, spec in zip(requests, specs)
        ]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise UsageError("bad-usage", f"Two of the targets are {twice}.", "Name each package once.")
        with edits.toml(file) as document:
            for name, request, spec in zip(names, requests, specs):
                sorted_request = with_pip_flags(request, all_recipes().get(name) or generic_recipe(name))
                declare(document, name, sorted_request, spec, file.parent)
                if spec.extras:
                    depend_on(document, name, spec.extras)
        if wrap:
            edits.make_folder(file.parent / WRAPPERS)
        installation = sync(
            options,
            reporter,
            stock=requests[0].stock,
            upgrade_packages=[name for name, request in zip(names, requests) if request.upgrade],
            run_uv=any(spec.extras for spec in specs),
        )
    _advise(names, file, uv_project, reporter)
    return Added(file, names, installation)


def _decide_wrapping(wanted: bool | None, project: Path, uv_project: UvProject | None, options: RunOptions) -> bool:
    has_wrappers = uses_wrappers(project)
    if wanted is False and has_wrappers:
        message = f"This project has wrappers, in {project / WRAPPERS}, and each of its packages gets one."
        raise UsageError("bad-usage", message, "Leave --no-wrapper out.")
    wrap = has_wrappers or (uv_project is not None if wanted is None else wanted)
    if wrap and uv_project and Uv.find(uv_project, options.offline) is None:
        fix = "Put uv on PATH." + ("" if has_wrappers else " Or give --no-wrapper, to leave uv's files alone.")
        raise UsageError("bad-usage", f"{uv_project.folder} is a uv project, and uv was not found.", fix)
    return wrap


def _require_declarable(request: PackageRequest, spec: PackageSpec, options: RunOptions, is_for_uv: bool) -> None:
    """Refuse what pyproject.toml could not hold, since the next sync would then do something else."""
    if request.listed_in:
        message = "`add` declares extensions alone, so it takes no requirements file."
        raise UsageError("bad-usage", message, "Name each extension, and add the rest to the project's dependencies.")
    if request.via != "auto":
        raise UsageError("bad-usage", "A project cannot declare --via.", "Leave it out.")
    if given := sorted(options.pip_settings.keys() & {"index-url", "extra-index-url", "find-links"}):
        message = f"`add` does not record --{given[0]}, so the next sync would look elsewhere."
        raise UsageError("bad-usage", message, "Put it into pyproject.toml as [[tool.uv.index]], or into pip's config.")
    if spec.extras and not is_for_uv:
        message = f"Only a package that uv installs can be declared with extras, as in '{request.spec}'."
        raise UsageError("bad-usage", message, "Leave the extras out, and list their packages with your dependencies.")
    if spec.location and redact(spec.location.where) != spec.location.where:
        message = f"{spec.location.where} holds a secret, which would be written into pyproject.toml."
        raise UsageError("bad-usage", message, "Leave it out, and keep it in ~/.netrc or git's credential helper.")
    variables = [f"{name}={value}" for name, value in request.env.items()]
    for text in (*variables, *request.build_arguments):
        if (masked := redact_settings([text])[0] if "=" in text else redact(text)) != text:
            message = f"{masked} holds a secret, which would be written into pyproject.toml."
            raise UsageError(
                "bad-usage", message, "Leave it out. The build gets the variables that your shell exports."
            )


def _stated_name(spec: PackageSpec) -> str | None:
    """The package's name, if the argument or a folder's files tell it. That needs no environment."""
    if spec.name is None and spec.location and spec.is_folder:
        folder = spec.location.project_folder
        with contextlib.suppress(OSError):  # Reading the source reports that later.
            return read_project(folder, str(folder)).metadata.name
    return spec.name


def _name_of(request: PackageRequest, options: RunOptions, reporter: Reporter) -> str:
    """The name to declare a path or a URL under: that of its recipe, or else the one that it installs under."""
    with workspace(reporter) as work:
        context = read_environment(replace(options, ignore_installed=True, no_deps=True), work, reporter)
        plan = plan_package(request, context)
        if plan.source.recipe.distributions:
            return plan.name
        # Its setup.py computes the name. A backend that has no hook for metadata must build the wheel to tell it.
        plan = fetch_tools(plan, context)
        with checking_torch(context.target, work, needed=plan.source.project.uses_torch):
            metadata = ask_metadata(plan, prepare_build(plan, Overlay(), context)[0])
        name = metadata.name if metadata else None
        return name or first_verified(plan, Overlay(), context, trust_cache=False).spec.distribution.name


def _with_version(request: PackageRequest, spec: PackageSpec, options: RunOptions, reporter: Reporter) -> PackageSpec:
    """Give a bare name from the index the range from its newest sdist on. A declaration of one needs a version."""
    if spec.recipe or spec.location or spec.specifier:
        return spec
    with workspace(reporter) as work:
        source = read_source(replace(request, no_binary=True), read_environment(options, work, reporter))
        return replace(spec, specifier=SpecifierSet(f">={Version(source.project.metadata.version or '0').public}"))


def _table_of(document: tomlkit.TOMLDocument, name: str) -> Any:
    """The package's table, which is made if the package is not declared yet."""
    declared = document.get("tool", {}).get("extinstall", {}).get("packages", {})
    key = next((key for key in declared if canonicalize_name(key) == name), name)
    return table_at(document, "tool", "extinstall", "packages", key)


def declare(
    document: tomlkit.TOMLDocument, name: str, request: PackageRequest, spec: PackageSpec, project: Path
) -> None:
    """Write what the request gives into the package's table. Its features and variables add to those there."""
    table = _table_of(document, name)
    location, earlier = spec.location, [] if request.exact else table.get("features", [])
    values = {
        "source": _source(location, project) if location else None,
        "ref": location.ref if location else request.ref,
        "version": None if location else str(spec.specifier),
        "features": list(dict.fromkeys(map(feature_name, [*earlier, *request.features]))),
        "patches": [_path(os.path.expanduser(file), project) for file in request.patches],
        "build-options": list(request.build_options),
        "config-settings": list(request.config_settings),
        "expect": list(request.expect),
        "editable": request.editable,
    }
    if not (spec.recipe or location or spec.specifier or {"source", "version"} & set(table)):
        values["version"] = ">=0"  # It says that the index's package is meant, and no recipe is misspelt.
    if values["ref"] and not (location or spec.specifier):  # Another ref of the declared source.
        values["source"] = table.get("source")
    replaced = [*(_REVISION if any(map(values.get, _REVISION)) else ()), *(["features"] if request.exact else ())]
    for key, value in values.items():
        written = key.replace("-", "_") if key.replace("-", "_") in table else key
        if value and table.get(written) != value:
            table[written] = value
        elif not value and key in replaced:
            table.pop(written, None)
    if request.env:
        if "env" not in table:
            table["env"] = tomlkit.inline_table()
        table["env"].update(request.env)


def _source(location: Location, project: Path) -> str:
    """The `source` key for this place, without its ref."""
    options = [f"subdirectory={quote(location.subdirectory)}"] if location.subdirectory else []
    options += ["=".join(location.hash)] if location.hash else []
    if location.is_local and not options and (location.kind != "git" or location.ref):
        return _path(location.where, project)
    return ("git+" if location.kind == "git" else "") + location.url + (f"#{'&'.join(options)}" if options else "")


def _path(path: str, project: Path) -> str:
    """A path from the project's folder, so that it holds in any clone."""
    relative = os.path.relpath(path, project)
    return relative if relative.split(os.sep)[0] in (".", "..") else f"./{relative}"


def _advise(names: Sequence[str], file: Path, uv_project: UvProject | None, reporter: Reporter) -> None:
    """Say what is left for the user to do, so that their own installer keeps the packages."""
    config = read_config(file)
    for package in (item for item in (project_packages(config) if config else ()) if item.name in names):
        if uv_project and not package.is_wrapped:
            message = f"{package.name} has no wrapper, so a plain `uv sync` removes or replaces it."
            fix = "Use `uv sync --inexact`, and then `extinstall sync`."
            reporter.finding(Finding("usage", message, fix, severity="warning"))
        elif package.is_wrapped and not uv_project:
            message = f"For pip to build {package.name}, add its wrapper to your requirements file."
            reporter.finding(Finding("usage", message, "", (f"./{WRAPPERS / package.name}",), "note"))
