"""Build a wheel, and work out what it must hold and what its build read."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Mapping, Sequence

from extinstall._util.files import copy_atomically
from extinstall._util.storage import cache_dir
from extinstall.build.build_env import BuildEnv
from extinstall.build.leave_copy import InTree, leave_copy
from extinstall.build.observe.compiles import failed_sources
from extinstall.build.observe.inputs import (
    Observation,
    named_variables,
    record_inputs,
    surroundings_of,
    unobserved_parts,
)
from extinstall.build.observe.links import compiled_files
from extinstall.build.run_pip import PipRun, run_pip
from extinstall.environment.distributions import project_of
from extinstall.model.inputs import GIT_STATE, SOURCE_FOLDER, UNOBSERVED, Input, Inputs, has_input
from extinstall.model.receipt import is_library
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, Reporter
from extinstall.source.submodules import empty_submodules, has_fetched_submodules

#: We may set these, but to values that follow from the shell's, so they still count as inputs.
_DERIVED_FROM_THE_SHELL = ("CC", "CXX", "NVCC_CCBIN", "CPATH")


@dataclass(frozen=True)
class BuiltWheel:
    wheel: Path
    #: Each module that setup.py set out to build, and whether it has a .cu file.
    declared: Mapping[str, bool] = field(default_factory=dict)
    #: The prefix of the environment that built the wheel, which its RPATHs may name.
    prefix: Path | None = None
    #: The build log; None if the wheel was not built in this run.
    log: Path | None = None
    #: Some file was compiled with trimmed headers.
    trimmed: bool = False
    #: The download URL, if upstream built the wheel.
    url: str | None = None
    #: What its build looked at besides the source; None if that is not known.
    inputs: Inputs | None = None
    #: The shell's variables that its build asked for by name.
    variables: Sequence[str] = ()
    #: The project's files that did not compile, though the build carried on.
    failed_sources: Sequence[str] = ()
    #: The base names of the native files that its build made; None if that is not known.
    compiled: list[str] | None = None
    in_tree: InTree = field(default_factory=InTree)

    @property
    def distribution(self) -> str:
        return project_of(self.wheel.name)


def build_wheel(plan: Plan, build_env: BuildEnv, dependencies: Sequence[Path], reporter: Reporter) -> BuiltWheel:
    """Run `pip wheel` on the private copy of the source. `dependencies` are the staged folders of what it will need."""
    run = run_pip(plan, build_env, reporter)
    for why, name in {rule.why: rule.name for rule in run.ports}.items():
        reporter.finding(Finding("ported", f"The port {name} was applied: {why}.", severity="note"))
    modules, trace = _required_modules(plan, run, reporter), build_env.observer.trace()
    in_tree = leave_copy(plan, run.wheel, trace.begun, reporter)
    compiled = compiled_files(trace, run.wheel, plan.source.tree, in_tree.outputs)
    prefix, tally = plan.target.prefix, run.tally
    built = BuiltWheel(run.wheel, modules, prefix, run.log, tally.trimmed, compiled=compiled, in_tree=in_tree)

    unfetched = [] if plan.source.recipe.shipped else empty_submodules(plan.source)
    known = [Input("port", rule.name) for rule in run.ports]
    known += [SOURCE_FOLDER] if in_tree.names_the_folder else []
    known += [GIT_STATE] if has_fetched_submodules(plan.source) else []  # The commit decides the submodules' commits.
    known += [UNOBSERVED] if unfetched else []  # The next fetch may work, and give the build more to read.
    still_inputs = {*_DERIVED_FROM_THE_SHELL, *(plan.request.earlier_variables.keys() - plan.env.keys())}
    seen = Observation(trace, set(run.variables) - still_inputs, tally.include_folders, known)
    around = surroundings_of(plan, built.distribution, build_env.staged)
    inputs = record_inputs(plan, seen, around, build_env.layer, dependencies)
    if has_input(inputs, UNOBSERVED) and not unfetched:
        message = f"Not all that the build of {plan.name} read could be observed, so every install builds it again."
        reporter.finding(Finding("cache-unusable", message, "", tuple(unobserved_parts(trace)), "note"))
    failed = failed_sources(trace, plan.source)
    return replace(built, inputs=inputs, variables=named_variables(plan, seen), failed_sources=failed)


def _required_modules(plan: Plan, run: PipRun, reporter: Reporter) -> dict[str, bool]:
    """The modules that the wheel must hold, and whether each has a .cu file.

    They are those that any run of setup() began to compile. One that was declared and never begun is left out on
    purpose, as a module for another platform is, unless it holds the CUDA code that was asked for.
    """
    begun = run.begun
    modules = {name: any(path.endswith(".cu") for path in files) for name, files in {**run.declared, **begun}.items()}
    with zipfile.ZipFile(run.wheel) as bundle:
        present = {name.partition(".")[0].replace("/", ".") for name in bundle.namelist() if is_library(name)}
    for name in modules.keys() - present:  # A build may move a module into a package, where the plan expects it.
        if moved := next((full for full in plan.expects if full in present and full.endswith(f".{name}")), None):
            modules[moved] = modules.pop(name)
    wants_cuda = any(feature.kernels for feature in plan.features)
    skipped = [name for name, cuda in modules.items() if name not in {*begun, *present} and not (cuda and wants_cuda)]
    if skipped and len(skipped) < len(modules):
        message = f"The setup.py of {plan.name} declares {', '.join(skipped)}, and chose not to compile that here."
        reporter.finding(Finding("usage", message, "If you need a module, name it with --expect.", severity="note"))
        return {name: cuda for name, cuda in modules.items() if name not in skipped}
    return modules


def keep_for_study(built: BuiltWheel) -> list[str]:
    """Copy a refused wheel into the cache, and return the lines that tell the user where it and its log are.

    Its build may have taken half an hour, so the latest wheel of each name is kept.
    """
    if built.log is None:
        return []
    kept = cache_dir("refused") / built.wheel.name
    copy_atomically(built.wheel, kept)
    return [f"log: {built.log}", f"wheel: {kept}"]
