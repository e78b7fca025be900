"""Make a build use the chosen toolchain: compose its CUDA_HOME, and name it in variables."""

from __future__ import annotations

import re
from itertools import takewhile
from pathlib import Path
from typing import Mapping, Sequence

from extinstall._util.process import write_script
from extinstall._util.storage import atomic_path, cache_dir, is_safe_in_builds, key_of, mark_used
from extinstall.toolchain.model import Origin, Toolchain, Toolkit

_PROGRAMS_BESIDE_NVCC = ("cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")


def compose_cuda_home(toolkit: Toolkit, work: Path | None = None) -> Path:
    """Make a CUDA_HOME of links to the toolkit, and to the parts that torch's wheels supply.

    The folder is named after its content, so an existing one is never stale. It is in the cache, or in `work` if the
    cache's path has characters that are unsafe in a build.
    """
    headers = {**toolkit.from_wheels.headers, **toolkit.parts.headers}
    libraries = _with_linker_names({**toolkit.from_wheels.libraries, **toolkit.parts.libraries})
    parent = work if work and not is_safe_in_builds(cache_dir("cuda")) else cache_dir("cuda")
    home = parent / f"{toolkit.version}-{key_of(toolkit.nvcc, sorted(headers.items()), sorted(libraries.items()))}"
    if not home.is_dir():
        with atomic_path(home) as folder:
            tools = {
                name: toolkit.nvcc.with_name(name)
                for name in _PROGRAMS_BESIDE_NVCC
                if toolkit.nvcc.with_name(name).exists()
            }
            for part, entries in (("bin", tools), ("include", headers), ("lib64", libraries)):
                (folder / part).mkdir(parents=True)
                for name, path in entries.items():
                    (folder / part / name).symlink_to(path)
            (folder / "lib").symlink_to("lib64")
            # nvcc gets a script, since through a link it would not find its own profile.
            nvcc = toolkit.nvcc
            if not is_safe_in_builds(nvcc):  # nvcc writes the path that it was called by into shell commands.
                (folder / "toolkit").symlink_to(toolkit.root)
                nvcc = home / "toolkit" / nvcc.relative_to(toolkit.root)
            write_script(folder / "bin" / "nvcc", [str(nvcc)])
    return mark_used(home)


def toolchain_variables(toolchain: Toolchain, cuda_home: Path | None) -> dict[str, str]:
    env, compiler = {}, toolchain.compiler
    if toolchain.toolkit:
        env["TORCH_CUDA_ARCH_LIST"] = ";".join(map(str, toolchain.arch_choice.archs))
    if cuda_home:
        env["CUDA_HOME"] = str(cuda_home)
    if compiler and compiler.origin is not Origin.DEFAULT:
        # torch passes CC to nvcc. NVCC_CCBIN is for builds that call nvcc themselves.
        env.update(CC=compiler.cc[0], CXX=compiler.cxx[0], NVCC_CCBIN=compiler.cxx[0])
    return env


def compiler_scripts(toolchain: Toolchain, folder: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Wrap each compiler whose command is not one plain path in a script, and return the variables that name those.

    torch takes CC and CXX as one word each and setuptools splits them, so only a plain path suits both.
    """
    compiler = toolchain.compiler
    if compiler is None:
        return {}
    env = {}
    is_ours = compiler.origin is not Origin.DEFAULT
    for name, command in (("CC", compiler.cc), ("CXX", compiler.cxx)):
        if (is_ours or name in environ) and (len(command) > 1 or not is_safe_in_builds(Path(command[0]))):
            script = folder / key_of(command) / script_name(command)
            script.parent.mkdir(parents=True, exist_ok=True)
            env[name] = str(write_script(script, list(command)))
    if is_ours and "CXX" in env:
        env["NVCC_CCBIN"] = env["CXX"]
    return env


def script_name(command: Sequence[str]) -> str:
    """The file name for a script that wraps this compiler: the compiler's own, since torch judges it by its name."""
    return Path(without_flags(command)[-1]).name


def without_flags(command: Sequence[str]) -> list[str]:
    """A compiler's command up to its first flag: `ccache gcc` for `ccache gcc -pthread -B DIR`.

    Dropping only the words that begin with a dash would keep a flag's value, such as DIR.
    """
    return [command[0], *takewhile(lambda word: not word.startswith("-"), command[1:])]


def _with_linker_names(libraries: Mapping[str, Path]) -> dict[str, Path]:
    """Add the libx.so that `-lx` looks for beside each libx.so.12, since wheels hold only the latter."""
    named = dict(libraries)
    for name, path in sorted(libraries.items()):
        if match := re.fullmatch(r"(lib.+\.so)(\.\d+)+", name):
            named.setdefault(match[1], path)
    return named
