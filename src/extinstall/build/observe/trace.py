"""The observers' log. Each record has a kind, the name of the program that made it, and a value.

| Kind | Value |
|---|---|
| read, stat, enter, write | A path that was opened or listed; asked about; made the current folder; written. |
| exec, which | A program that was started by its path; by its name. |
| start, hooked | For Python, its process id: when it started; when observer_site.py began to watch it. |
| command | The text after a program's `-c`. |
| native | An argument such as `-march=native`. |
| failed, succeeded | A C, C++ or CUDA file that was among the arguments of a program that ended so. |
| variable, getenv | A variable that the project's Python code looked up; that any other code did. |
| environ | Nothing. The project's Python code listed all variables. |
| import, driver-import | A top-level package that the project's code looked for; that setuptools or the like did. |
| distribution | A distribution whose metadata the project's code looked for. |
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Sequence

PYTHON = "python"
_ANY_PROGRAM = re.compile(".*", re.S)


class Record(NamedTuple):
    kind: str
    #: The name of the executable, with links resolved; `PYTHON` for every Python.
    program: str
    value: str


@dataclass(frozen=True)
class Trace:
    records: Sequence[Record]
    #: False if the observers did not run, or could not write every record.
    is_whole: bool
    #: When the build began, in nanoseconds on the file system's clock.
    begun: int

    @classmethod
    def parse(cls, log: bytes, lost_records: bool, begun: int) -> Trace:
        fields = os.fsdecode(log).split("\0")
        records = list(map(Record, fields[0::3], fields[1::3], fields[2::3]))
        return cls(records, not lost_records and {"start", "hooked"} <= {item.kind for item in records}, begun)

    def of(self, *kinds: str) -> list[Record]:
        return [item for item in self.records if item.kind in kinds]

    def values(self, kind: str, by: re.Pattern[str] = _ANY_PROGRAM) -> set[str]:
        """The values of this kind, from the programs whose names match `by`."""
        found = (values for (its_kind, name), values in self._values.items() if its_kind == kind and by.fullmatch(name))
        return set().union(*found)

    @cached_property
    def _values(self) -> dict[tuple[str, str], set[str]]:
        """The values by kind and program. A large build has a hundred thousand, most of them the compiler's reads."""
        values = defaultdict(set)
        for kind, program, value in self.records:
            values[kind, program].add(value)
        return values
