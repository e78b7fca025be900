"""Choose the rules that a failed compile or build calls for, and change compiler commands to apply them.

No file of the source is edited. A rule adds headers or flags, so that the compiler resolves each use by its type.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall._util.files import text_or_empty, write_folder_once
from extinstall.build.compile.call import Call
from extinstall.diagnose.complaints import Complaints
from extinstall.model.ports import Rule

#: A macro that the headers of the compiler, torch or CUDA may ask about.
_SETS_A_MACRO = re.compile(r"^\s*#\s*(define|undef)\s+(NDEBUG\b|_|(TORCH|AT|C10|CUB|THRUST)_)", re.M)


@dataclass(frozen=True)
class Porter:
    #: The rules that this build may use.
    rules: Sequence[Rule] = ()
    #: The project's folder, and the one that the rules' headers are written to.
    tree: Path = Path()
    folder: Path = Path()
    #: The rules that every file gets, since an earlier attempt at the whole build needed them.
    everywhere: Sequence[Rule] = ()
    #: The C++ standard that torch's headers need, such as 20.
    cxx_standard: int | None = None

    def for_file(self, call: Call, output: str, applied: Sequence[Rule]) -> list[Rule]:
        """The further rules to try for a file that has failed. A test of the compiler gets none: it may be meant to."""
        if not call.is_from_ninja:
            return []
        complaints = Complaints.read(output)
        untried = [rule for rule in self._cures() if rule not in applied and not rule.whole_build]
        if any(
            (folder / name).is_file()
            for folder in self._misplaced_includes(call).values()
            for name in complaints.headers
        ):
            return [rule for rule in untried if rule.edit == "absolute-includes"]
        return [rule for rule in untried if complaints.sign_of(rule)]

    def for_build(self, log: str, applied: Sequence[Rule]) -> list[Rule]:
        """The further rules for all files, after a failure at the link or in a file that ninja did not compile."""
        complaints = Complaints.read(log)
        return [rule for rule in self._cures() if rule not in applied and not rule.edit and complaints.sign_of(rule)]

    def apply(self, call: Call, rules: Sequence[Rule]) -> Call:
        if any(rule.edit == "absolute-includes" for rule in rules):
            call = call.with_includes({given: str(folder) for given, folder in self._misplaced_includes(call).items()})
        if self.cxx_standard and any(rule.edit == "raise-standard" for rule in rules):
            call = call.with_standard(self.cxx_standard)
        if call.source and _configures_headers(call.source):
            rules = [rule for rule in rules if "#include" not in rule.prelude]
        is_c = call.source is None or call.source.suffix == ".c"
        return replace(call, arguments=(*([] if is_c else self.flags(rules, call.is_nvcc)), *call.arguments))

    def flags(self, rules: Sequence[Rule], is_nvcc: bool) -> list[str]:
        """Write the rules' headers, and return the flags that bring them into a compile."""
        flags = []
        for rule in rules:
            texts = {**rule.headers, "prelude.h": rule.prelude}
            files = {name: f"#pragma once\n{text}\n" for name, text in texts.items()}
            folder = write_folder_once(self.folder / f"{rule.name}-{rule.digest}", files)
            flags += [f"-I{folder}"] if rule.headers else []
            flags += ["-include", str(folder / "prelude.h")] if rule.prelude else []
            flags += rule.nvcc_flags if is_nvcc else []
        return flags

    def _cures(self) -> Iterator[Rule]:
        return (part for rule in self.rules if not rule.instead for part in rule.parts())

    def _misplaced_includes(self, call: Call) -> dict[str, Path]:
        """The relative include folders that exist in the project's folder, if the command runs in another one."""
        relative = (name for name in call.values("-I", "-isystem") if not os.path.isabs(name))
        is_elsewhere = call.folder != self.tree
        return {name: self.tree / name for name in relative if is_elsewhere and (self.tree / name).is_dir()}


def _configures_headers(source: Path) -> bool:
    """Whether the file sets such a macro before its first #include. A header put ahead of it would miss that."""
    return bool(_SETS_A_MACRO.search(re.split(r"#\s*include", text_or_empty(source))[0]))
