"""Download a tool, and lay it out in its folder of the cache."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Sequence

from extinstall._util.archive import merge_folders, top_of, unpack
from extinstall._util.files import atomic_path
from extinstall._util.locking import locked_entry
from extinstall._util.storage import cache_dir
from extinstall.environment.index import Index
from extinstall.reporting import StepFailed
from extinstall.toolchain.conda import Conda
from extinstall.toolchain.downloads import Download, Registry
from extinstall.toolchain.model import Compiler, LibraryHeaders, PythonHeaders

#: libstdc++ includes this header of glibc 2.32 wherever it finds one, and a fetched GCC's glibc lacks the variable.
_SINGLE_THREADED_H = """#pragma once
static const char __libc_single_threaded = 0; /* "Not known to be", which is always safe. */
"""


def fetch(download: Download, index: Index, work: Path) -> None:
    index.reporter.step(f"Fetching {download}")
    destination = download.tool.root
    partial = cache_dir("partial") / destination.name  # Whole files outlive a failure, for the next try.
    with locked_entry(destination, index.reporter):
        if destination.is_dir():
            return
        cache_dir(destination.parent.name)
        files = [index.download(artifact, partial / artifact.name) for artifact in download.artifacts]
        with atomic_path(destination) as folder:
            unpacked = folder.with_name("unpacked")
            if download.registry is Registry.CONDA:
                Conda(index, work).extract(files, unpacked)
            else:
                _unpack_together(files, unpacked)
            _lay_out(download, unpacked, folder)
        shutil.rmtree(partial, ignore_errors=True)  # It was never made if all the files are local.


def _unpack_together(archives: Sequence[Path], folder: Path) -> None:
    """Merge wheels, or archives that each wrap their files in a folder."""
    for archive in archives:
        single = folder.with_name(archive.name)
        unpack(archive, single)
        merge_folders(single if archive.suffix == ".whl" else top_of(single), folder)


def _lay_out(download: Download, unpacked: Path, folder: Path) -> None:
    """Move what is needed of the unpacked files to `folder`."""

    def find(*patterns: str) -> Path:
        for path in (path for pattern in patterns for path in unpacked.glob(pattern)):
            return path
        message = f"The files of {download} hold no {patterns[0]}."
        raise StepFailed("fetch-failed", message, "Check that the mirror has upstream's own files.")

    if isinstance(download.tool, PythonHeaders):
        find("include/python3*/Python.h").parent.rename(folder)
    elif isinstance(download.tool, LibraryHeaders):  # torch brings the libraries, which take gigabytes.
        top = find("include/cublas_v2.h", "targets/*/include/cublas_v2.h").parent.parent
        (folder / "lib").mkdir(parents=True)
        for part in (name for name in ("include", "lib/stubs") if (top / name).is_dir()):
            (top / part).rename(folder / part)
    elif isinstance(download.tool, Compiler):
        unpacked.rename(folder)
        _finish_compiler(folder)
    else:
        find("bin/nvcc", "nvidia/*/bin/nvcc").parent.parent.rename(folder)
        if download.registry is Registry.ARCHIVES and not (folder / "lib64").exists():
            (folder / "lib64").symlink_to("lib")  # That is where nvcc looks.


def _finish_compiler(prefix: Path) -> None:
    """Make a fetched GCC work like the system's, under the names gcc and g++.

    It keeps its own glibc, and finds the system's other headers and libraries after those. Debian's pyconfig.h is among
    them. Those libraries use a newer glibc than the linker sees, so their own symbols are left for the loader to check.
    And the cache's path is kept out of the RPATH of what it links.
    """
    multiarch = f"{os.uname().machine}-linux-gnu"
    libraries = " ".join(f"-L{folder}" for folder in ("/usr/local/lib", f"/usr/lib/{multiarch}", "/usr/lib64"))
    linking = f"{libraries} --allow-shlib-undefined"
    includes = " ".join(f"-idirafter {x}" for x in ("/usr/local/include", f"/usr/include/{multiarch}", "/usr/include"))
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text())
        specs.write_text(re.sub(r"^\*link_libgcc:\n.*", rf"\g<0> {linking}", text, flags=re.M))
    for folder in prefix.glob("*-conda-linux-gnu/sysroot/usr/include/sys"):
        (folder / "single_threaded.h").write_text(_SINGLE_THREADED_H)
    for name in ("gcc", "g++"):
        real = next(prefix.glob(f"bin/*-conda-linux-gnu-{name}")).name
        (prefix / "bin" / name).write_text(f'#!/bin/sh\nexec "${{0%/*}}/{real}" "$@" {includes}\n')
        (prefix / "bin" / name).chmod(0o755)
