"""Compose a CUDA_HOME: links to a toolkit and to what completes it, and a stub of the driver's library."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Mapping

from extinstall._util import process
from extinstall._util.files import atomic_path, copy_atomically, text_or_empty
from extinstall._util.hashing import key_of
from extinstall._util.storage import cache_dir, is_safe_in_builds, mark_used
from extinstall.toolchain.activate import without_flags
from extinstall.toolchain.model import Compiler, Parts, Toolchain, Toolkit

_PROGRAMS_BESIDE_NVCC = ("cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")
_DRIVER = "libcuda.so"
_DRIVER_HEADERS = ("cuda.h", "cudaEGL.h", "cudaGL.h", "cudaProfiler.h", "cudaVDPAU.h")


def compose_cuda_home(toolchain: Toolchain, work: Path, fallback: Path | None = None) -> Path | None:
    """The CUDA_HOME for a build with these tools; None if it has no toolkit, or that is not here yet.

    The folder is named after its content, so an existing one is never stale. It is in the cache, unless that path
    has characters that are unsafe in a build: then it is in `fallback`, or in the scratch folder `work`.
    """
    toolkit, compiler = toolchain.toolkit, toolchain.compiler
    if toolkit is None or toolkit in toolchain.missing:
        return None
    if compiler and _DRIVER not in toolkit.all_parts.stubs and (stub := _driver_stub(toolkit, compiler, work)):
        toolkit = replace(toolkit, supplied=toolkit.supplied | Parts(stubs={_DRIVER: stub}))
    parts = toolkit.all_parts
    content = (sorted(entries.items()) for entries in (parts.headers, parts.libraries, parts.stubs))
    parent = cache_dir("cuda") if is_safe_in_builds(cache_dir("cuda")) else fallback or work
    home = parent / f"{toolkit.version}-{key_of(toolkit.nvcc, *content)}"
    return mark_used(home if home.is_dir() else link_toolkit(toolkit, home))


def link_toolkit(toolkit: Toolkit, home: Path) -> Path:
    """Make the folder `home`, with the usual layout of a toolkit."""
    parts = toolkit.all_parts
    beside = (toolkit.nvcc.with_name(name) for name in _PROGRAMS_BESIDE_NVCC)
    layout = {
        "bin": {path.name: path for path in beside if path.exists()},
        "include": parts.headers,
        "lib64": {name: path for name, path in _with_linker_names(parts.libraries).items() if name != "stubs"},
        "lib64/stubs": parts.stubs,
    }
    with atomic_path(home) as folder:
        for part, entries in layout.items():
            (folder / part).mkdir(parents=True)
            for name, path in entries.items():
                (folder / part / name).symlink_to(path)
        (folder / "lib").symlink_to("lib64")
        for name in (name for name in parts.stubs if name.endswith(".so")):
            # Builds search lib64 for -lcuda, and not stubs. A linker script named libcuda.a sends the linker on to the
            # stub, while the loader, which must never be given a stub, does not look at it.
            script = (folder / "lib64" / name).with_suffix(".a")
            if name not in layout["lib64"] and not os.path.lexists(script):
                script.write_text(f'INPUT("{home}/lib64/stubs/{name}")\n')
        # nvcc gets a script, since through a link it would not find its own profile.
        nvcc = toolkit.nvcc
        if not is_safe_in_builds(nvcc):  # nvcc writes the path that it was called by into shell commands.
            (folder / "toolkit").symlink_to(toolkit.root)
            nvcc = home / "toolkit" / nvcc.relative_to(toolkit.root)
        process.write_script(folder / "bin" / "nvcc", [str(nvcc)])
    return home


def _driver_stub(toolkit: Toolkit, compiler: Compiler, work: Path) -> Path | None:
    """A library that has the driver's name and all its functions, to link against. None if it does not compile.

    An empty one would not do: a linker with --as-needed drops a library from which nothing is used.
    """
    headers = toolkit.all_parts.headers
    text = "".join(text_or_empty(headers[name]) for name in _DRIVER_HEADERS if name in headers)
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", text)))
    stub = cache_dir("tools") / f"driver-stub-{os.uname().machine}-{key_of(names)}.so"
    if names and not stub.exists():
        # Macros add these suffixes in a build with a default stream for each thread.
        every = dict.fromkeys(f"{name}{suffix}" for name in names for suffix in ("", "_ptds", "_ptsz"))
        aliases = "".join(f'int {name}(void) __attribute__((alias("stub")));\n' for name in every)
        source = Path(tempfile.mkdtemp(dir=work), "stub.c")
        source.write_text(f"static int stub(void) {{ return 34; /* CUDA_ERROR_STUB_LIBRARY */ }}\n{aliases}")
        flags = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{_DRIVER}.1"]
        if process.run([*without_flags(compiler.cc), *flags, source, "-o", source.with_suffix(".so")]).ok:
            copy_atomically(source.with_suffix(".so"), stub)
    return mark_used(stub) if stub.exists() else None


def _with_linker_names(libraries: Mapping[str, Path]) -> dict[str, Path]:
    """Add the libx.so that `-lx` looks for beside each libx.so.12, since wheels and conda's packages hold only that."""
    named = dict(libraries)
    for name, path in sorted(libraries.items()):
        if match := re.fullmatch(r"(lib.+\.so)(\.\d+)+", name):
            named.setdefault(match[1], path)
    return named
