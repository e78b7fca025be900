"""Whether a wheel of upstream's may stand in for the build, and which."""

from __future__ import annotations

import re
from typing import Collection, Sequence

from extinstall.environment.model import Environment, release
from extinstall.model.recipe import Feature
from extinstall.model.request import Request
from extinstall.plan.features import with_needs
from extinstall.plan.variables import COMPILER_VARIABLES
from extinstall.source.fetch import Source


def upstream_wheel_url(
    request: Request, source: Source, features: Sequence[Feature], target: Environment, inherited: Collection[str]
) -> str | None:
    """Only for a release as upstream builds it: its default features, no settings, and a released torch."""
    recipe, version, torch = source.recipe, source.project.metadata.version, target.torch
    if recipe.wheel is None or source.location.kind != "index" or version is None or torch is None:
        return None
    if any((request.no_binary, request.digest, request.stock, request.editable, request.env, request.build_options)):
        return None
    # The compiler's own variables are set in every conda shell, and say nothing of this package.
    if request.cuda_home is not None or any(name not in COMPILER_VARIABLES for name in inherited):
        return None
    if tuple(features) != with_needs((item.name for item in recipe.features.values() if item.default), recipe.features):
        return None
    # A vendor's or a nightly torch has the number of a release, and other symbols.
    if torch.cuda is None or torch.cxx11_abi is None or not re.fullmatch(r"[\d.]+(\+cu\d+)?", torch.version):
        return None
    python = re.match(r"\.cpython-(\d+)-", target.suffixes[0])  # Not a free-threaded or a debug build.
    if python is None:
        return None
    number, cuda = release(torch.version), release(torch.cuda)
    return recipe.wheel.format(
        version=version,
        torch=number,
        torch_major=number.major,
        torch_minor=number.minor,
        cuda_major=cuda.major,
        cuda_minor=cuda.minor,
        cxx11_abi=str(torch.cxx11_abi).upper(),
        python=f"cp{python[1]}",
        machine=target.markers["platform_machine"],
    )
