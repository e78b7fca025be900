"""The model of signatures.toml, its dialect of regex, and its loader."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Mapping, Sequence

from extinstall._util.toml import read_toml

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])+\]|\((?:\?(?:P<\w+>|<?[=!]|-?i?:))?|(?:[*+?]|\{[\d,]+\})\??|.", re.S)
_REWRITES = {
    " ": r"\s{0,12}",  # A wrapped line loses the space at which it was broken.
    "'": r"(?:\\?['\"`]|[^\x00-\x7f]{1,3})",  # gcc's curly quotes too, in whatever code page they were read.
    "*": "{0,300}",  # With every repeat bounded, no pattern takes more than linear time.
    "+": "{1,300}",
    "*?": "{0,300}?",
    "+?": "{1,300}?",
}


_MACRO = re.compile(r"<([A-Z_]+)>")
_PATTERN_KEYS = ("patterns", "near", "not_near")


class Pattern:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens: list[str] = _TOKEN.findall(source)

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile("".join(_REWRITES.get(token, token) for token in self.tokens), re.I)


@dataclass(frozen=True, eq=False)
class Signature:
    """docs/explain.md describes the fields. One without a message is a fact, which others can depend on."""

    code: str
    patterns: tuple[Pattern, ...]
    message: str = ""
    fix: str = ""
    own_fix: str = ""
    rank: int = 30
    build: bool = False
    in_warnings: bool = False
    near: tuple[Pattern, ...] = ()
    not_near: tuple[Pattern, ...] = ()
    when: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    miss: tuple[float, ...] = ()


@dataclass(frozen=True)
class Package:
    #: Empty for any project that has no recipe.
    name: str
    #: What a fix tells the user to install: `{target}`, or `{revision}` where they have to choose a revision.
    target: str
    revision: str
    patterns: tuple[Pattern, ...]


@dataclass(frozen=True)
class Catalogue:
    signatures: Sequence[Signature]
    facts: Sequence[Signature]
    packages: Sequence[Package]
    #: The name to give pip for each module whose distribution has another name.
    distributions: Mapping[str, str]
    #: The causes that verification may report, each with its fix there. An empty fix means building again.
    verify_fixes: Mapping[str, str]
    #: What is removed from a log: escape codes anywhere, and the prefixes after a line break.
    escapes: tuple[re.Pattern[str], ...]
    prefixes: re.Pattern[str]


@lru_cache(maxsize=None)
def catalogue() -> Catalogue:
    document = read_toml(Path(__file__).parents[1] / "signatures.toml")

    def fields(table: Mapping[str, Any]) -> dict[str, Any]:
        return dict(_field(key.replace("-", "_"), value, document["macros"]) for key, value in table.items())

    fixes = {code: cause.pop("verify-fix") for code, cause in document["causes"].items() if "verify-fix" in cause}
    signatures = [
        Signature(code, **fields({**cause, **table}))
        for code, cause in document["causes"].items()
        for table in cause.pop("signatures")
    ]
    packages = [Package(**fields(table)) for table in document["packages"]]
    facts = [
        *(Signature(name, in_warnings=True, **fields({"patterns": item})) for name, item in document["facts"].items()),
        *(Signature(package.name, package.patterns, in_warnings=True) for package in packages if package.name),
    ]
    escapes = tuple(map(re.compile, document["noise"]["escapes"]))
    prefix = _expand("|".join(document["noise"]["prefixes"]), document["macros"])
    prefixes = re.compile(rf"\n(?:[ \t]{{0,200}}(?![ \t])(?:{prefix})){{1,8}}")
    return Catalogue(signatures, facts, packages, document["distributions"], fixes, escapes, prefixes)


def _field(key: str, value: Any, macros: Mapping[str, str]) -> tuple[str, Any]:
    if key in _PATTERN_KEYS:
        return key, tuple(Pattern(_expand(source, macros)) for source in value)
    return key, tuple(value) if isinstance(value, list) else value


def _expand(source: str, macros: Mapping[str, str]) -> str:
    return _MACRO.sub(lambda name: f"(?:{_expand(macros[name[1]], macros)})", source)
