"""The pip command of a build, and the variables that it runs with."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Mapping

from extinstall._util.storage import is_safe_in_builds, key_of
from extinstall.build.build_env import BuildEnv
from extinstall.environment.model import READ_ONLY
from extinstall.plan.model import Plan, Toolchain
from extinstall.source.git import GIT_ENV
from extinstall.toolchain.compilers import DEFAULT, script_name
from extinstall.toolchain.cuda_home import write_script


def pip_command(plan: Plan, output: str) -> list[str]:
    """Run in the source tree. No index, no cache and no user setting can change what it builds."""
    return [
        *(
            str(plan.target.python),
            "-m",
            "pip",
            "wheel",
            "--verbose",
            "--isolated",
            "--disable-pip-version-check",
        ),
        *("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"),
        *plan.delivery.arguments,
        *("--wheel-dir", output, "."),
    ]


def toolchain_variables(toolchain: Toolchain, cuda_home: Path | None) -> dict[str, str]:
    env, compiler = {}, toolchain.compiler
    if toolchain.cuda:
        env["TORCH_CUDA_ARCH_LIST"] = ";".join(map(str, toolchain.cuda.archs))
    if cuda_home:
        env["CUDA_HOME"] = str(cuda_home)
    if compiler and compiler.origin != DEFAULT:  # torch hands CC to nvcc; NVCC_CCBIN is for those who call it.
        env.update(CC=compiler.cc[0], CXX=compiler.cxx[0], NVCC_CCBIN=compiler.cxx[0])
    return env


def compiler_scripts(toolchain: Toolchain, folder: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """torch takes CC and CXX as one word each and setuptools splits them, so only a plain path suits both."""
    env, compiler = {}, toolchain.compiler
    for name, command in (("CC", compiler.cc), ("CXX", compiler.cxx)) if compiler else ():
        is_named = name in environ or (compiler is not None and compiler.origin != DEFAULT)
        if is_named and (len(command) > 1 or not is_safe_in_builds(Path(command[0]))):
            script = folder / key_of(command) / script_name(command)
            script.parent.mkdir(parents=True, exist_ok=True)
            env[name] = str(write_script(script, list(command)))
    return {**env, "NVCC_CCBIN": env["CXX"]} if "CXX" in env and compiler and compiler.origin != DEFAULT else env


def chosen_variables(plan: Plan, cuda_home: Path | None) -> dict[str, str | None]:
    """The variables that carry the plan's decisions."""
    return {**plan.env, "MAX_JOBS": str(plan.jobs), **toolchain_variables(plan.toolchain, cuda_home)}


def build_variables(plan: Plan, layer: BuildEnv, work: Path) -> dict[str, str | None]:
    """Those, and the ones that put the build layer in place."""
    environ = {**os.environ, **plan.request.env}
    programs = [*([layer.cuda_home / "bin"] if layer.cuda_home else []), *layer.programs]
    imported = map(str, (*layer.python_path, *plan.target.added_path))
    (work / "tmp").mkdir(exist_ok=True)
    env = {
        **plan.request.assumed,
        **READ_ONLY,
        **GIT_ENV,
        **chosen_variables(plan, layer.cuda_home),
        **compiler_scripts(plan.toolchain, work / "compilers", environ),
        "PATH": os.pathsep.join([*map(str, programs), plan.path]),
        "PYTHONPATH": os.pathsep.join(filter(None, [*imported, environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "EXTINSTALL_HOOK": None,
        "PIP_CONFIG_FILE": os.devnull,
        "TMPDIR": str(work / "tmp"),  # What a killed compiler leaves goes with the scratch folder.
    }
    if layer.cuda_home:
        env["CUDA_PATH"] = str(layer.cuda_home)
        env["PYTORCH_NVCC"] = plan.request.env.get("PYTORCH_NVCC")  # An inherited one may be another toolkit's.
    if plan.request.no_cache:
        env.update(CCACHE_DISABLE="1", SCCACHE_RECACHE="1")  # torch uses either if it is on PATH.
    return env
