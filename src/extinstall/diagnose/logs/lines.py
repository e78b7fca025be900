"""From text to blocks of lines, without what terminals, CI systems and pip put around them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Iterator

#: Lines that a block shares with each neighbour, so that every line is seen once with its surroundings.
CONTEXT = 24
#: A longer line is cut into pieces, and then read as a wrapped one.
_LONGEST = 2000

# Apart, since the regex engine finds a fixed start far sooner than one of several.
_ESCAPES = tuple(
    map(
        re.compile,
        (
            r"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()]B)",
            r"\\(?:u001[bB]|x1[bB]|033)\[[0-9;]{0,40}[mK]",  # In a notebook's JSON, or a repr.
            *(stand_in + r"\[[0-9;]{0,40}[mK]" for stand_in in (r"\^\[", "\ufffd", "\u241b", "\u2190")),
            r"\[[0-9][0-9;]{0,20}m",  # Pasting lost the escape character.
        ),
    )
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_TIME = rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_CLOCK}(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_PREFIXES = (
    rf"\[{_TIME}\]",
    rf"(?:[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t)?{_TIME}(?: std(?:out|err) [FP]| \d\d[OE]\+?)?(?=\s)",  # gh, k8s, GitLab
    rf"[A-Z][a-z][a-z] [ \d]\d {_CLOCK}(?: \S{{1,60}} \S{{1,60}}\]:)?",
    r"#\d{1,4}(?=\s)",  # BuildKit's step, and then its seconds
    r"(?:\d\.\d{3}|\d\d\.\d\d|\d{3,5}\.\d)(?= )",
    r"Step #\d{1,3}(?: - \"[^\"\n]{1,60}\")?:",
    r"\[(?:rank|default)\d{1,5}\]:",
    r"\[\d{1,3},\d{1,5}\]<std(?:out|err)>:",
    r"\[(?:stderr|stdout|pipenv\.exceptions\.\w{1,30})\]:?",
    r"##\[\w{1,12}\]",
    r"\((?:\w{1,40} )?pid=\d{1,8}[^)\n]{0,40}\)",
    r"[A-Za-z][\w.-]{0,40}[_-]\d{1,3} {1,20}\|",  # docker compose
    r"\d{1,4}>|\d{1,4}:(?= )|remote:|DEBUG(?= )|E(?=  )|>(?= )|=>(?= )",
    r"[\u2502\u2503|\u00d7]|[\u2570\u251c]\u2500[>\u25b6]",
)
_PREFIX = re.compile(rf"\n(?:[ \t]{{0,200}}(?![ \t])(?:{'|'.join(_PREFIXES)})){{1,8}}")
_BLANKS = re.compile(r"\n\n\n+")
_EDGES = " \t\u2502"


@dataclass(frozen=True)
class Block:
    lines: list[str]
    #: Of each line as it was saved, which is what a terminal wrapped.
    widths: list[int]
    #: The lines that no other block answers for.
    own: range
    #: How many lines of the log came before lines[0].
    offset: int


def blocks(pieces: Iterable[str]) -> Iterator[Block]:
    lines: list[str] = []
    widths: list[int] = []
    start = offset = 0
    for text in _whole_lines(pieces):
        saved = _split(text)
        lines = lines + _without_prefixes(saved)
        widths = widths + list(map(len, saved))
        if len(lines) > 2 * CONTEXT:
            yield Block(lines, widths, range(start, len(lines) - CONTEXT), offset)
            offset += len(lines) - 2 * CONTEXT
            lines, widths, start = lines[-2 * CONTEXT :], widths[-2 * CONTEXT :], CONTEXT
    yield Block(lines, widths, range(start, len(lines)), offset)


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        text = rest + piece
        body = text.rstrip("\r")  # The \n of a \r\n may be in the next piece.
        pending = "\r" if len(body) < len(text) else ""
        if "\r" in body:
            body = body.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        whole, newline, rest = body.rpartition("\n")
        if newline:
            yield whole
        if len(rest) > 2 * _LONGEST:
            yield rest[:-_LONGEST]
            rest = rest[-_LONGEST:]
        rest += pending
    yield rest.rstrip("\r")


def _split(text: str) -> list[str]:
    for escape in _ESCAPES:
        text = escape.sub("", text)
    lines = _BLANKS.sub("\n\n", text.replace("\u00a0", " ")).split("\n")
    if max(map(len, lines)) <= _LONGEST:
        return lines
    return [line[at : at + _LONGEST] for line in lines for at in range(0, len(line) or 1, _LONGEST)]


def _without_prefixes(lines: list[str]) -> list[str]:
    text = _PREFIX.sub("\n", "\n" + "\n".join(lines))
    return [line.strip(_EDGES) for line in text[1:].split("\n")]
