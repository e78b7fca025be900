"""Everything that decides a wheel's binaries, and nothing that only says where they were built."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall import __version__
from extinstall._util.storage import file_sha256
from extinstall.environment.distributions import Distribution, applicable
from extinstall.environment.model import Environment
from extinstall.model.receipt import read_receipt
from extinstall.plan.model import Plan
from extinstall.plan.requirements import stated_build_requirements

#: A setup.py that has one of these may build for the GPU that it sees.
_ASKS_THE_GPU = {"is_available", "get_device_capability", "get_device_properties", "device_count"}
_PACKAGING = {"torch", "setuptools", "wheel", "pip", "ninja", "packaging"}


def wheel_key(plan: Plan, beside: Sequence[Distribution] = ()) -> str:
    """`beside` are the packages that are installed together with it, and that its build can import."""
    source, recipe, target = plan.source, plan.source.recipe, plan.target
    return _digest(
        {
            "extinstall": __version__,
            "recipe": file_sha256(recipe.file) if recipe.file else None,
            "source": [source.digest, source.location.subdirectory, source.commit],
            "features": sorted(feature.name for feature in plan.features),
            "flags": plan.request.build_options,
            "stock": plan.request.stock,
            "archs": list(map(str, plan.archs)),
            "python": target.suffixes[0],
            "torch": _torch(target) if source.project.uses_torch else None,
            "build requirements": _build_requirements(plan, beside),
            "gpus": sorted({gpu.capability for gpu in target.gpus}) if _sees_gpus(plan) else None,
            "toolchain": toolchain_key(plan),
            "variables": _without_prefix(plan.env, target),
        }
    )


def toolchain_key(plan: Plan) -> str:
    """The compilers, the platform, and the variables that reach them."""
    compiler, cuda, target = plan.toolchain.compiler, plan.cuda, plan.target
    flags = [word for word in (*compiler.cxx, *compiler.cc) if word.startswith("-")] if compiler else []
    variables = {**plan.inherited, **plan.request.env}
    settings = [*flags, *variables.values(), *plan.request.build_options, *plan.source.project.setup.words]
    wheels = (item.name for item in target.closure([Requirement("torch")]) if item.name.startswith("nvidia"))
    return _digest(
        {
            "compiler": [compiler.identity, flags] if compiler else None,
            "toolkit": [cuda.toolkit.build, {name: target.version_of(name) for name in wheels}] if cuda else None,
            "platform": [os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")],
            "cpu": _cpu() if any(re.search(r"-m(arch|cpu|tune)=native", text) for text in settings) else None,
            "variables": _without_prefix(variables, target),
        }
    )


def _torch(target: Environment) -> list[Any]:
    """Two builds of one commit differ in their libraries, whose sizes tell where no hashes are recorded."""
    torch, listed = target.torch, target.distributions.get("torch")
    assert torch is not None
    hashes = {name: value for name, value in listed.files.items() if name.startswith("torch/lib/")} if listed else {}
    sizes = {path.name: path.stat().st_size for path in torch.root.glob("lib/*.so") if path.is_file()}
    return [torch.version, torch.commit, torch.cuda, torch.cxx11_abi, hashes, sizes]


def _build_requirements(plan: Plan, beside: Sequence[Distribution]) -> dict[str, object]:
    """Those that can bring headers or libraries, or generate code, as NumPy and Cython do."""
    project, recipe, target = plan.source.project, plan.source.recipe, plan.target
    linked = applicable((line for feature in plan.features for line in feature.needs_installed), target.markers)
    stated = (item.name for item in (*stated_build_requirements(project, recipe, target), *linked))
    own = {*recipe.distributions, *project.packages}
    names = {str(canonicalize_name(name)) for name in (*stated, *project.setup.imports)} - _PACKAGING - own
    found = {name: _build_of(item) for name, item in target.distributions.items() if name in names}
    found.update({canonicalize_name(item.name): str(item) for item in plan.build_requires})
    found.update({item.name: _build_of(item) for item in beside if item.name in names})
    return {name: build for name, build in found.items() if name in names}


def _build_of(distribution: Distribution) -> object:
    """One that extinstall built can change, and keep its version."""
    with contextlib.suppress(ValueError):
        receipt = read_receipt(distribution)
        if receipt:
            return [receipt.source.get("digest"), sorted(receipt.features), receipt.build_options, receipt.env]
    return distribution.version


def _sees_gpus(plan: Plan) -> bool:
    return plan.source.recipe.generic and not _ASKS_THE_GPU.isdisjoint(plan.source.project.setup.words)


def _without_prefix(variables: Any, target: Environment) -> dict[str, str | None]:
    """conda's CFLAGS name the environment."""
    prefix = f"{target.prefix}/"
    return {name: value and value.replace(prefix, "$PREFIX/") for name, value in variables.items()}


def _cpu() -> list[str]:
    text = Path("/proc/cpuinfo").read_text(errors="replace")
    return sorted(set(re.findall(r"^(?:flags|Features|model name|CPU part)\s*: (.*)", text, re.M)))


def _digest(parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
