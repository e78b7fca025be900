"""The porting rules of ports.toml: what makes source for an older torch, CUDA or compiler build on this one."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Iterator, Literal, Mapping, Sequence

from extinstall._util.hashing import json_digest
from extinstall._util.toml import read_toml
from extinstall.model.recipe import Conditions


@dataclass(frozen=True)
class Rule(Conditions):
    """One API change. `why` says what changed."""

    name: str = ""

    # The signs of it in a compiler's output. Any one will do, and so will a missing header that is in `headers`.
    #: A pattern for a name that is not declared, or a header that is not found.
    names: str = ""
    #: Patterns that must all be found.
    errors: Sequence[str] = ()
    #: A pattern for source code that will probably need the rule. Only `plan` uses it.
    expected: str = ""

    # The cure.
    #: Headers that go first on the include path, by name. One that adds to the real header uses #include_next.
    headers: Mapping[str, str] = field(default_factory=dict)
    #: Code that is compiled ahead of the file.
    prelude: str = ""
    #: Headers that used to come along with others, each with a pattern for its names. Only those needed are included.
    includes: Mapping[str, str] = field(default_factory=dict)
    nvcc_flags: Sequence[str] = ()
    #: A change that is made in code: to a command's -I, -std or -gencode flags, or to TORCH_CUDA_ARCH_LIST.
    edit: Literal["", "absolute-includes", "raise-standard", "replace-gencode", "replace-arch-list"] = ""
    #: The fault shows only when the files are linked, so all of them are compiled again.
    whole_build: bool = False

    #: What to use now, if there is no exact equivalent and so no cure.
    instead: str = ""

    @property
    def digest(self) -> str:
        return json_digest(asdict(self))[:16]

    def parts(self) -> Iterator[Rule]:
        """The rule itself, or one for each of its `includes`."""
        for header, names in self.includes.items():
            yield replace(self, why=f"{self.why}: <{header}>", names=names, prelude=f"#include <{header}>", includes={})
        if not self.includes:
            yield self


def names_of(rules: Sequence[Rule]) -> str:
    """The rules' names for a message. The parts of one rule share a name, which is given once."""
    return ", ".join(dict.fromkeys(rule.name for rule in rules))


RULES = {
    name: Rule(name=name, **{key.replace("-", "_"): value for key, value in table.items()})
    for name, table in read_toml(Path(__file__).with_name("ports.toml")).items()
}
