"""The model of a signature, its dialect of regex, and the loader of the signatures and of advice.toml."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Collection, Mapping, Sequence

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

#: For each trait of a reader, in the order of preference, the texts to try.
Texts = Mapping[str, Sequence[str]]


class Pattern:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens: list[str] = _TOKEN.findall(source)

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile("".join(_REWRITES.get(token, token) for token in self.tokens), re.I)


@dataclass(frozen=True, eq=False)
class Signature:
    """docs/internals/signatures.md describes the fields. One with no message is a fact, which others can depend on."""

    code: str
    patterns: tuple[Pattern, ...]
    message: str = ""
    fix: Texts = field(default_factory=dict)
    own_fix: str = ""
    package: str = ""
    rank: int = 30
    build: bool = False
    in_warnings: bool = False
    near: tuple[Pattern, ...] = ()
    not_near: tuple[Pattern, ...] = ()
    when: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    miss: tuple[float, ...] = ()

    def fix_for(self, known: Collection[str]) -> Texts:
        return {"any": (self.own_fix,)} if "own" in known and self.own_fix else self.fix


@dataclass(frozen=True)
class Catalogue:
    signatures: Sequence[Signature]
    facts: Sequence[Signature]
    #: The patterns that name a package: "log" for the whole log, and "build" and "import" for the lines near an error.
    mentions: Mapping[str, Sequence[Pattern]]
    #: The causes that verification may report, each with its fix there. An empty fix means building again.
    verify_fixes: Mapping[str, str]
    #: What is removed from a log: escape codes anywhere, and the prefixes after a line break.
    escapes: tuple[re.Pattern[str], ...]
    prefixes: re.Pattern[str]
    # The tables of advice.toml, which describes them.
    phrases: Mapping[str, Texts]
    installs: Mapping[str, Texts]
    edits: Mapping[str, str]
    distributions: Mapping[str, str]
    lookups: Mapping[str, Mapping[str, Any]]
    projects: Mapping[str, Mapping[str, Any]]


@lru_cache(maxsize=None)
def catalogue() -> Catalogue:
    folder = Path(__file__).parents[1]
    files = {path.stem: read_toml(path) for path in sorted((folder / "signatures").glob("*.toml"))}
    document, advice = files.pop("common"), read_toml(folder / "advice.toml")
    causes = {code: cause for file in files.values() for code, cause in file["causes"].items()}

    def fields(table: Mapping[str, Any]) -> dict[str, Any]:
        return dict(_field(key.replace("-", "_"), value, document["macros"]) for key, value in table.items())

    fixes = {code: cause.pop("verify-fix") for code, cause in causes.items() if "verify-fix" in cause}
    signatures = [
        Signature(code, **fields({**cause, **table}))
        for code, cause in causes.items()
        for table in cause.pop("signatures")
    ]
    facts = [
        Signature(name, in_warnings=True, **fields({"patterns": item})) for name, item in document["facts"].items()
    ]
    mentions = {kind: fields({"patterns": item})["patterns"] for kind, item in document["mentions"].items()}
    escapes = tuple(map(re.compile, document["noise"]["escapes"]))
    prefix = _expand("|".join(document["noise"]["prefixes"]), document["macros"])
    prefixes = re.compile(rf"\n(?:[ \t]{{0,200}}(?![ \t])(?:{prefix})){{1,8}}")
    phrases, installs = (
        {key: _texts(value) for key, value in advice[name].items()} for name in ("phrases", "installs")
    )
    tables = (advice[name] for name in ("edits", "distributions", "lookups", "projects"))
    return Catalogue(signatures, facts, mentions, fixes, escapes, prefixes, phrases, installs, *tables)


def _field(key: str, value: Any, macros: Mapping[str, str]) -> tuple[str, Any]:
    if key in _PATTERN_KEYS:
        return key, tuple(Pattern(_expand(source, macros)) for source in value)
    if key == "fix":
        return key, _texts(value)
    return key, tuple(value) if isinstance(value, list) else value


def _texts(value: Any) -> Texts:
    """A text, a list of texts, or a table of either by trait, as such a table of lists."""
    table = value if isinstance(value, dict) else {"any": value}
    return {trait: (texts,) if isinstance(texts, str) else tuple(texts) for trait, texts in table.items()}


def _expand(source: str, macros: Mapping[str, str]) -> str:
    return _MACRO.sub(lambda name: f"(?:{_expand(macros[name[1]], macros)})", source)
