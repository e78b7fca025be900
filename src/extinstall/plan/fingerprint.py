"""The tools and packages that shape a wheel's binaries. With the `BuildIdentity`, they make its key in the cache.

What else a build read is listed in its entry, and compared before the entry is used. Nothing that only says where
a build ran is in the key, so other environments and machines get the same one.
"""

from __future__ import annotations

import re
from typing import Any, Sequence

from packaging.utils import canonicalize_name

from extinstall.__about__ import __version__
from extinstall._util.hashing import json_digest
from extinstall._util.process import Variables
from extinstall.environment.distributions import Distribution
from extinstall.environment.model import Environment
from extinstall.model.versions import applicable
from extinstall.plan.model import Plan
from extinstall.plan.requirements import stated_build_requirements
from extinstall.plan.variables import inherited_variables, watched_variables
from extinstall.toolchain.activate import without_flags

#: A setup.py that uses one of these names may build for the GPU that it sees.
_ASKS_THE_GPU = {"is_available", "get_device_capability", "get_device_properties", "device_count"}
#: Left out of the key's build requirements: torch has an entry of its own, and the others only drive the build.
_PACKAGING = {"torch", "setuptools", "wheel", "pip", "ninja", "packaging"}


def wheel_key(plan: Plan, staged: Sequence[Distribution] = ()) -> str:
    """The key of the plan's wheel. `staged` are the earlier packages of the command, which its build can import."""
    source, target = plan.source, plan.target
    asks_the_gpu = source.recipe.generic and not _ASKS_THE_GPU.isdisjoint(source.project.setup.words)
    fingerprint = {
        "extinstall": __version__,
        "inputs": "observed",  # An entry that does not list its inputs must not be found.
        "recipe": source.recipe.digest,
        "archs": list(map(str, plan.archs)),
        "python": target.suffixes[0],
        "torch": _torch(target) if source.project.uses_torch else None,
        "build requirements": _build_requirements(plan, staged),
        "gpus": sorted({gpu.capability for gpu in target.gpus}) if asks_the_gpu else None,
        "toolchain": toolchain_key(plan),
        "variables": _without_prefix(plan.env, target),
    }
    return plan.identity.cache_key(source.commit, fingerprint)


def toolchain_key(plan: Plan) -> str:
    """A digest of the compilers, the platform, and the variables that reach the compilers."""
    compiler, toolkit = plan.toolchain.compiler, plan.toolchain.toolkit
    target, machine = plan.target, plan.facts.machine
    commands = (compiler.cxx, compiler.cc) if compiler else ()
    words = (word for command in commands for word in command[len(without_flags(command)) :])
    flags = [word.replace(f"{target.prefix}/", "$PREFIX/") for word in words]
    variables = {**inherited_variables(watched_variables((), plan.env), plan.facts.environ), **plan.request.env}
    settings = [*flags, *variables.values(), *plan.request.build_arguments, *plan.source.project.setup.words]
    return json_digest(
        {
            "compiler": [compiler.identity, flags] if compiler else None,
            "toolkit": [toolkit.build, dict(plan.facts.nvidia_packages)] if toolkit else None,
            "platform": machine.platform,
            "cpu": machine.cpu if any(re.search(r"-m(arch|cpu|tune)=native", text) for text in settings) else None,
            "variables": _without_prefix(variables, target),
        }
    )


def _torch(target: Environment) -> list[Any]:
    """Identify this build of torch. Library sizes tell two builds of one commit apart where no hashes are recorded."""
    torch, listed = target.torch, target.distributions.get("torch")
    assert torch is not None
    hashes = {name: value for name, value in listed.files.items() if name.startswith("torch/lib/")} if listed else {}
    return [torch.version, torch.commit, torch.cuda, torch.cxx11_abi, hashes, torch.library_sizes]


def _build_requirements(plan: Plan, staged: Sequence[Distribution]) -> dict[str, object]:
    """The build of each requirement that can bring headers or libraries, or generate code, as NumPy and Cython do."""
    project, recipe, target = plan.source.project, plan.source.recipe, plan.target
    linked = applicable((line for feature in plan.features for line in feature.needs_installed), target.markers)
    stated = (item.name for item in (*stated_build_requirements(project, recipe, target), *linked))
    own = {*recipe.distributions, *project.packages}
    names = {str(canonicalize_name(name)) for name in (*stated, *project.setup.imports)} - _PACKAGING - own
    found = {name: _build_of(item) for name, item in target.distributions.items() if name in names}
    found.update({canonicalize_name(item.name): str(item) for item in plan.build_requires})
    found.update({item.name: _build_of(item) for item in staged if item.name in names})
    return {name: build for name, build in found.items() if name in names}


def _build_of(distribution: Distribution) -> object:
    """A requirement's version or, if extinstall built it, its source and settings: those vary within a version."""
    receipt = distribution.receipt
    if receipt is None:
        return distribution.version
    patches = (item["sha256"] for item in receipt.patches or ())
    settings = [receipt.build_options, receipt.env, *patches, *(receipt.config_settings or ())]
    return [receipt.source.get("digest"), sorted(receipt.features), *settings]


def _without_prefix(variables: Variables, target: Environment) -> dict[str, str | None]:
    """The variables with the environment's path replaced by $PREFIX, since conda's CFLAGS hold that path."""
    prefix = f"{target.prefix}/"
    return {name: value and value.replace(prefix, "$PREFIX/") for name, value in variables.items()}
