"""Read a log into blocks of lines, without the colours and prefixes that terminals, CI systems and pip add."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import json
import re
import zlib
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import BinaryIO, Iterable, Iterator

from extinstall.diagnose.logs.signatures import catalogue

#: How many bytes of a log are read at a time.
CHUNK = 1 << 18
#: Lines that a block shares with each neighbour, so that every line is seen once with its surroundings.
CONTEXT = 24
#: A longer line is cut into pieces, and then read as a wrapped one.
_LONGEST = 2000

_BLANKS = re.compile(r"\n\n\n+")
_EDGES = " \t\u2502"

#: How far a wrapped message is followed: in characters, enough for a pattern's longest repeat, and in lines.
_BEFORE, _AFTER = 320, 640
_MOST_LINES = 16
_TERMINAL_WIDTHS = range(30, 260)
_NEW_MESSAGE = re.compile(
    r"$|File \"|Traceback |During handling|In file included|\[\d+/\d+\] |\$ |>>> |\d+ +\||[-=_~^*]{4}|FAILED: "
    r"|[\w.]{0,80}(?:Error|Exception|Warning)\b ?:|ERROR:|(?i:warning|note):"
    r"|\S{1,300}(?::\d+:|\(\d+\) ?:) "
)


@dataclass(frozen=True)
class Block:
    lines: list[str]
    #: Each line's width before its prefix was removed, which shows where a terminal wrapped it.
    widths: list[int]
    #: The indexes of the lines to search in this block. The rest are context, shared with its neighbours.
    own: range
    #: How many lines of the log came before lines[0].
    offset: int


def read_text(log: BinaryIO) -> Iterator[str]:
    """Read a log to its end, a piece at a time. It may be in UTF-8, -16 or -32, and gzipped, even if cut short."""
    raw = io.BufferedReader(log)  # type: ignore[type-var]
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    with contextlib.suppress(EOFError, zlib.error, gzip.BadGzipFile):
        head = stream.read(4)
        chunks = chain([head], iter(partial(stream.read1, CHUNK), b""))
        for text in codecs.iterdecode(chunks, json.detect_encoding(head.replace(bytes(4), b"")), "replace"):
            # NULs are left by a log that was truncated while in use, and by UTF-16 that was appended to UTF-8.
            yield text.replace("\0", "").replace("\ufeff", "")


def blocks(pieces: Iterable[str]) -> Iterator[Block]:
    """Split the pieces of a log into overlapping blocks of cleaned lines."""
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


def message_around(block: Block, line: int) -> range:
    """The lines that may form one message with `line`. It errs on the long side: a break between words has no mark."""
    first, size = line, 0
    while first > max(0, line - _MOST_LINES) and size < _BEFORE and _may_continue(block, first):
        first -= 1
        size += len(block.lines[first])
    stop, size = line + 1, 0
    while stop < min(len(block.lines), line + _MOST_LINES) and size < _AFTER and _may_continue(block, stop):
        size += len(block.lines[stop])
        stop += 1
    return range(first, stop)


def unwrapped(block: Block, lines: range) -> range:
    """Extend `lines` over the neighbouring lines that a terminal clearly wrapped."""
    first, stop = lines.start, lines.stop
    while first > max(0, lines.start - _MOST_LINES) and _fills_row(block, first - 1):
        first -= 1
    while stop < min(len(block.lines), lines.stop + _MOST_LINES) and _fills_row(block, stop - 1):
        stop += 1
    return range(first, stop)


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Cut the pieces again so that each ends at a line end, unless a line is too long to hold. CR becomes LF."""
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
    for escape in catalogue().escapes:
        text = escape.sub("", text)
    lines = _BLANKS.sub("\n\n", text.replace("\u00a0", " ")).split("\n")
    if max(map(len, lines)) <= _LONGEST:
        return lines
    return [line[at : at + _LONGEST] for line in lines for at in range(0, len(line) or 1, _LONGEST)]


def _without_prefixes(lines: list[str]) -> list[str]:
    text = catalogue().prefixes.sub("\n", "\n" + "\n".join(lines))
    return [line.strip(_EDGES) for line in text[1:].split("\n")]


def _may_continue(block: Block, line: int) -> bool:
    return bool(block.lines[line - 1]) and (not _NEW_MESSAGE.match(block.lines[line]) or _fills_row(block, line - 1))


def _fills_row(block: Block, line: int) -> bool:
    """Whether the line fills a terminal row: it and another are within a column of the widest line nearby."""
    width = block.widths[line]
    if width not in _TERMINAL_WIDTHS:
        return False
    nearby = block.widths[max(0, line - _MOST_LINES) : line + _MOST_LINES]
    widest = max(nearby)
    return width >= widest - 1 and nearby.count(widest) + nearby.count(widest - 1) > 1
