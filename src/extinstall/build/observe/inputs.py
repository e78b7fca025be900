"""Turn the trace of a finished build into its inputs, each with the state that the build saw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Collection, Iterator, Sequence

from extinstall._util.elf import is_static
from extinstall._util.files import file_stamp
from extinstall._util.session import settings_in
from extinstall.build.observe.compiles import had_cache_hits
from extinstall.build.observe.paths import PathSorter
from extinstall.build.observe.programs import DRIVER
from extinstall.build.observe.surroundings import PATH_KINDS, Surroundings
from extinstall.build.observe.trace import Trace
from extinstall.build.observe.variables import variables_read
from extinstall.model import inputs as known
from extinstall.model.inputs import OR, Input, Inputs
from extinstall.plan.model import Plan
from extinstall.plan.variables import COMPILER_VARIABLES

#: They drive the build, or are part of the toolkit. Which version is here calls for no new build.
_NOT_INPUTS = {
    *("pip", "setuptools", "distutils", "_distutils_hack", "pkg_resources", "wheel", "packaging", "ninja"),
    *("nvidia", "extinstall", "sitecustomize", "__main__"),
}
_CHANGED_MEANWHILE = "changed during the build"


@dataclass(frozen=True)
class Observation:
    """What was seen of a build."""

    trace: Trace
    #: The variables that extinstall set or removed, so that their values in the shell did not matter.
    overridden: Collection[str]
    #: Folders in which the object cache's hits would have looked for headers.
    include_folders: Collection[Path] = ()
    #: The inputs that extinstall knows of without the trace, such as the ports that it applied.
    known: Collection[Input] = ()


def surroundings_of(plan: Plan, name: str, staged: Sequence[Path]) -> Surroundings:
    """The surroundings of a build of `plan`, which makes the distribution `name`."""
    location, features = plan.source.location, [feature.name for feature in plan.features]
    folder = Path(location.where) if location.kind == "folder" else None
    return Surroundings(
        plan.target, plan.facts.environ, plan.request, plan.source.recipe, features, folder, name, staged
    )


def record_inputs(
    plan: Plan, seen: Observation, around: Surroundings, build_only: Sequence[Path], dependencies: Sequence[Path]
) -> Inputs:
    """Each input with its state. The folders are those of the build requirements, and of the staged dependencies."""
    in_build = replace(around, staged=[*build_only, *around.staged])
    with_dependencies = replace(around, staged=[*dependencies, *around.staged])
    inputs: Inputs = {}
    sorter = PathSorter(plan, seen.trace)
    written = sorter.installed_on_the_side()
    for item in sorted({*_inputs(plan, seen, sorter), *(Input("file", path) for path in written)}):
        if item.kind in PATH_KINDS:
            is_others = Path(item.name).is_file() and item.name not in written
            stamp = file_stamp(item.name) if is_others else None
            item = item._replace(name=around.portable(item.name))
            state = _CHANGED_MEANWHILE if stamp and stamp[-1] >= seen.trace.begun else around.state(item)
        else:
            state = around.state(item)
        if item.kind in ("package", "distribution") and in_build.state(item) != state:
            # A build requirement hid what the target has. That still holds if the target gets it as a dependency.
            state = OR.join(sorted({str(view.state(item)) for view in (around, in_build, with_dependencies)}))
        inputs.setdefault(item.kind, {})[item.name] = state or ""
    return inputs


def named_variables(plan: Plan, seen: Observation) -> list[str]:
    """The shell's variables that the build asked for by name, whether they are set or not.

    The compilers' own always count, since no compiler runs for a file that is in the object cache.
    """
    return sorted({*variables_read(seen.trace, plan.source.top).named, *COMPILER_VARIABLES}.difference(seen.overridden))


def unobserved_parts(trace: Trace) -> list[str]:
    """What kept the observers from seeing all of the build; empty if nothing did."""
    programs = (Path(path) for path in sorted(trace.values("exec")))
    static = [
        f"{path} is linked statically" for path in programs if not DRIVER.fullmatch(path.name) and is_static(path)
    ]
    return static if trace.is_whole else ["the observer could not be compiled or loaded, or could not write its log"]


def _inputs(plan: Plan, seen: Observation, sorter: PathSorter) -> Iterator[Input]:
    trace = seen.trace
    yield from (known.RECIPE, known.BUILD_OPTIONS, *([known.PROCESSOR] if trace.of("native") else []))
    yield from seen.known
    yield from (Input("variable", name) for name in (*named_variables(plan, seen), *plan.request.env))
    found = {
        *sorter.inputs(),
        *sorter.trees(seen.include_folders if had_cache_hits(trace) else ()),
        *(Input("package", name) for name in trace.values("import") if name.isidentifier()),
        *(Input("distribution", name) for name in trace.values("distribution")),
    }
    found = {item for item in found if item.kind not in ("package", "distribution") or item.name not in _NOT_INPUTS}
    if plan.source.recipe.shipped and plan.source.is_upstream:
        # This build is known, and may take an hour. It is repeated for what it read, and not for what it might have.
        yield from (item for item in found if item.kind not in ("program", "status", "tree"))
        return
    yield from found
    if unobserved_parts(trace):
        yield known.UNOBSERVED
    if unobserved_parts(trace) or variables_read(trace, plan.source.top).every_setting:
        yield from (known.ALL_SETTINGS, *(Input("setting", name) for name in settings_in(plan.facts.environ)))
