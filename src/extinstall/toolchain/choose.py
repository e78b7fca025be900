"""Which CUDA toolkit to build with."""

from __future__ import annotations

from extinstall.environment.model import Torch, release
from extinstall.model.request import Request
from extinstall.plan.model import TO_FETCH, Facts
from extinstall.reporting.errors import CannotBuild
from extinstall.toolchain.toolkits import Toolkit, toolkit_folder

#: Of earlier CUDA releases, no nvcc can be had without an installer.
_FIRST_FETCHABLE = 12


def require_cuda_torch(torch: Torch, needed_by: str, always: bool = False) -> str:
    """torch's CUDA version. `always` says that the package needs it for its C++ modules too."""
    fix = "Install a CUDA build of torch, or ask only for features that need no CUDA (with --exact)."
    if always:
        fix = "Install a CUDA build of torch: this setup.py runs nvcc even for its C++ modules."
    if torch.hip:
        raise CannotBuild(
            "unsupported-platform",
            f"torch {torch.version} is a ROCm build, and {needed_by} needs CUDA.",
            fix,
        )
    if torch.cuda is None:
        raise CannotBuild(
            "torch-cpu-only",
            f"torch {torch.version} was built without CUDA, and {needed_by} needs it.",
            fix,
        )
    return torch.cuda


def choose_toolkit(cuda: str, facts: Facts, request: Request) -> Toolkit:
    """A local one of torch's CUDA version, else a download of it, else another minor version if that is allowed."""
    toolkits, forced, wanted = facts.toolkits, request.cuda_home, release(cuda).release[:2]
    same_major = [item for item in toolkits if release(item.version).major == wanted[0]]
    same_major.sort(key=lambda item: abs(release(item.version).minor - wanted[1]))
    if same_major and release(same_major[0].version).release[:2] == wanted:
        return same_major[0]
    fetchable = forced is None and wanted[0] >= _FIRST_FETCHABLE
    if fetchable and facts.can_fetch:
        return Toolkit(toolkit_folder(cuda) / "bin" / "nvcc", cuda, TO_FETCH)
    if same_major and request.allow_minor_mismatch:
        return same_major[0]
    package = f"cuda-toolkit-{wanted[0]}-{wanted[1]}"
    fix = f"Install the CUDA {cuda} toolkit (NVIDIA's package {package}), or name its folder with --cuda-home PATH."
    if fetchable and request.offline:
        fix = f"Run once without --offline, or run `extinstall fetch TARGET` where there is a network. Or: {fix}"
    if forced is not None and not toolkits:
        raise CannotBuild("cuda-home-wrong", f"--cuda-home names '{forced}', which has no working bin/nvcc.", fix)
    if not toolkits:
        raise CannotBuild("nvcc-missing", f"No CUDA toolkit was found, and torch needs nvcc {cuda}.", fix)
    if same_major:
        fix += f" To try CUDA {same_major[0].version}, add --allow-minor-mismatch."
    versions = ", ".join(dict.fromkeys(item.version for item in toolkits))
    raise CannotBuild(
        "cuda-mismatch",
        f"torch was built with CUDA {cuda}, but {'--cuda-home' if forced else 'this machine'} has nvcc {versions}.",
        fix,
        [f"nvcc {item.version} at {item.nvcc} (found through {item.origin})" for item in toolkits],
    )
