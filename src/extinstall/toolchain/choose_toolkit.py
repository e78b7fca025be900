"""Choose the CUDA toolkit among `Facts.toolkits`, where the first wins a tie. --cuda-home leaves only its own there."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Sequence

from extinstall.model.request import RunOptions
from extinstall.model.versions import release
from extinstall.reporting import CannotBuild, Finding
from extinstall.toolchain.model import Facts, Origin, Parts, Toolkit, toolkit_folder

# ATen/cuda/CUDAContext.h includes these, and nearly every extension includes that.
_TORCH_HEADERS = ("cuda_runtime_api.h", "cusparse.h", "cublas_v2.h", "cusolverDn.h")
#: The first major version of CUDA whose nvcc can be had without an installer.
_FIRST_FETCHABLE = 12


def choose_toolkit(cuda: str, facts: Facts, options: RunOptions) -> Toolkit:
    """A local toolkit of torch's CUDA version, else a download of it, else another minor version if that is allowed."""
    wanted = release(cuda).release[:2]
    same_major = [item for item in facts.toolkits if release(item.version).major == wanted[0]]
    nearest = min(same_major, key=lambda item: abs(release(item.version).minor - wanted[1]), default=None)
    if nearest and release(nearest.version).release[:2] == wanted:
        return _with_wheel_parts(nearest, facts.wheel_parts)
    if facts.can_fetch and wanted[0] >= _FIRST_FETCHABLE:
        return Toolkit(toolkit_folder(facts.cache, cuda) / "bin" / "nvcc", cuda, Origin.TO_FETCH)
    if nearest and options.allow_minor_mismatch:
        return _with_wheel_parts(nearest, facts.wheel_parts)
    raise _no_toolkit(cuda, nearest, facts.toolkits, options)


def require_torch_headers(toolkit: Toolkit) -> None:
    """Refuse a toolkit if a CUDA header that torch's own headers include is nowhere to be found."""
    present = {*toolkit.parts.headers, *toolkit.from_wheels.headers, *toolkit.system_headers}
    missing = [name for name in _TORCH_HEADERS if name not in present]
    if missing and toolkit.origin is not Origin.TO_FETCH:
        raise CannotBuild(
            "missing-cuda-header",
            f"Neither the toolkit in {toolkit.root} nor torch's wheels have {', '.join(missing)}.",
            f"Install the development packages of the CUDA {toolkit.version} libraries (cuda-libraries-dev), "
            "or name a whole toolkit with --cuda-home PATH.",
        )


def toolkit_findings(toolkit: Toolkit, facts: Facts) -> Iterator[Finding]:
    """Warn if the toolkit does not match torch or the driver, and note if it is not the one that CUDA_HOME names."""
    cuda, driver = facts.target.torch_cuda, facts.target.driver
    if cuda and release(toolkit.version).release[:2] != release(cuda).release[:2]:
        message = f"Building with nvcc {toolkit.version}, while torch was built with CUDA {cuda}."
        yield Finding("cuda-mismatch", message, f"Install the CUDA {cuda} toolkit for an exact match.", (), "warning")
    if driver and release(driver).major < release(toolkit.version).major:
        yield Finding(
            "driver-too-old",
            f"The driver supports CUDA {driver}, so torch cannot run CUDA {toolkit.version} code on this machine.",
            f"Update the NVIDIA driver, or install a torch built for CUDA {release(driver).major}.",
            severity="warning",
        )
    if facts.cuda_home not in (None, toolkit.root) and toolkit.origin is not Origin.CUDA_HOME:
        instead = f"this build uses the CUDA {toolkit.version} in {toolkit.root} instead"
        yield Finding("cuda-home-wrong", f"CUDA_HOME is '{facts.environ['CUDA_HOME']}'; {instead}.", severity="note")


def _with_wheel_parts(toolkit: Toolkit, wheels: Parts) -> Toolkit:
    """The toolkit, with the headers and libraries that it lacks taken from torch's wheels."""
    headers = {name: path for name, path in wheels.headers.items() if name not in toolkit.parts.headers}
    libraries = {name: path for name, path in wheels.libraries.items() if name not in toolkit.parts.libraries}
    return replace(toolkit, from_wheels=Parts(headers, libraries))


def _no_toolkit(cuda: str, nearest: Toolkit | None, found: Sequence[Toolkit], options: RunOptions) -> CannotBuild:
    wanted, named = release(cuda), options.cuda_home
    package = f"cuda-toolkit-{wanted.major}-{wanted.minor}"
    fix = f"Install the CUDA {cuda} toolkit (NVIDIA's package {package}), or name its folder with --cuda-home PATH."
    if options.offline and named is None and wanted.major >= _FIRST_FETCHABLE:
        fix = f"Run once without --offline, or run `extinstall fetch TARGET` where there is a network. Or: {fix}"
    if named is not None and not found:
        return CannotBuild("cuda-home-wrong", f"--cuda-home names '{named}', which has no working bin/nvcc.", fix)
    if not found:
        return CannotBuild("nvcc-missing", f"No CUDA toolkit was found, and torch needs nvcc {cuda}.", fix)
    if nearest:
        fix += f" To try CUDA {nearest.version}, add --allow-minor-mismatch."
    versions = ", ".join(dict.fromkeys(item.version for item in found))
    return CannotBuild(
        "cuda-mismatch",
        f"torch was built with CUDA {cuda}, but {'--cuda-home' if named else 'this machine'} has nvcc {versions}.",
        fix,
        [f"nvcc {item.version} at {item.nvcc} (found through {item.origin})" for item in found],
    )
