"""From the bytes of a saved log to its text, a piece at a time."""

from __future__ import annotations

import codecs
import zlib
from itertools import chain
from typing import BinaryIO, Iterator

CHUNK = 1 << 18
_SAMPLE = 4096
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # Before UTF-16's, which it starts with.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def decode(stream: BinaryIO) -> Iterator[str]:
    """Never fails on what the bytes are, and never seeks."""
    head, chunks = _peek(iter(lambda: stream.read(CHUNK), b""))
    if head.startswith(b"\x1f\x8b\x08"):
        head, chunks = _peek(_gunzip(chunks))
    decoder = codecs.getincrementaldecoder(_encoding(head))("replace")
    for chunk in chunks:
        # NULs are what is left of UTF-16 that was appended to a UTF-8 file.
        yield decoder.decode(chunk).replace("\0", "").replace("\ufeff", "")
    yield decoder.decode(b"", final=True)


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _SAMPLE:
            break
    return head[:_SAMPLE], chain([head], chunks)


def _encoding(head: bytes) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) * 0.4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A damaged or cut archive gives what came before the damage."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        for data in chunks:
            while data:
                if inflater.eof:
                    inflater = zlib.decompressobj(wbits=31)
                yield inflater.decompress(data, CHUNK)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error:
        return
