"""Make a build use the chosen toolchain: name it in variables."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Mapping, Sequence

from extinstall._util.hashing import key_of
from extinstall._util.process import write_script
from extinstall._util.storage import is_safe_in_builds
from extinstall.toolchain.model import Compiler, Facts, Origin, Toolchain

_COMPILER_NAME = re.compile(r"(.*-)?(g?cc|[gc]\+\+|clang(\+\+)?)(-[\d.]+)?")


def toolchain_variables(toolchain: Toolchain, cuda_home: Path | None, facts: Facts) -> dict[str, str]:
    env = compiler_variables(toolchain.compiler) if toolchain.compiler else {}
    if toolchain.toolkit:
        env["TORCH_CUDA_ARCH_LIST"] = ";".join(map(str, toolchain.arch_choice.archs))
    includes = [toolchain.python_headers.root] if toolchain.python_headers else []
    if cuda_home:
        env["CUDA_HOME"] = str(cuda_home)
        includes += [cuda_home / "include"] if facts.target.torch and not facts.target.torch.includes_cuda_home else []
    if includes:
        folders = [*map(str, includes), *filter(None, facts.environ.get("CPATH", "").split(os.pathsep))]
        env["CPATH"] = os.pathsep.join(dict.fromkeys(folders))
    return env


def compiler_variables(compiler: Compiler) -> dict[str, str]:
    """Name a compiler other than the default. torch passes CC to nvcc, and NVCC_CCBIN is for other builds."""
    if compiler.origin is Origin.DEFAULT:
        return {}
    return {"CC": compiler.cc[0], "CXX": compiler.cxx[0], "NVCC_CCBIN": compiler.cxx[0]}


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
    """A compiler's command up to the compiler itself: `nice -n 5 gcc` for `nice -n 5 gcc -pthread -B DIR`.

    A compiler of an unknown name is taken to be the last word before the first flag.
    """
    named = (at + 1 for at, word in enumerate(command) if word[:1] != "-" and _COMPILER_NAME.fullmatch(Path(word).name))
    before_flags = (at for at, word in enumerate(command) if at and word.startswith("-"))
    return list(command[: next(named, None) or next(before_flags, None)])
