"""Solve and extract conda packages with py-rattler, which is on PYTHONPATH for this script alone.

Usage: solve ANSWER CACHE CHANNEL SPEC...  or  extract FOLDER PACKAGE...
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
from pathlib import Path


async def solve(answer: str, cache: str, channel: str, *specs: str) -> None:
    import rattler

    records = await rattler.solve(
        [channel],
        list(specs),
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    found = [(record.url, record.sha256.hex(), record.size) for record in records]
    Path(answer).write_text(json.dumps(found), encoding="utf-8")


def extract(folder: str, *packages: str) -> None:
    """Extract each package into a numbered subfolder of `folder`."""
    from rattler import package_streaming

    for index, package in enumerate(packages):
        unpack = package_streaming.extract_tar_bz2 if package.endswith(".tar.bz2") else package_streaming.extract
        unpack(Path(package), Path(folder, str(index)))


if __name__ == "__main__":
    if sys.argv[1] == "solve":
        asyncio.run(solve(*sys.argv[2:]))
    else:
        extract(*sys.argv[2:])
    os._exit(0)  # rattler's threads can crash the interpreter's shutdown.
