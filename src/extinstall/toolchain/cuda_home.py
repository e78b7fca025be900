"""Compose a CUDA_HOME: one folder of links over a toolkit and torch's NVIDIA wheels."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Mapping

from extinstall._util.storage import atomic_path, cache_dir, is_safe_in_builds, key_of, mark_used
from extinstall.plan.model import Cuda

_TOOLS = ("cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")


def compose_cuda_home(cuda: Cuda, work: Path | None = None) -> Path:
    """It is named after its content, so an existing one is never stale. `work` stands in for an unsafe cache."""
    toolkit = cuda.toolkit
    headers = {**cuda.filling.headers, **toolkit.parts.headers}
    libraries = _with_linker_names({**cuda.filling.libraries, **toolkit.parts.libraries})
    parent = work if work and not is_safe_in_builds(cache_dir("cuda")) else cache_dir("cuda")
    home = parent / f"{toolkit.version}-{key_of(toolkit.nvcc, sorted(headers.items()), sorted(libraries.items()))}"
    if not home.is_dir():
        with atomic_path(home) as folder:
            tools = {name: toolkit.nvcc.with_name(name) for name in _TOOLS if toolkit.nvcc.with_name(name).exists()}
            for part, entries in (("bin", tools), ("include", headers), ("lib64", libraries)):
                (folder / part).mkdir(parents=True)
                for name, path in entries.items():
                    (folder / part / name).symlink_to(path)
            (folder / "lib").symlink_to("lib64")
            # Through a link, nvcc would not find its own profile.
            nvcc = toolkit.nvcc
            if not is_safe_in_builds(nvcc):  # It writes the folder that it was called by into shell commands.
                (folder / "toolkit").symlink_to(toolkit.root)
                nvcc = home / "toolkit" / nvcc.relative_to(toolkit.root)
            write_script(folder / "bin" / "nvcc", [str(nvcc)])
    return mark_used(home)


def write_script(path: Path, command: list[str]) -> Path:
    """A program that runs `command` with its own arguments added."""
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8", errors="surrogateescape")
    path.chmod(0o755)
    return path


def _with_linker_names(libraries: Mapping[str, Path]) -> dict[str, Path]:
    """Wheels hold libx.so.12 but not the libx.so that `-lx` looks for."""
    named = dict(libraries)
    for name, path in sorted(libraries.items()):
        match = re.fullmatch(r"(lib.+\.so)(\.\d+)+", name)
        if match:
            named.setdefault(match.group(1), path)
    return named
