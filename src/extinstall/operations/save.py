"""Save a verified wheel into the folder that `build` was given, with a label if one is asked for."""

from __future__ import annotations

import tempfile
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from extinstall._util.files import atomic_path, copy_atomically
from extinstall._util.wheel_file import info_folder
from extinstall.environment.staging import stage_wheel
from extinstall.model.archs import Arch, Device, unique_archs
from extinstall.model.label import label_for, label_wheel
from extinstall.model.receipt import FILE_NAME, Receipt, add_receipt, parse_receipt
from extinstall.model.results import PackageResult, ResultRefused
from extinstall.model.torch import Torch, compare_torch
from extinstall.pipeline.context import Context
from extinstall.pipeline.overlay import StagedPackage
from extinstall.reporting import Finding
from extinstall.verify.checks import verify
from extinstall.verify.inventory import take_inventory
from extinstall.verify.model import VerifySpec
from extinstall.verify.spec import spec_of_installed


def save_wheel(package: StagedPackage, output: Path, context: Context) -> tuple[Path, PackageResult]:
    """Write the package's wheel, with its receipt, into `output`. Returns the file and its verification."""
    built, receipt, report = package.built, package.spec.receipt, package.report
    assert built and receipt and report  # No installed copy was kept, and no wheel was taken on trust.
    if context.options.label and context.target.torch:
        wheel, result = _labelled(package, context.target.torch, context)
        _warn_of_overwriting(output / wheel.name, receipt, context)
        copy_atomically(wheel, output / wheel.name)
        return output / wheel.name, result
    if context.options.label:
        message = f"{built.wheel.name} gets no label, since the target has no torch to name."
        context.reporter.finding(Finding("torch-missing", message, "Name the target with --python.", (), "warning"))
    _warn_of_overwriting(output / built.wheel.name, receipt, context)
    with atomic_path(output / built.wheel.name) as file:
        add_receipt(built.wheel, receipt, file)
    return output / built.wheel.name, report.result


def _labelled(package: StagedPackage, torch: Torch, context: Context) -> tuple[Path, PackageResult]:
    """The labelled wheel, in a scratch folder. It is verified again, since a package can look at its own version."""
    spec, target = package.spec, context.target
    assert package.built and spec.receipt
    label = label_for(torch, _archs_served(spec, torch))
    # pip and uv know torch by its metadata, which on PyPI lacks the `+cu128` of `torch.__version__`.
    pinned = target.version_of("torch") or torch.version
    folder = Path(tempfile.mkdtemp(dir=context.work))
    wheel = label_wheel(package.built.wheel, spec.receipt, spec.distribution.version, label, pinned, folder)
    result = verify_restamped(package, wheel, context)
    if not result.ok:
        message = f"{spec.recipe.name} passes its checks, but not as version {result.version}."
        context.reporter.finding(Finding("refused", message, "Build it without --label.", (), "note"))
        raise ResultRefused(result)
    return wheel, result


def verify_restamped(package: StagedPackage, wheel: Path, context: Context) -> PackageResult:
    """Verify a copy of the package's wheel that has another version."""
    spec, target = package.spec, context.target
    context.reporter.step(f"Verifying {wheel.name}")
    staged = stage_wheel(wheel, target, context.work)
    spec = replace(
        spec,
        distribution=staged.distribution,
        libraries=spec_of_installed(spec.recipe, staged.distribution, spec.receipt, target).libraries,
        staged=[staged if item is package.wheel else item for item in spec.staged],
    )
    return verify(spec, target, context.options.checks, context.work, earlier=package.report).result


def _archs_served(spec: VerifySpec, torch: Torch) -> list[Arch]:
    """The archs in the device code on which all of it runs. A setup.py may have built others than were planned."""
    inventory = take_inventory(spec)
    binaries = [item for item in (*inventory.modules, *inventory.own_libraries) if item.archs]
    archs = unique_archs(arch for item in binaries for arch in item.archs)
    served = [arch for arch in archs if all(item.runs_on(Device(arch.capability, torch.cuda)) for item in binaries)]
    return served or list(archs)


def _warn_of_overwriting(wheel: Path, new: Receipt, context: Context) -> None:
    """Warn if `wheel` exists and was built for something else. A newer state of the source is no reason."""
    reasons = tuple(_differences(wheel, new, context.target.torch)) if wheel.exists() else ()
    if reasons:
        message = f"{wheel} is overwritten, and was built for something else."
        fix = "To keep both, give each its own folder with -o; or use --label, if they differ in torch or archs."
        context.reporter.finding(Finding("wheel-overwritten", message, fix, reasons, "warning"))


def _differences(wheel: Path, new: Receipt, torch: Torch | None) -> Iterator[str]:
    try:
        with zipfile.ZipFile(wheel) as bundle:
            old = parse_receipt(bundle.read(f"{info_folder(wheel)}/{FILE_NAME}"))
    except (OSError, zipfile.BadZipFile, zlib.error, StopIteration, KeyError, ValueError):
        yield "it has no receipt that says what it was built for"
        return
    if mismatch := compare_torch(old.torch, torch):
        yield f"it was built for {mismatch.built_for}"
    choices = {
        "archs": (old.archs, new.archs),
        "features": (old.features, new.features),
        "build options": (old.build_options, new.build_options),
        "config settings": (old.config_settings or (), new.config_settings or ()),
        "variables": tuple([f"{name}={value}" for name, value in item.env.items()] for item in (old, new)),
    }
    for what, (before, now) in choices.items():
        if set(before) != set(now):
            yield f"its {what} were {' '.join(before) or 'none'}, and are now {' '.join(now) or 'none'}"
