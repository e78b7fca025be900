"""Choose the GPU architectures to compile for."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Sequence

from extinstall.environment.devices import visible_devices
from extinstall.environment.model import Environment, Gpu
from extinstall.model.archs import Arch, ArchChoice, Device, fewest_archs, parse_archs, unique_archs
from extinstall.model.recipe import Feature
from extinstall.model.request import RunOptions
from extinstall.model.settings import Setting
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild
from extinstall.toolchain.model import Facts, Toolkit
from extinstall.toolchain.usable_archs import UsableArchs, compiles, oldest_arch

#: The first CUDA that compiles for each of the common GPUs. They stand in for a torch whose archs cannot be read.
_COMMON_SINCE = {(7, 0): "9.0", (7, 5): "10.0", (8, 0): "11.0", (9, 0): "11.8", (10, 0): "12.8", (12, 0): "12.8"}


def choose_archs(toolkit: Toolkit, options: RunOptions, facts: Facts) -> ArchChoice:
    """The archs that the user named, else those of the visible GPUs, else a default. Refuses any that is not usable."""
    usable, devices = UsableArchs(toolkit, facts.target.torch), visible_devices(facts.target)
    choice = named_archs(facts.setting("arch", options.arch), facts.target)
    if not choice.named and devices:
        names = ", ".join(dict.fromkeys(device.name for device in devices))
        choice = ArchChoice(unique_archs(_for_gpu(item, usable) for item in devices), f"the visible GPUs: {names}")
    elif not choice.named and options.arch is not None:
        raise CannotBuild("no-arch", "--arch native needs a GPU, and none is visible.", "Name one, as --arch 9.0.")
    elif not choice.named:
        choice = _default_archs(usable)
    require_usable(choice, usable)
    return choice


def named_archs(setting: Setting | None, target: Environment) -> ArchChoice:
    """The archs that the setting spells out. Empty if there is none, or it says `native`."""
    if setting is None or setting.value.strip().lower() == "native":
        return ArchChoice()
    archs = parse_archs(setting.value, setting.origin)
    choice = ArchChoice(archs, setting.why, named=archs)
    return _without_retired(choice, target) if setting.origin == "TORCH_CUDA_ARCH_LIST" else choice


def _without_retired(choice: ArchChoice, target: Environment) -> ArchChoice:
    """Leave out the archs that are too old for torch's CUDA, as in a Dockerfile that was written for an earlier one.

    No GPU is lost that this torch runs on: 7.0, whose code also suits 7.5, becomes 7.5 in CUDA 13.
    The list stays whole, and so is refused, if all of it is too old or a visible GPU is.
    """
    oldest = oldest_arch(target.torch_cuda or "0").capability
    retired = tuple(arch for arch in choice.archs if arch.capability < oldest)
    if retired in ((), choice.archs) or any(gpu.capability < oldest for gpu in target.gpus):
        return choice
    kept = [arch for arch in choice.archs if arch not in retired]
    if reaching := [arch for arch in retired if arch.runs_on(Device(oldest))]:
        kept.append(Arch(oldest, ptx=any(arch.ptx for arch in reaching)))
    return replace(choice, archs=unique_archs(kept), named=unique_archs(kept), retired=retired)


def _default_archs(usable: UsableArchs) -> ArchChoice:
    """The fewest archs whose machine code runs on every GPU that torch supports, with PTX for still newer ones.

    No family is left to PTX, because a driver that is older than the toolkit cannot compile it.
    """
    torch, cuda = usable.torch, usable.toolkit.version
    supported = [arch.capability for arch in (torch.archs if torch else ()) if Arch(arch.capability) in usable]
    common = [item for item, since in _COMMON_SINCE.items() if release(cuda) >= release(since) and Arch(item) in usable]
    if not (supported or common):
        message = f"No GPU is visible, and nvcc {cuda} and this torch have none of the usual archs in common."
        raise CannotBuild("no-arch", message, "Name one with --arch.")
    *older, newest = fewest_archs(supported or common, torch.cuda if torch else None)
    families = "every GPU family that torch supports" if supported else f"the common GPU families of CUDA {cuda}"
    return ArchChoice((*older, replace(newest, ptx=True)), f"{families}, as no GPU is visible", is_default=True)


def require_usable(choice: ArchChoice, usable: UsableArchs) -> None:
    """Refuse an arch that nvcc or torch would reject, and name the nearest that both accept."""
    rejected, toolkit, torch = [arch for arch in choice.archs if arch not in usable], usable.toolkit, usable.torch
    if not rejected:
        return
    if by_nvcc := [arch for arch in rejected if not compiles(toolkit, arch)]:
        fault = f"nvcc {toolkit.version} cannot compile for {', '.join(map(str, by_nvcc))}"
    else:
        assert torch is not None
        fault = f"torch {torch.version} does not build extensions for {', '.join(map(str, rejected))}"
    known = " ".join(map(str, usable.listed)) or f"{oldest_arch(toolkit.version)} and newer"
    fix = f"Choose among {known} with --arch, or use a torch whose CUDA supports that GPU."
    nearest = {arch: usable.best_for(Device(arch.capability, torch.cuda if torch else None)) for arch in rejected}
    if all(nearest.values()):
        instead = unique_archs(nearest.get(arch) or arch for arch in choice.archs)
        fix = f"Give --arch {','.join(map(str, instead))}, which runs on the same GPUs, or use a newer torch."
    raise CannotBuild("unsupported-arch", f"{fault} ({choice.why}).", fix)


def carried_over(archs: Iterable[Arch], usable: UsableArchs) -> tuple[Arch, ...]:
    """An earlier build's archs, each replaced by a near one if it is no longer usable: 7.0 becomes 7.5 in CUDA 13."""
    cuda = usable.torch.cuda if usable.torch else None
    known = [arch.capability for arch in usable.listed] or [oldest_arch(usable.toolkit.version).capability]
    kept = []
    for arch in archs:
        reached = [item for item in known if replace(arch, suffix="").runs_on(Device(item, cuda))]
        if arch in usable:
            kept.append(arch)
        elif nearest := usable.best_for(Device(arch.capability, cuda)):
            kept.append(replace(nearest, ptx=nearest.ptx or arch.ptx))
        elif reached:
            kept.append(Arch(min(reached), ptx=arch.ptx))
    return unique_archs(kept)


def without_too_old(choice: ArchChoice, features: Sequence[Feature], gpus: Sequence[Gpu]) -> ArchChoice:
    """Drop the archs that are too old for a feature, since container images name long lists.

    An arch that was not named stands for its family, so it is raised if that is enough: 8.0 becomes 8.6.
    Refuses if none is left, or if the archs came from the visible GPUs and one of those is too old.
    """
    for feature in (item for item in features if item.min_arch):
        least = parse_archs(str(feature.min_arch), "min-arch")[0]
        kept = [arch for arch in choice.archs if arch.capability >= least.capability]
        below = (arch for arch in choice.archs if arch not in kept and arch not in choice.named)
        kept += [replace(least, ptx=arch.ptx) for arch in below if arch.machine_code_suits(Device(least.capability))]
        old = [Arch(gpu.capability) for gpu in gpus if gpu.capability < least.capability]
        if not kept or (old and not choice.named):
            raise CannotBuild(
                "unsupported-arch",
                f"--{feature.name} needs a GPU of arch {least} or newer, "
                f"and not {' '.join(map(str, old if kept else choice.archs))} ({choice.why}).",
                "Leave the feature out, or build for newer GPUs with --arch.",
            )
        if unique_archs(kept) != choice.archs:
            named = tuple(arch for arch in choice.named if arch in kept)
            why = f"{choice.why}; --{feature.name} needs {least} or newer"
            choice = replace(choice, archs=unique_archs(kept), named=named, why=why)
    return choice


def _for_gpu(device: Device, usable: UsableArchs) -> Arch:
    """The arch for a visible GPU. Refuses if only PTX could serve it, and its driver cannot compile that."""
    arch, nvcc = usable.best_for(device), usable.toolkit.version
    if arch and not arch.runs_on(device, nvcc):
        raise CannotBuild(
            "driver-too-old",
            f"With this torch and nvcc {nvcc}, only PTX can be built for {device}. "
            f"Its driver supports CUDA {device.driver}, so it cannot compile that PTX.",
            f"Update the driver to one for CUDA {nvcc}, or install a torch that supports this GPU.",
        )
    return arch or Arch(device.capability)
