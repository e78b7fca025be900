"""Hashes of files and of values."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import IO


def file_hash(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return stream_hash(stream, algorithm)


def stream_hash(stream: IO[bytes], algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm)
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def key_of(*parts: object) -> str:
    """A short, stable folder name for `parts`."""
    return hashlib.sha256(repr(parts).encode("utf-8", "surrogateescape")).hexdigest()[:16]


def json_digest(value: object) -> str:
    """The sha256 of a value that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
