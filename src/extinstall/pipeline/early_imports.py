"""Find a dependency that does not import, before the compile that verification would then throw away.

It is refused only if the package's own code was seen to fail on it, and the build cannot change that. Else it gets
a warning. A dependency that importing the package does not reach is never tried.
"""

from __future__ import annotations

import json
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Mapping, Sequence

from extinstall._util import process
from extinstall._util.files import files_and_links, text_or_empty
from extinstall.diagnose.explain import cause_of
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.staging import StagedWheel
from extinstall.pipeline.context import Context
from extinstall.plan.model import Plan
from extinstall.reporting import CannotBuild, Finding
from extinstall.source.imports import Import, package_homes, unconditional_imports
from extinstall.verify.driver import names_driver_library
from extinstall.verify.forkserver import check_variables

_MISSING_LIBRARY = re.compile(r"(lib([\w+.-]+?)\.so[.\d]*): cannot open shared object")
#: The files in a traceback that only carry the import out.
_MACHINERY = re.compile(r"^<|/importlib/|/try_imports\.py$")


@dataclass(frozen=True)
class _Failure:
    """An import that failed, as environment/scripts/try_imports.py reports it."""

    error: str
    lines: Sequence[str]
    #: The file and the line of each frame of the traceback.
    frames: Sequence[Sequence[Any]]
    #: The module that was not found, if that is the error.
    missing: str | None


def require_importable(plan: Plan, staged: Sequence[StagedWheel], context: Context) -> None:
    """Try the outside imports that verification will run. `staged` are the wheels that it will see."""
    source = plan.source
    compiled = sorted({*plan.expects, *(source.project.setup.extensions if source.recipe.generic else ())})
    modules = _imported_by_verification(plan, compiled)
    homes = package_homes(source.tree, {name.partition(".")[0] for name in modules})
    modules = [name for name in dict.fromkeys(modules) if name.partition(".")[0] in homes]
    imports = [item for item in unconditional_imports(modules, homes) if item.package not in ("torch", "__future__")]
    if not imports:
        return
    job = {
        "paths": [str(site) for wheel in staged for site in wheel.sites],
        "homes": {name: str(home) for name, home in homes.items()},
        "compiled": compiled,
        "statements": list(dict.fromkeys(item.statement for item in imports)),
    }
    suspects = _suspects(imports, job, plan, context, with_torch=False)
    if suspects and source.project.uses_torch:  # That takes seconds, but verification does import torch first.
        suspects = _suspects(imports, job, plan, context, with_torch=True)
    if not suspects:
        return
    trial = _run({**job, "modules": modules, "torch": source.project.uses_torch}, context)
    if trial.get("passed"):
        return
    if trial.get("failure"):
        failure = _Failure(**trial["failure"])
        for item in (item for item in suspects if [str(item.file), item.line] in failure.frames):
            if not _build_may_cure(item, failure, trial["has_stood_in"], plan):
                raise CannotBuild.from_finding(_finding(item, failure, plan))
    finding = _finding(*next(iter(suspects.items())), plan)
    message = f"{finding.message} If that is still so after the build, the result will be refused."
    context.reporter.finding(replace(finding, message=message, severity="warning"))


def _imported_by_verification(plan: Plan, compiled: Sequence[str]) -> list[str]:
    """The Python packages around the compiled modules, and those that the recipe names."""
    recipe, project = plan.source.recipe, plan.source.project
    packages = [name.partition(".")[0] for name in compiled if "." in name]
    if recipe.generic and not project.has_project_table and "find_packages" not in project.setup.words:
        listed = (project.setup.arguments or {}).get("packages")  # Some wheels hold the compiled module alone.
        packages = [name for name in packages if isinstance(listed, (list, tuple)) and name in listed]
    return [*packages, *recipe.imports, *(name for feature in plan.features for name in feature.imports)]


def _suspects(
    imports: Sequence[Import], job: Mapping[str, object], plan: Plan, context: Context, with_torch: bool
) -> dict[Import, _Failure]:
    """The imports that fail by themselves, except for want of a GPU or of a module that the source may bring."""
    failed = _run({**job, "modules": [], "torch": with_torch}, context).get("failures", {})
    failures = {item: _Failure(**failed[item.statement]) for item in imports if item.statement in failed}
    return {
        item: failure
        for item, failure in failures.items()
        if not _needs_gpu(failure) and not (failure.missing and _source_has(failure.missing, plan))
    }


def _run(job: Mapping[str, object], context: Context) -> dict[str, Any]:
    """Run try_imports.py. The result is empty after a crash or a hang, which is left for verification to judge."""
    target, folder = context.target, Path(tempfile.mkdtemp(prefix="imports-", dir=context.work))
    (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
    command: process.Command = [target.python, SCRIPTS / "try_imports.py", folder]
    env = {**check_variables(), **target.variables}
    ended = process.run(command, env=env, cwd=folder, timeout=context.options.checks.timeout)
    return dict(json.loads(text_or_empty(folder / "result.json") or "{}")) if ended.ok else {}


def _needs_gpu(failure: _Failure) -> bool:
    return cause_of(failure.error) == "no-gpu" or any(map(names_driver_library, failure.lines))


def _source_has(name: str, plan: Plan) -> bool:
    """Whether the source has a module, a package or a library of this name, or declares it as an extension."""
    setup = plan.source.project.setup
    paths = (path.relative_to(plan.source.tree) for path in files_and_links(plan.source.tree))
    return name in setup.extensions or any(name in (path.name.partition(".")[0], *path.parts[:-1]) for path in paths)


def _build_may_cure(item: Import, failure: _Failure, has_stood_in: bool, plan: Plan) -> bool:
    """Whether the import could pass once the package is built. `has_stood_in`: a compiled module came before it."""
    if _needs_gpu(failure) or "PackageNotFoundError" in failure.error or "DistributionNotFound" in failure.error:
        return True
    if failure.missing and "." not in failure.missing:  # setup.py may compute the name of a module that it builds.
        return True
    if _is_from_older_copy(item, plan):
        return True
    library = _MISSING_LIBRARY.search(failure.error)
    if library and cause_of(failure.error) == "missing-system-library":
        if any(next(site.rglob(library[1]), None) for site in plan.target.sites):  # A relative RPATH may lead there.
            return True
        names = (library[2], f"lib{library[2]}")
        return has_stood_in and any(x in plan.source.project.setup.words or _source_has(x, plan) for x in names)
    # A compiled module brings libraries and symbols into the process.
    return has_stood_in and bool(library or "undefined symbol" in failure.error)


def _is_from_older_copy(item: Import, plan: Plan) -> bool:
    """Whether the import is of another top-level module of the package itself, and found one that is to be replaced."""
    own = item.file.relative_to(plan.source.tree).parts
    tops = ({name.partition("/")[0].partition(".")[0] for name in copy.files} for copy in plan.target.copies)
    return any({item.package, own[own[0] == "src"]} <= names for names in tops)


def _finding(item: Import, failure: _Failure, plan: Plan) -> Finding:
    summary = failure.error.splitlines()[0][:300]
    message = f"{plan.name} imports {item.module}, which fails here: {summary.rstrip('.')}."
    place = f"{item.file.relative_to(plan.source.tree)}:{item.line}: {item.statement}"
    raised = [f"raised in {file}:{line}" for file, line in failure.frames if not _MACHINERY.search(file)]
    evidence = (place, *raised[-1:])
    library = _MISSING_LIBRARY.search(failure.error)
    if library and cause_of(failure.error) == "missing-system-library":
        fix = f"Install the system's package that holds {library[1]}; `apt-file search {library[1]}` finds its name."
        return Finding("missing-system-library", message, fix, evidence)
    fix = f"Install a version of {item.package} for which `python -c '{item.statement}'` works."
    if failure.missing and "." not in failure.missing:
        fix = f"Install the package that holds {failure.missing}."
    return Finding("import-failed", message, fix, evidence)
