"""Find the CUDA toolkits on this machine."""

from __future__ import annotations

import glob
import os
import re
import shlex
from pathlib import Path
from typing import Iterable, Iterator, Mapping, Sequence

from extinstall._util import process
from extinstall._util.files import absolute_path, text_or_empty
from extinstall._util.storage import cache_root
from extinstall.environment.model import Environment
from extinstall.model.versions import release
from extinstall.toolchain.model import Origin, Parts, Toolkit, toolkit_folder

_VARIABLES = (Origin.CUDA_HOME, "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR")
_USUAL_PLACES = (
    "/usr/local/cuda",
    "/usr/local/cuda-*",
    "/opt/cuda*",
    "/opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*",
    "/usr/lib/nvidia-cuda-toolkit",
    "/usr/lib/cuda",
)
_SYSTEM_FOLDERS = ("/usr/include", "/usr/lib", "/usr/lib64", f"/usr/lib/{os.uname().machine}-linux-gnu")
_TIMEOUT = 30


def find_toolkits(target: Environment, environ: Mapping[str, str]) -> list[Toolkit]:
    """Every toolkit whose nvcc runs, starting with those that the user pointed at.

    A fetched one is always listed as the cache's, and so twice if a variable leads to it as well.
    """
    return [*_inspect_each(_candidates(target, environ)), *_inspect_each(_fetched(target))]


def toolkit_at(folder: str, origin: str) -> Toolkit | None:
    nvcc = absolute_path(folder) / "bin" / "nvcc"
    return _inspect_nvcc(nvcc, origin) if os.path.isfile(nvcc) else None


def _inspect_nvcc(found: Path, origin: str) -> Toolkit | None:
    """Ask an nvcc for its version, folders and archs. None if it does not report a version."""
    # nvcc looks for its profile beside the name that it was called by, so a link must be resolved.
    nvcc = found.resolve()
    match = re.search(r"release ((\d+\.\d+).*)", process.run([nvcc, "--version"], timeout=_TIMEOUT).stdout)
    if match is None:
        return None
    # A dry run prints nvcc's own idea of its folders, whatever wraps it.
    dry = process.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], timeout=_TIMEOUT)
    profile = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry.stderr, re.M))
    real = Path(profile["_HERE_"].strip(), "nvcc") if "_HERE_" in profile else _behind_wrapper(nvcc)
    nvcc = real.resolve() if real.is_file() else nvcc
    root = nvcc.parent.parent
    here = profile.get("_HERE_", "").strip() or "\0"  # nvcc does not escape the quotes in its own path.
    named = f"{profile.get('INCLUDES', '')} {profile.get('LIBRARIES', '')}".replace(here, "\0")
    flags = [flag.replace("\0", here) for flag in shlex.split(named)]
    includes = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    libraries = [Path(flag[2:]) for flag in flags if flag.startswith("-L") and not flag.endswith("stubs")]
    if not _entries(includes):
        includes = [*root.glob(f"targets/{os.uname().machine}-linux/include"), root / "include"]
    if not _entries(libraries):
        libraries = [*root.glob(f"targets/{os.uname().machine}-linux/lib"), root / "lib64", root / "lib"]
    listed = process.run([nvcc, "--list-gpu-arch"], timeout=_TIMEOUT).stdout
    capabilities = sorted({divmod(int(number), 10) for number in re.findall(r"compute_(\d+)", listed)})
    parts, system = parts_in(includes, libraries), system_headers(match[2])
    return Toolkit(nvcc, match[2], origin, parts, system, tuple(capabilities), _newest_gcc(parts), match[1])


def parts_in(includes: Sequence[Path], libraries: Sequence[Path]) -> Parts:
    return Parts(_entries(includes), _entries(libraries), _entries([folder / "stubs" for folder in libraries]))


def system_headers(cuda: str, folder: Path = Path("/usr/include")) -> frozenset[str]:
    """The CUDA headers in the system's folder, unless they are those of another major version of CUDA."""
    stated = re.search(r"#define CUDA_VERSION (\d+)", text_or_empty(folder / "cuda.h"))
    if stated and int(stated[1]) // 1000 != release(cuda).major:
        return frozenset()
    return frozenset(path.name for path in folder.glob("cu*.h"))


def _inspect_each(candidates: Iterable[tuple[Path, str]]) -> list[Toolkit]:
    """The toolkits behind these pairs of an nvcc and its origin, each once."""
    found: dict[Path, Toolkit] = {}
    tried = set()
    for nvcc, origin in candidates:
        if os.path.isfile(nvcc) and nvcc.resolve() not in tried:
            tried.add(nvcc.resolve())
            if toolkit := _inspect_nvcc(nvcc, origin):
                tried.add(toolkit.nvcc)
                found.setdefault(toolkit.nvcc, toolkit)
    return list(found.values())


def _candidates(target: Environment, environ: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    for variable in _VARIABLES:
        if folder := environ.get(str(variable)):
            yield Path(folder, "bin", "nvcc"), variable
    yield target.prefix / "bin" / "nvcc", "the target"
    for folder in filter(None, environ.get("PATH", "").split(os.pathsep)):
        yield Path(folder, "nvcc"), "PATH"
    if environ.get("CONDA_PREFIX"):
        yield Path(environ["CONDA_PREFIX"], "bin", "nvcc"), "CONDA_PREFIX"
    search = environ.get("EXTINSTALL_CUDA_SEARCH")
    for pattern in _USUAL_PLACES if search is None else filter(None, search.split(os.pathsep)):
        for folder in sorted(glob.glob(pattern)):
            yield Path(folder, "bin", "nvcc"), folder
    for entry in target.path:
        for nvcc in sorted(entry.glob("nvidia/*/bin/nvcc")):
            yield nvcc, "the target's wheels"


def _fetched(target: Environment) -> Iterator[tuple[Path, str]]:
    if target.torch_cuda:
        same_major = toolkit_folder(Path(glob.escape(str(cache_root()))), f"{release(target.torch_cuda).major}.*")
        for folder in sorted(glob.glob(str(same_major))):
            yield Path(folder, "bin", "nvcc"), Origin.CACHE


def _newest_gcc(parts: Parts) -> int | None:
    text = text_or_empty(parts.headers.get("crt", Path("/usr/include/crt")) / "host_config.h")
    stated = re.search(r"gcc versions later than (\d+)", text)
    return int(stated[1]) if stated else None


def _behind_wrapper(nvcc: Path) -> Path:
    """The nvcc that a wrapper script names. Used when there is no host compiler for a dry run."""
    with nvcc.open("rb") as stream:
        head = stream.read(4096)
    match = re.search(rb"(/[^\s\"']+/nvcc)\b", head) if head.startswith(b"#!") else None
    return Path(os.fsdecode(match.group(1))) if match else nvcc


def _entries(folders: Sequence[Path]) -> dict[str, Path]:
    """The folders' entries; earlier ones win. System folders are left out: searched early, they break C++ headers."""
    own = [folder.resolve() for folder in folders if folder.is_dir() and str(folder.resolve()) not in _SYSTEM_FOLDERS]
    return {path.name: path for folder in reversed(own) for path in sorted(folder.iterdir()) if path.exists()}
