"""Fetch the toolkit or the host compiler that a machine lacks, into the cache."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable

from packaging.requirements import Requirement

from extinstall._util.archive import unpack
from extinstall._util.locking import locked
from extinstall._util.network import Artifact
from extinstall._util.storage import atomic_path, cache_dir, mark_used
from extinstall.environment.index import Index
from extinstall.environment.model import release
from extinstall.plan.model import Toolchain
from extinstall.reporting.errors import CannotBuild, StepFailed
from extinstall.reporting.findings import Finding
from extinstall.toolchain.compilers import Compiler
from extinstall.toolchain.conda import Conda
from extinstall.toolchain.facts import FETCHABLE_MACHINES
from extinstall.toolchain.toolkits import Toolkit

# The libraries, such as cuBLAS, are left out: torch's own wheels supply them.
_WHEELS = ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl", "cuda-runtime", "cuda-profiler-api")
_CONDA_PACKAGES = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cccl", "cuda-profiler-api")


@dataclass(frozen=True)
class Download:
    what: str
    origin: str
    artifacts: tuple[Artifact, ...]
    destination: Path

    @property
    def size(self) -> int | None:
        sizes = [artifact.size for artifact in self.artifacts if artifact.size is not None]
        return sum(sizes) if len(sizes) == len(self.artifacts) else None

    def __str__(self) -> str:
        return f"{self.what} from {self.origin}" + (f", {self.size / 1e6:.0f} MB" if self.size else "")


class Supplier:
    def __init__(self, index: Index, work: Path) -> None:
        self.index, self.conda = index, Conda(index, work)

    def complete(self, toolchain: Toolchain, choose: Callable[[bool], Toolchain]) -> Toolchain:
        """Fetch what `toolchain` lacks. `choose(can_fetch)` chooses afresh, from what is there by then."""
        fetched = set()
        while toolchain.missing:  # Which compiler suits is known for sure only once the toolkit is here.
            tool = toolchain.missing[0]
            try:
                download = self.describe(tool)
                if download.destination in fetched:
                    message = f"The {download.what} in {download.destination} does not run on this machine."
                    raise CannotBuild("unsupported-platform", message, "Delete it and try again, or install your own.")
                fetched.add(download.destination)
                self._fetch(download, tool)
            except StepFailed as failure:
                try:  # Another minor version may be allowed.
                    fallback = choose(False)
                except CannotBuild as refusal:
                    failure.finding = replace(failure.finding, fix=f"{failure.finding.fix} Or: {refusal.finding.fix}")
                    raise failure from None
                if toolchain.cuda and not fallback.cuda:  # A passing network fault must not cost the kernels.
                    raise
                warning: Finding = replace(failure.finding, severity="warning")
                return replace(fallback, findings=(warning, *fallback.findings))
            toolchain = choose(True)
        for tool in toolchain.fetched:
            mark_used(tool.root)
        return toolchain

    def describe(self, tool: Toolkit | Compiler) -> Download:
        """Asks the index, and downloads none of the tool."""
        if isinstance(tool, Compiler):
            subdir, glibc = FETCHABLE_MACHINES[os.uname().machine], os.confstr("CS_GNU_LIBC_VERSION") or "glibc 2.17"
            # Code linked against a newer glibc than this machine's would not load here.
            specs = [f"gxx_impl_{subdir}={tool.major}", f"sysroot_{subdir}<={glibc.split()[-1]}"]
            return Download(f"GCC {tool.major}", "conda-forge", tuple(self.conda.solve(specs)), tool.root)
        what = f"CUDA {tool.version}"
        if release(tool.version).major < 13:  # NVIDIA's wheels for 12 hold no whole nvcc.
            packages = self.conda.solve([f"cuda-version={tool.version}", *_CONDA_PACKAGES])
            return Download(what, "conda-forge", tuple(packages), tool.root)
        wheels = [self.index.find(Requirement(f"nvidia-{name}=={tool.version}.*"), sdist=False) for name in _WHEELS]
        sized = tuple(replace(wheel, size=self.index.size_of(wheel)) for wheel in wheels)
        return Download(what, "NVIDIA's wheels", sized, tool.root)

    def _fetch(self, download: Download, tool: Toolkit | Compiler) -> None:
        self.index.reporter.step(f"Fetching {download}")
        # Whole files outlive a failure, so that the next try goes on from them.
        holding = cache_dir("partial") / download.destination.name
        with locked(cache_dir(download.destination.parent.name)):
            if download.destination.is_dir():
                return
            holding.mkdir(exist_ok=True)
            files = [self.index.download(artifact, holding / artifact.name) for artifact in download.artifacts]
            with atomic_path(download.destination) as folder:
                if files[0].suffix == ".whl":
                    for wheel in files:
                        unpack(wheel, folder.with_name("wheels"))
                    next(folder.parent.glob("wheels/nvidia/*/bin")).parent.rename(folder)
                else:
                    self.conda.extract(files, folder)
                if isinstance(tool, Compiler):
                    _finish_compiler(folder)
            shutil.rmtree(holding)


def _finish_compiler(prefix: Path) -> None:
    """Give it the usual names, and keep the cache's path out of what it links."""
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_text(re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text()))
    for name in ("gcc", "g++"):
        real = next(prefix.glob(f"bin/*-conda-linux-gnu-{name}")).name
        # Its own system headers come first, but Debian's pyconfig.h needs /usr/include too.
        (prefix / "bin" / name).write_text(f'#!/bin/sh\nexec "${{0%/*}}/{real}" -idirafter /usr/include "$@"\n')
        (prefix / "bin" / name).chmod(0o755)
