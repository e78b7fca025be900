"""Choose the commands to try for one file: first with our speed-ups, and then upstream's own."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Mapping, Sequence

from extinstall._util.process import Variables
from extinstall.build.compile.call import Call
from extinstall.build.compile.object_cache import ObjectCache
from extinstall.build.compile.trim.trimmer import Trimmer
from extinstall.build.compile.trim.unit import read_unit

#: nvcc acts on these itself, so nvcc_passes.py would lose them. The `-v` in `-Xptxas -v` is not one of them.
_FLAGS_NOT_IN_A_DRY_RUN = re.compile(
    r"(?<!-Xptxas)(?<!--ptxas-options) --?"
    r"(v|verbose|dryrun|time|MP|generate-dependency-targets|MT=\S+|dependency-target-name)[ =]"
)


@dataclass(frozen=True)
class Attempt:
    command: Sequence[str]
    folder: Path
    env: Variables = field(default_factory=dict)
    trimmed: bool = False
    #: The command goes through the object cache.
    cached: bool = False
    #: To run once the command has succeeded, for the observer's sake.
    header_scan: Sequence[str] | None = None


@dataclass(frozen=True)
class Tuning:
    """How the compiler commands of one build are changed."""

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
    #: The script that stands in for nvcc, to run a file's passes side by side.
    nvcc_passes: Path | None = None
    #: The toolchain's header folders, which do not use torch and so are not read for trimming.
    skip_includes: Sequence[Path] = ()
    objects: ObjectCache | None = None
    #: The user's variables, some of which give the compilers flags or include folders.
    environ: Mapping[str, str] = field(default_factory=dict)

    def attempts(self, call: Call) -> tuple[list[Attempt], float]:
        """The commands to try for `call`, in order, and a guess at the file's compile time, in no unit."""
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
        code, trim = None, []
        if self.trimmer and _suits_trimming(call, self.trimmer.include):
            unit = read_unit(call.spelled_out(self.environ), self.trimmer.include, self.skip_includes)
            code, trim = unit.code, self.trimmer.flags(unit)
        arguments = [*trim, *arguments, *(self.nvcc_flags if call.is_nvcc else ())]
        program = self._program_for(call)
        tuned = replace(call, program=program, arguments=tuple(arguments))
        ours = Attempt([*program, *arguments], call.folder, trimmed=bool(trim))
        if self.objects:
            command, env = self.objects.command_for(tuned, self.environ)
            ours = replace(ours, command=command, env=env, cached=True, header_scan=self.objects.header_scan(tuned))
        return [ours, stock] if ours != stock else [stock], _guess(tuned, code, bool(trim))

    def _program_for(self, call: Call) -> tuple[str, ...]:
        """The script that runs nvcc's passes, if it can do all that the command asks for. If not, the compiler."""
        if not (call.is_nvcc and self.nvcc_passes):
            return call.program
        flags = " ".join(("", *call.spelled_out(self.environ).arguments, ""))
        return call.program if _FLAGS_NOT_IN_A_DRY_RUN.search(flags) else (str(self.nvcc_passes),)

    def _gencode_for(self, call: Call) -> list[str]:
        """The planned archs, with the suffix that the command gives one: code for 90a may do nothing on plain 90."""
        suffixes = dict(re.findall(r"\b(?:compute|sm)_(\d+)([af])\b", " ".join(call.arguments)))
        return [re.sub(r"(?<=_)\d+\b", lambda arch: arch[0] + suffixes.get(arch[0], ""), x) for x in self.gencode]


def _suits_trimming(call: Call, torch_include: Path) -> bool:
    """Whether the command itself names torch's folder, and makes no precompiled header for other files to use."""
    is_precompiling = any(language.endswith("-header") for language in call.values("-x"))
    return not is_precompiling and torch_include.resolve() in map(Path.resolve, call.include_folders)


def _guess(call: Call, code: str | None, trimmed: bool) -> float:
    """Guess a file's compile time: a fixed cost for headers, plus its size and its kernels, for each pass over it."""
    assert call.source is not None
    size = len(code) if code is not None else call.source.stat().st_size if call.source.is_file() else 0
    kernels = len(re.findall(r"<<<|DISPATCH", code or "")) if call.is_nvcc else 0
    archs = len(set(re.findall(r"arch=(compute_\w+)", " ".join(call.arguments)))) or 1
    passes = 1 + archs if call.is_nvcc else 1
    return passes * ((6 if trimmed else 24) + size / 10000 + kernels / 4)
