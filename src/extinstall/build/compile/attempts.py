"""Choose the commands to try for one file: first with our speed-ups, and then upstream's own."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping, Sequence

from extinstall._util.process import Variables
from extinstall.build.compile.call import Call, read_unit
from extinstall.build.compile.header_names import HeaderNames
from extinstall.build.compile.object_cache import ObjectCache
from extinstall.build.compile.trim import Trimmer

#: Object caches do not know nvcc's long flag names, and with -MMD they would miss a change in a system header.
_CACHEABLE_FLAGS = {"-MMD": "-MD", "--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


@dataclass(frozen=True)
class Attempt:
    command: Sequence[str]
    folder: Path
    env: Variables = field(default_factory=dict)
    trimmed: bool = False


@dataclass(frozen=True)
class Tuning:
    """How the compiler commands of one build are changed."""

    #: The scratch folder, which holds the source.
    work: Path
    gencode: Sequence[str] = ()
    #: Upstream's own arch flags are dropped, so that `gencode` applies.
    replaces_archs: bool = False
    replaced_flags: Mapping[str, str] = field(default_factory=dict)
    #: Header folders that every file gets, after those that its command names.
    added_includes: Sequence[Path] = ()
    #: A -g was asked for, by the user's CFLAGS or by CMake's build type, and is not just Python's default.
    keep_debug: bool = False
    trimmer: Trimmer | None = None
    #: Further flags for nvcc, which change only how long it takes.
    nvcc_flags: Sequence[str] = ()
    #: The toolchain's header folders, which do not use torch and so are not read for trimming.
    skip_includes: Sequence[Path] = ()
    objects: ObjectCache | None = None
    header_names: HeaderNames | None = None

    def attempts(self, call: Call) -> tuple[list[Attempt], float]:
        """The commands to try for `call`, in order, and the file's weight: a relative guess at its compile time."""
        gencode = self._gencode_for(call)
        call = call.without_archs() if self.replaces_archs and call.is_nvcc else call
        kept = (word for word in call.arguments if self.replaced_flags.get(word) != "")
        arguments = [self.replaced_flags.get(word, word) for word in kept]
        # torch drops the arch list when any flag holds "arch", as a path like /research does.
        if call.is_nvcc and not call.names_archs:
            arguments += gencode
        arguments += [word for folder in self.added_includes for word in ("-isystem", str(folder))]
        stock = Attempt([*call.program, *arguments], call.folder)
        if call.source is None:
            return [stock], 0
        if not call.is_nvcc and not self.keep_debug:  # Python's own -g comes before -c, and setup.py's after.
            arguments = [word for at, word in enumerate(arguments) if word != "-g" or "-c" in arguments[:at]]
        unit = read_unit(call, self.trimmer.include, self.skip_includes) if self.trimmer else None
        trim = self.trimmer.flags(unit) if self.trimmer and unit else []
        arguments = [*trim, *arguments, *(self.nvcc_flags if call.is_nvcc else ())]
        command, env = [*call.program, *arguments], {}
        if self.objects:
            command = [str(self.objects.program), *call.program, *self._cacheable(arguments, call.folder)]
            env = self.objects.variables_for(self.header_names.digest(call) if self.header_names else "")
        ours = Attempt(command, call.folder, env, bool(trim))
        return [ours, stock] if ours != stock else [stock], _weight(call, unit.code if unit else None, bool(trim))

    def _gencode_for(self, call: Call) -> list[str]:
        """The planned archs, with the suffix that the command gives one: code for 90a may do nothing on plain 90."""
        suffixes = dict(re.findall(r"\b(?:compute|sm)_(\d+)([af])\b", " ".join(call.arguments)))
        return [re.sub(r"(?<=_)\d+\b", lambda arch: arch[0] + suffixes.get(arch[0], ""), x) for x in self.gencode]

    def _cacheable(self, arguments: Sequence[str], folder: Path) -> list[str]:
        """Rewrite arguments for the object cache. Paths in the scratch folder, new in each run, become relative."""
        in_scratch = re.compile(rf"(-I|-isystem|-include|)({re.escape(str(self.work))}(?:/.*)?)")
        matches = [(word, in_scratch.fullmatch(word)) for word in arguments]
        words = [match[1] + os.path.relpath(match[2], folder) if match else word for word, match in matches]
        return [_CACHEABLE_FLAGS.get(word, word) for word in words]


def _weight(call: Call, code: str | None, trimmed: bool) -> float:
    """Guess a file's compile time: a fixed cost for headers, higher under nvcc, plus its size and its kernels."""
    assert call.source is not None
    size = len(code) if code is not None else call.source.stat().st_size if call.source.is_file() else 0
    kernels = len(re.findall(r"<<<|DISPATCH", code or "")) if call.is_nvcc else 0
    return (3 if call.is_nvcc else 1.5) * (4 if trimmed else 16) + size / 5000 + kernels / 2
