"""Tell from a trace which native files of a wheel its build compiled, and which it only copied."""

from __future__ import annotations

import contextlib
import os
import re
import zipfile
from pathlib import Path
from typing import Iterable, Iterator

from extinstall._util.elf import HEADER_BYTES, is_native_header
from extinstall._util.hashing import file_hash, stream_hash
from extinstall.build.observe.inputs import unobserved_parts
from extinstall.build.observe.programs import LINKER
from extinstall.build.observe.trace import Trace

#: Where CMake, Meson and Autoconf link their tests of the compiler.
_PROBE = re.compile(r"/(CMakeFiles|meson-private)/|/conftest[^/]*$|^/dev/")


def compiled_files(trace: Trace, wheel: Path, source: Path, unpacked: Iterable[Path]) -> list[str]:
    """The base names of the native files that the build made, among the wheel's and the `unpacked` ones.

    Those are the files whose names a linker wrote. If something that was linked is not in the wheel under its own
    name, or a linker may have gone unseen, so is any file whose content was not there before the build.
    """
    linked = {os.path.basename(path) for path in trace.values("write", by=LINKER) if not _PROBE.search(path)}
    with zipfile.ZipFile(wheel) as bundle:
        native = [member for member in bundle.infolist() if _is_native(bundle, member)]
        names = {os.path.basename(member.filename) for member in native}
        names.update(path.name for path in unpacked if path.name in linked)
        unsure = [member for member in native if os.path.basename(member.filename) not in linked]
        if unsure and (linked - names or unobserved_parts(trace)):
            earlier = set(_earlier_hashes(trace, source, {member.file_size for member in unsure}))
            linked.update(os.path.basename(item.filename) for item in unsure if _hash(bundle, item) not in earlier)
    return sorted(names & linked)


def _earlier_hashes(trace: Trace, source: Path, sizes: set[int]) -> Iterator[str]:
    """The sha256 of each file of one of these sizes that the build may have read, and that is older than the build."""
    paths: Iterable[str] = trace.values("read") - trace.values("write")
    if not trace.is_whole:
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(source) for name in names)
    for path in map(Path, paths):
        with contextlib.suppress(OSError):
            status = path.stat()
            if status.st_size in sizes and status.st_mtime_ns < trace.begun and path.is_file():
                yield file_hash(path)


def _is_native(bundle: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with bundle.open(member) as stream:
        return is_native_header(stream.read(HEADER_BYTES))


def _hash(bundle: zipfile.ZipFile, member: zipfile.ZipInfo) -> str:
    with bundle.open(member) as stream:
        return stream_hash(stream)
