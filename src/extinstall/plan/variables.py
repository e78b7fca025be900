"""The variables that a build is given, and those that it inherits."""

from __future__ import annotations

from typing import Iterator

from extinstall._util.process import Variables
from extinstall.model.request import Request
from extinstall.plan.features import Switches
from extinstall.plan.model import Cuda, Facts
from extinstall.reporting.findings import Finding
from extinstall.reporting.redaction import redact_variable
from extinstall.source.fetch import Source
from extinstall.source.setup_py import variables_read

COMPILER_VARIABLES = (
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDSHARED", "LDCXXSHARED"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"),
    *("NVCC_CCBIN", "LD_RUN_PATH", "CUDNN_HOME", "CUDNN_PATH", "CUDA_INC_PATH"),
    *("CUDAFLAGS", "CUDAHOSTCXX", "CUDAARCHS"),
    *("CMAKE_ARGS", "CMAKE_BUILD_TYPE", "CMAKE_TOOLCHAIN_FILE", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_DEFINE"),
)
#: These differ from shell to shell, and either do not shape the result or are set by us.
_INCIDENTAL_VARIABLES = ("PATH", "HOME", "PYTHONPATH", "TMPDIR", "CUDA_HOME", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST")
_GPUS = "CUDA_VISIBLE_DEVICES"


def choose_variables(
    request: Request, source: Source, switches: Switches, cuda: Cuda | None, cuda_torch: bool
) -> dict[str, str | None]:
    """An inherited switch must neither turn the build off nor add a feature that nobody asked for."""
    recipe = source.recipe
    others = [name for item in recipe.features.values() for name in item.env] if not recipe.generic else []
    env: dict[str, str | None] = dict.fromkeys([*recipe.unset, *others])
    if cuda is None and source.project.has_cuda_sources:
        env[_GPUS] = ""  # Or setup.py sees a GPU, and compiles with whatever nvcc it finds.
    return {**env, **recipe.env, **(recipe.cuda_env if cuda_torch else {}), **request.env, **switches.env}


def overridden_variables(source: Source, facts: Facts, ours: Variables) -> Iterator[Finding]:
    for name, value in ours.items() if source.wheel is None else ():
        had = facts.environ.get(name)
        if had and had != value and name != _GPUS:
            now = "is run without it" if value is None else f"sets it to {redact_variable(name, value)}"
            message = f"{name} is {redact_variable(name, had)} here, which would change the result; the build {now}."
            yield Finding("variable-overridden", message, severity="note")


def inherited_variables(source: Source, facts: Facts, ours: Variables) -> dict[str, str]:
    names = {*source.project.setup.words, *COMPILER_VARIABLES} - {*ours, *_INCIDENTAL_VARIABLES}
    return {name: facts.environ[name] for name in sorted(names) if name.isupper() and name in facts.environ}


def unused_switches(source: Source, facts: Facts, switches: Switches) -> tuple[str, ...]:
    """The flags, and then the variables, that a setup.py without a recipe reads and is not given."""
    if not source.recipe.generic:
        return ()
    setup, file = source.project.setup, source.tree / "setup.py"
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    read = variables_read(text) & setup.words  # Not those in comments.
    known = {*switches.env, *facts.environ, *COMPILER_VARIABLES, *_INCIDENTAL_VARIABLES, _GPUS}
    return (*sorted(setup.flags - set(switches.flags)), *sorted(read - known))


def unforced_cuda(source: Source, facts: Facts, switches: Switches, cuda: Cuda | None) -> Iterator[Finding]:
    """Said before the compile, which may be long and end in a refusal."""
    asks = source.recipe.generic and "is_available" in source.project.setup.words
    if asks and cuda and not facts.target.gpus and not switches.env and not switches.flags:
        yield Finding(
            "no-gpu",
            "Its setup.py asks torch whether a GPU is available. None is, so it may leave its CUDA code out.",
            "If the result is refused for that, build where a GPU is visible; or accept a CPU build with --cpp-ext.",
            severity="warning",
        )
