"""Take a wheel that was built elsewhere in place of a build."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, Mapping, Sequence

from packaging.tags import Tag, platform_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from extinstall.environment.distributions import Distribution, wheel_info
from extinstall.environment.model import Environment, Torch, release
from extinstall.environment.modules import libraries_of
from extinstall.model.archs import Arch, merged, option_archs
from extinstall.model.binary import read_binary
from extinstall.model.receipt import Receipt, read_receipt
from extinstall.model.request import Request
from extinstall.plan.requirements import require_torch
from extinstall.reporting.errors import CannotBuild
from extinstall.source.fetch import Source
from extinstall.verify.model import Binary
from extinstall.verify.spec import features_in

_FIX = "Build a wheel for this environment with `extinstall build`."


def receipt_in(source: Source) -> Receipt | None:
    """The receipt that a wheel source carries, if extinstall built it."""
    if source.wheel is None:
        return None
    try:
        return read_receipt(_distribution(source))
    except ValueError as error:
        message = f"The receipt in {source.wheel.name} cannot be read: {error}."
        raise CannotBuild("bad-receipt", message, "Build the wheel again.") from error


def wheel_features(source: Source) -> tuple[str, ...]:
    receipt = receipt_in(source)
    return tuple(receipt.features if receipt else features_in(source.recipe, libraries_of(_distribution(source))))


def require_fitting_wheel(source: Source, target: Environment, request: Request) -> None:
    """Refuse a wheel that was built for another Python, torch or GPU. What only loading can show is left to that."""
    assert source.wheel is not None
    name = source.wheel.name
    try:
        tags = parse_wheel_filename(name)[3]
    except (InvalidWheelFilename, ValueError) as error:
        raise CannotBuild("wheel-mismatch", f"{name} is not a wheel's name.", "Give it its original name.") from error
    if not any(_fits(tag, target) for tag in tags):
        raise CannotBuild("wheel-mismatch", f"{name} is not for Python {target.python_version} on this platform.", _FIX)
    receipt, binaries = receipt_in(source), list(_binaries(source))
    if any(binary.uses_torch for binary in binaries):
        require_torch(target, name)
    if receipt and receipt.torch and target.torch:
        _require_same_torch(name, receipt.torch, target.torch)
    _require_device_code(name, merged(arch for binary in binaries for arch in binary.archs), target, request)


def _require_same_torch(name: str, built: Mapping[str, Any], have: Torch) -> None:
    """One version can have several builds: a vendor's, a distribution's, one for each CUDA."""
    if built.get("version") != have.version:
        message = f"{name} was built for torch {built.get('version')}, and the target has another: {have.version}."
        raise CannotBuild("torch-mismatch", message, _FIX)
    for key, code, what in (
        ("cxx11_abi", "cxx-abi-mismatch", "C++ ABI"),
        ("cuda", "torch-mismatch", "CUDA"),
        ("commit", "torch-mismatch", "commit"),
    ):
        then, now = built.get(key), getattr(have, key)
        if then != now and (key == "cuda" or None not in (then, now)):  # The others may be unknown.
            message = f"{name} was built for a torch {have.version} with another {what} than the target's."
            raise CannotBuild(code, message, _FIX, [f"wheel: {key} {then}", f"target: {key} {now}"])


def _require_device_code(name: str, archs: Sequence[Arch], target: Environment, request: Request) -> None:
    """For the visible GPUs and for --arch, which is how a machine without a GPU says what the wheel is meant for."""
    gpus = () if request.checks.portable else target.gpus
    due = {gpu.capability: f"the {gpu.name} ({Arch(gpu.capability)})" for gpu in gpus}
    due.update({arch.capability: f"arch {Arch(arch.capability)}" for arch in option_archs(request.arch)})
    lacking = [capability for capability in due if not any(arch.runs_on(capability) for arch in archs)]
    if archs and lacking:
        wanted = ",".join(map(str, merged([*archs, *map(Arch, lacking)])))
        message = f"{name} has device code for {' '.join(map(str, archs))}, and none for {due[lacking[0]]}."
        raise CannotBuild("no-kernel-image", message, f"Build it again with --arch {wanted}.")


def _binaries(source: Source) -> Iterator[Binary]:
    for module, path in libraries_of(_distribution(source)).items():
        with contextlib.suppress(OSError, ValueError):  # Verification says what is wrong with such a file.
            yield read_binary(module, path)


def _distribution(source: Source) -> Distribution:
    return wheel_info([source.tree])[0]


def _fits(tag: Tag, target: Environment) -> bool:
    """The target runs on this machine, so its platforms are ours: the processor, the C library and its version."""
    minor = release(target.python_version).minor
    digits = tag.interpreter[3:]
    free_threaded = f"cpython-3{minor}t" in target.suffixes[0]
    if tag.abi == "none" or (tag.abi == "abi3" and not free_threaded):
        python = tag.interpreter[:3] in ("py3", "cp3") and (not digits.isdecimal() or int(digits) <= minor)
    else:
        python = (tag.interpreter, tag.abi) == (f"cp3{minor}", f"cp3{minor}{'t' * free_threaded}")
    return python and tag.platform in ("any", *platform_tags())
