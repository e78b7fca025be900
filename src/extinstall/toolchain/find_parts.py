"""Find the headers and libraries that complete a toolkit or a Python: those that came with torch, and fetched ones."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_root
from extinstall.environment.model import Environment
from extinstall.toolchain.choose_toolkit import fetchable_versions
from extinstall.toolchain.find_toolkits import parts_in
from extinstall.toolchain.model import LibraryHeaders, Origin, Parts, PythonHeaders

#: The names of NVIDIA's packages in conda's channels.
_CONDA_PACKAGE = re.compile(r"cuda.*|(lib)?(cu(blas|dnn|fft|file|rand|solver|sparse)|nccl|nvjitlink|nvjpeg)(-dev)?")
#: A package's file that is or lies in an entry of its include or lib folder, as nvidia/cublas/include/cublas.h does.
_IN_PART = re.compile(r"(?:[^/]+/){0,2}?(include|lib)/(?!__)([^/]+)")


@dataclass(frozen=True)
class NvidiaPackage:
    """A wheel or a conda package of NVIDIA's that is installed for torch."""

    name: str
    version: str
    root: Path
    #: Its files, relative to `root`.
    files: Sequence[str]


def nvidia_packages(target: Environment) -> list[NvidiaPackage]:
    """The wheels that this torch requires, since an earlier torch's may linger too. For conda's torch, conda's."""
    if target.torch is None or target.torch.cuda is None:
        return []
    required = dict.fromkeys(canonicalize_name(item.name) for item in target.closure([Requirement("torch")]))
    wheels = filter(None, (target.distributions.get(name) for name in required if name.startswith("nvidia-")))
    found = [NvidiaPackage(wheel.name, wheel.version, wheel.root, list(wheel.files)) for wheel in wheels]
    return found or list(_conda_packages(target.torch.root))


def torch_parts(packages: Sequence[NvidiaPackage]) -> Parts:
    found: dict[str, dict[str, Path]] = {"include": {}, "lib": {}}
    for package in packages:
        for match in filter(None, map(_IN_PART.match, package.files)):
            found[match[1]].setdefault(match[2], package.root / match[0])
    return Parts(found["include"], found["lib"])


def library_headers(target: Environment, packages: Sequence[NvidiaPackage]) -> Iterator[LibraryHeaders]:
    """The library headers that suit this torch. A folder is named after the libraries that it has to match."""
    for version in fetchable_versions(target.torch_cuda) if target.torch_cuda else ():
        root = _folder(f"cuda-{version}-{key_of(sorted((item.name, item.version) for item in packages))}")
        yield LibraryHeaders(root, _origin(root), version, parts_in([root / "include"], [root / "lib"]))


def python_headers(target: Environment) -> PythonHeaders | None:
    """The headers for the target's Python. None for one that conda-forge has no twin of, such as a debug build."""
    abi = re.match(r"\.cpython-(\d+t?)-", target.suffixes[0])
    if abi is None:
        return None
    root = _folder(f"python-{target.python_version}-{abi[1]}")
    return PythonHeaders(root, _origin(root), target.python_version, f"cp{abi[1]}")


def _conda_packages(torch: Path) -> Iterator[NvidiaPackage]:
    """NVIDIA's packages in the conda environment that installed the torch in this folder, if one did."""
    prefix = next((folder for folder in torch.parents if any(folder.glob("conda-meta/pytorch-[0-9]*.json"))), None)
    for file in sorted(prefix.glob("conda-meta/*-*-*.json")) if prefix else ():
        name, version, _ = file.stem.rsplit("-", 2)
        if _CONDA_PACKAGE.fullmatch(name):
            yield NvidiaPackage(name, version, file.parent.parent, json.loads(file.read_bytes()).get("files", ()))


def _folder(name: str) -> Path:
    return cache_root() / "headers" / f"{name}-{os.uname().machine}"


def _origin(folder: Path) -> Origin:
    return Origin.CACHE if folder.is_dir() else Origin.TO_FETCH
