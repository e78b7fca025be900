"""The pip command of a build, and the variables that it runs with."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from extinstall._target import SCRIPTS
from extinstall.plan.model import Plan, Toolchain
from extinstall.probe.compilers import DEFAULT
from extinstall.probe.machine import build_path
from extinstall.probe.target import READ_ONLY
from extinstall.provision.cuda_home import write_script
from extinstall.provision.layer import Layer
from extinstall.source.git import GIT_ENV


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


def chosen_variables(plan: Plan, cuda_home: Path | None) -> dict[str, str | None]:
    """The variables that carry the plan's decisions."""
    return {**plan.env, "MAX_JOBS": str(plan.jobs), **toolchain_variables(plan.toolchain, cuda_home)}


def build_variables(plan: Plan, layer: Layer, work: Path) -> dict[str, str | None]:
    """Those, and the ones that put the build layer, the hook and the job slots in place."""
    environ = {**os.environ, **plan.request.env}
    programs = [*([layer.cuda_home / "bin"] if layer.cuda_home else []), *layer.programs]
    (work / "tmp").mkdir(exist_ok=True)
    env = {
        **READ_ONLY,
        **GIT_ENV,
        **chosen_variables(plan, layer.cuda_home),
        "PATH": os.pathsep.join([*map(str, programs), build_path(plan.target, environ)]),
        "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, layer.python_path), environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "TMPDIR": str(work / "tmp"),  # What a killed compiler leaves goes with the scratch folder.
        "EXTINSTALL_HOOK": json.dumps({"declared": str(work / "declared.json"), "side_by_side": plan.side_by_side}),
    }
    if layer.cuda_home:
        env["CUDA_PATH"] = str(layer.cuda_home)
        env["PYTORCH_NVCC"] = plan.request.env.get("PYTORCH_NVCC")  # An inherited one may be another toolkit's.
    if plan.request.no_cache:
        env.update(CCACHE_DISABLE="1", SCCACHE_RECACHE="1")  # torch uses either if it is on PATH.
    if plan.source.project.uses_torch and not plan.request.stock:
        env.update(_launchers(plan, layer, work))
    return env


def _launchers(plan: Plan, layer: Layer, work: Path) -> dict[str, str]:
    folder = work / "launchers"
    (folder / "slots").mkdir(parents=True, exist_ok=True)
    launch = [sys.executable, "-I", "-S", str(SCRIPTS / "launcher.py"), str(folder / "slots"), str(plan.jobs)]
    env, compiler = {}, plan.toolchain.compiler
    if plan.side_by_side and compiler:
        # torch judges a compiler by its name, so the launcher takes the real one's.
        name = Path([word for word in compiler.cxx if not word.startswith("-")][-1]).name
        env["CXX"] = str(write_script(folder / name, [*launch, "", *compiler.cxx]))
        env["TORCH_NO_COMPILER_WRAPPER"] = "1"
    if layer.cuda_home and "PYTORCH_NVCC" not in plan.request.env:
        gencode = " ".join(flag for arch in plan.archs for flag in arch.gencode)
        nvcc = str(layer.cuda_home / "bin" / "nvcc")
        env["PYTORCH_NVCC"] = str(write_script(folder / "nvcc", [*launch, gencode, nvcc]))
    return env
