"""Which archs can be built: those that nvcc compiles for, and that torch's cpp_extension passes on to it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from extinstall.model.archs import Arch, Device
from extinstall.model.torch import Torch
from extinstall.model.versions import release
from extinstall.toolchain.model import Toolkit

#: The oldest compute capability of each major version of CUDA, for a toolkit that is not yet here to be asked.
_OLDEST = {11: (3, 5), 12: (5, 0), 13: (7, 5)}
#: The first CUDA and the first compute capability that have each suffix. nvcc lists its archs without them.
_SUFFIX_SINCE = {"": ("0", (0, 0)), "a": ("12.0", (9, 0)), "f": ("12.9", (10, 0))}


def compiles(toolkit: Toolkit, arch: Arch) -> bool:
    """Whether this nvcc compiles for the arch. If it has listed none, any new arch is assumed to work."""
    cuda, capability = _SUFFIX_SINCE[arch.suffix]
    has_suffix = release(toolkit.version) >= release(cuda) and arch.capability >= capability
    is_listed = not toolkit.capabilities or arch.capability in toolkit.capabilities
    return has_suffix and is_listed and arch.capability >= oldest_arch(toolkit.version).capability


def oldest_arch(cuda: str) -> Arch:
    return Arch(_OLDEST.get(release(cuda).major, (0, 0)))


@dataclass(frozen=True)
class UsableArchs:
    """The archs that both this toolkit and this torch accept. Test one with `in`."""

    toolkit: Toolkit
    torch: Torch | None = None

    def __contains__(self, arch: Arch) -> bool:
        return compiles(self.toolkit, arch) and (not self._accepted or replace(arch, ptx=False) in self._accepted)

    @property
    def listed(self) -> list[Arch]:
        """Each of them, with and without a suffix. Empty if neither nvcc nor torch has listed its archs."""
        capabilities = self.toolkit.capabilities or {arch.capability for arch in self._accepted}
        spellings = (Arch(capability, suffix) for capability in capabilities for suffix in _SUFFIX_SINCE)
        return sorted(arch for arch in spellings if arch in self)

    def best_for(self, device: Device) -> Arch | None:
        """The GPU's own arch, else the newest whose machine code runs on it, else the newest whose PTX can."""
        if Arch(device.capability) in self:
            return Arch(device.capability)
        others = (replace(arch, ptx=True) for arch in self.listed if not arch.suffix)
        suiting = [arch for arch in others if arch.machine_code_suits(device) or arch.ptx_suits(device)]
        return max(suiting, key=lambda arch: (arch.machine_code_suits(device), arch), default=None)

    @property
    def _accepted(self) -> tuple[Arch, ...]:
        return self.torch.accepted_archs if self.torch else ()
