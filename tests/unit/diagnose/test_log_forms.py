import gzip
import io
import json
import re
import textwrap
import tracemalloc

import pytest

from extinstall.diagnose.explain import explain

ERROR = "ImportError: /env/ops/_C.so: undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
LOG = f'Traceback (most recent call last):\n  File "/w/train.py", line 1, in <module>\n{ERROR}\n'
NOISE = b"[3/9] c++ -Werror=format-security -I/env/torch/include -c /w/src/op.cpp -o /w/build/op.o -O3\n"


class Pipe(io.RawIOBase):
    """Gives what it has, a piece at a time, and cannot seek."""

    def __init__(self, pieces):
        self.pieces, self.rest = iter(pieces), b""

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self.rest or next(self.pieces, b"")
        given, self.rest = piece[: len(buffer)], piece[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)


def assert_found(findings):
    assert [finding.code for finding in findings] == ["cxx-abi-mismatch"]
    assert findings[0].evidence[-1].startswith("demangled: c10::detail::torchCheckFail(")


@pytest.mark.parametrize(
    "prefix",
    [
        "      ",
        "2025-03-04T05:06:07.1234567Z ",
        "build\tRun tests\t2025-03-04T05:06:07.1234567Z ",
        "[2025-03-04T05:06:07.123Z] ",
        "05:06:07  ",
        "#14 12.34 ",
        "2025-03-04T05:06:07.1234567Z #14 1.234   ",
        'Step #1 - "build": ',
        "trainer-1  | ",
        "[rank3]: ",
        "E       ",
        "  \u2502 ",
        "\x1b[91m",
    ],
)
def test_prefixes(prefix):
    assert explain(textwrap.indent(LOG, prefix))[0].evidence[0] == ERROR
    assert_found(explain(textwrap.indent(re.sub(r"(.{40})", "\\1\n", LOG), prefix)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline):
    data = f"caf\u00e9\n{LOG}".replace("\n", newline).encode(encoding)

    assert explain(Pipe(data[at : at + 7] for at in range(0, len(data), 7)))[0].evidence[0] == ERROR


@pytest.mark.parametrize("escape", ["\x1b", "^[", "\\u001b", "\ufffd", ""])
def test_colours(escape):
    assert explain(LOG.replace("symbol", f"{escape}[01;31msymbol{escape}[0m"))[0].evidence[0] == ERROR


@pytest.mark.parametrize("width", range(30, 90, 7))
def test_wrapping(width):
    assert_found(explain(re.sub(rf"(.{{{width}}})", "\\1\n", LOG)))
    assert_found(explain(textwrap.fill(ERROR, width, subsequent_indent="    ")))


def test_a_notebook_file():
    assert_found(explain(json.dumps({"outputs": [{"traceback": LOG.splitlines()}]}, indent=1)))


def test_gzip_whole_joined_and_cut():
    assert_found(explain(io.BytesIO(gzip.compress(NOISE) + gzip.compress(LOG.encode()))))
    assert_found(explain(io.BytesIO(gzip.compress(LOG.encode())[:-6])))


@pytest.mark.parametrize(
    "data",
    [bytes(4096) + LOG.encode(), NOISE + LOG.encode("utf-16"), gzip.compress(LOG.encode("utf-16"))],
    ids=["truncated while in use", "UTF-16 appended to UTF-8", "gzipped UTF-16"],
)
def test_a_log_that_went_through_several_hands(data):
    assert_found(explain(io.BytesIO(data)))


@pytest.mark.parametrize("data", [b"", b"\n", b"\0" * 5000, bytes(range(256)) * 40, b"\x1f\x8b\x08 not gzip at all"])
def test_what_is_no_log(data):
    assert explain(io.BytesIO(data)) == []


def test_a_message_is_read_whole_wherever_a_piece_ends(monkeypatch):
    monkeypatch.setattr("extinstall.diagnose.logs.lines.CHUNK", 2500)
    message = b"in _get_cuda_arch_flags\r\nIndexError: list ind\r\nex out of range\r\n"
    for before in range(45, 110, 3):
        assert [item.code for item in explain(io.BytesIO(NOISE * before + message + NOISE * 30))] == ["no-arch"]


@pytest.mark.parametrize("newline", [b"\n", b"\r", b" "])
def test_memory_does_not_grow_with_the_log(newline):
    piece, held = NOISE.replace(b"\n", newline) * 700, []

    def pieces():
        for count in range(8):
            if count == 3:  # Tracing is slow, so it starts once the signatures are loaded.
                tracemalloc.start()
            held.append(tracemalloc.get_traced_memory()[0])
            yield piece
        tracemalloc.stop()
        yield LOG.encode()

    assert_found(explain(Pipe(pieces())))
    assert held[-1] - held[-3] < len(piece)
