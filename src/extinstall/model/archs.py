"""Which GPU architectures to compile for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Iterable, Sequence

from extinstall.environment.model import Gpu, release
from extinstall.reporting.errors import CannotBuild, UsageError
from extinstall.toolchain.toolkits import Toolkit

#: How the reason for archs starts when the user named them.
NAMED = "from "

# The names that TORCH_CUDA_ARCH_LIST accepts.
_FAMILIES = {
    "kepler": "3.5+PTX",
    "kepler+tesla": "3.7",
    "maxwell": "5.0;5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0;6.1+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ampere+tegra": "8.7",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;12.0+PTX",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+PTX",
}
#: By CUDA's major version, for a toolkit that is not here to be asked yet.
_OLDEST = {12: (5, 0), 13: (7, 5)}
_ARCH = re.compile(r"(sm_?|compute_)?([1-9]\d?)\.?(\d)([af]?)(\+ptx)?")


@dataclass(frozen=True, order=True)
class Arch:
    capability: tuple[int, int]
    #: "a" ties the code to exactly this GPU, "f" to its family.
    suffix: str = ""
    #: Also embed PTX, which the driver can compile for a newer GPU.
    ptx: bool = False

    def __str__(self) -> str:
        return f"{self.capability[0]}.{self.capability[1]}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def gencode(self) -> list[str]:
        number = f"{self.capability[0]}{self.capability[1]}{self.suffix}"
        codes = ["sm", "compute"] if self.ptx else ["sm"]
        return [f"-gencode=arch=compute_{number},code={code}_{number}" for code in codes]

    def runs_on(self, gpu: tuple[int, int]) -> bool:
        if self.suffix == "a":
            return gpu == self.capability
        return gpu >= self.capability and (gpu[0] == self.capability[0] or (self.ptx and not self.suffix))


def parse_archs(text: str, origin: str) -> tuple[Arch, ...]:
    words = [word for word in re.split(r"[;,\s]+", text.lower().strip("'\" ")) if word]
    archs = []
    for word in ";".join(_FAMILIES.get(name, name) for name in words).lower().split(";"):
        match = _ARCH.fullmatch(word)
        if match is None:
            raise UsageError(
                "unsupported-arch",
                f"{origin} holds '{word}', which is not a GPU architecture.",
                "Write a list such as '8.0;9.0+PTX' or 'sm_80,sm_90'.",
            )
        prefix, major, minor, suffix, ptx = match.groups()
        archs.append(Arch((int(major), int(minor)), suffix, bool(ptx) or prefix == "compute_"))
    return merged(archs)


def option_archs(value: str | None) -> tuple[Arch, ...]:
    """Those that --arch spells out. `native` spells out none."""
    return () if value is None or value.lower() == "native" else parse_archs(value, "--arch")


def recorded_archs(names: Sequence[str]) -> tuple[Arch, ...]:
    """Those of a receipt, which may be none."""
    return parse_archs(" ".join(names), "the receipt") if names else ()


def were_built(archs: Iterable[Arch], recorded: Sequence[str]) -> bool:
    """Whether a receipt lists each of them, with or without PTX added."""
    have = recorded_archs(recorded)
    return all(arch in have or replace(arch, ptx=True) in have for arch in archs)


def merged(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Sorted, with 8.0 and 8.0+PTX as one."""
    return tuple({(arch.capability, arch.suffix): arch for arch in sorted(archs)}.values())


def choose_archs(
    option: str | None, variable: str | None, gpus: Sequence[Gpu], toolkit: Toolkit
) -> tuple[tuple[Arch, ...], str]:
    """The archs, and the reason for them."""
    text, origin = (option, "--arch") if option is not None else (variable or None, "TORCH_CUDA_ARCH_LIST")
    if text is not None and text.strip().lower() != "native":
        archs, why = parse_archs(text, origin), NAMED + origin
    elif gpus:
        archs = merged(_for_gpu(gpu, toolkit) for gpu in gpus)
        why = f"the visible GPUs: {', '.join(dict.fromkeys(gpu.name for gpu in gpus))}"
    elif option is not None:
        raise CannotBuild("no-arch", "--arch native needs a GPU, and none is visible.", "Name one, as --arch 9.0.")
    else:
        archs = default_archs(toolkit.version)
        why = "the default, as no GPU is visible; naming yours with --arch builds faster"
    unknown = [str(arch) for arch in archs if not compiles(toolkit, arch)]
    if unknown:
        oldest = _OLDEST.get(release(toolkit.version).major, (0, 0))
        choices = " ".join(str(Arch(item)) for item in toolkit.capabilities) or f"{Arch(oldest)} and newer"
        raise CannotBuild(
            "unsupported-arch",
            f"nvcc {toolkit.version} cannot compile for {', '.join(unknown)} ({why}).",
            f"Choose among {choices} with --arch, or use a torch whose CUDA supports that GPU.",
        )
    return archs, why


def compiles(toolkit: Toolkit, arch: Arch) -> bool:
    is_listed = not toolkit.capabilities or arch.capability in toolkit.capabilities
    return is_listed and arch.capability >= _OLDEST.get(release(toolkit.version).major, (0, 0))


def carried_over(archs: Iterable[Arch], toolkit: Toolkit) -> tuple[Arch, ...]:
    """As much of an earlier build's reach as this toolkit can give: for 7.0, CUDA 13 still has 7.5."""
    kept = []
    for arch in archs:
        known = toolkit.capabilities or [max(arch.capability, _OLDEST.get(release(toolkit.version).major, (0, 0)))]
        reached = [item for item in known if Arch(arch.capability, ptx=arch.ptx).runs_on(item)]
        if arch.capability in known:
            kept.append(arch)
        elif reached:
            kept.append(Arch(min(reached), ptx=arch.ptx))
        elif arch.capability > max(known):
            kept.append(Arch(max(known), ptx=True))
    return merged(kept)


def default_archs(cuda: str) -> tuple[Arch, ...]:
    """The shortest list that runs on every GPU since Volta that this CUDA supports.

    Code for x.0 runs on all of x.y. Hopper is not left to PTX, because a driver older than the toolkit
    cannot compile its PTX, and such drivers are common there.
    """
    steps = (("13", "7.5;8.0;9.0+PTX"), ("11.8", "7.0;8.0;9.0+PTX"), ("11", "7.0;8.0+PTX"), ("0", "7.0+PTX"))
    return parse_archs(next(text for since, text in steps if release(cuda) >= release(since)), "the default")


def _for_gpu(gpu: Gpu, toolkit: Toolkit) -> Arch:
    older = [item for item in toolkit.capabilities if item <= gpu.capability]
    if older and gpu.capability not in older:  # Newer than the toolkit: the driver finishes the job.
        return Arch(max(older), ptx=True)
    return Arch(gpu.capability)
