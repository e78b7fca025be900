"""Read an ELF shared library as the dynamic loader sees it."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import stat
import struct
import sys
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Iterable, Iterator

#: The start of an ELF file, as far as e_machine.
HEADER_BYTES = 20
_MAGIC = b"\x7fELF"
_EXECUTABLE, _SHARED_OBJECT = 2, 3
_PT_INTERP = 3
_WEAK = 2
#: The name, binding and section of a symbol, by the word size of the file.
_SYMBOL = {32: "I8xBxH", 64: "IBxH16x"}


class NotDynamic(ValueError):
    """An intact ELF file that the dynamic loader has no part in, such as a static executable."""


def is_elf(path: Path) -> bool:
    return _header(path).startswith(_MAGIC)


def is_native(path: Path) -> bool:
    """Whether this is a library or an executable for this processor. An object file or a cubin is neither."""
    return is_native_header(_header(path))


def is_native_header(header: bytes) -> bool:
    kind = int.from_bytes(header[16:18], sys.byteorder)
    return kind in (_EXECUTABLE, _SHARED_OBJECT) and _platform(header) == _own_platform()


def is_static(program: Path) -> bool:
    """Whether this is an ELF program that starts without the dynamic loader, and so ignores LD_PRELOAD."""
    try:
        with program.open("rb") as stream:
            head = stream.read(4096)
        offset, size, count = struct.unpack_from("=32xQ14xHH", head)  # e_phoff, e_phentsize and e_phnum.
        segments = (struct.unpack_from("=I", head, offset + size * at)[0] for at in range(count))
        return head.startswith(_MAGIC) and _PT_INTERP not in segments
    except (OSError, struct.error, OverflowError):
        return False


def expand_origin(entry: str, origin: Path) -> str:
    """The folder that an RPATH entry stands for, in a file that lies in `origin`."""
    return os.path.normpath(entry.replace("${ORIGIN}", str(origin)).replace("$ORIGIN", str(origin)))


class Elf:
    """A shared library, mapped into `data`. Every method raises ValueError if the file is truncated or damaged."""

    def __init__(self, path: Path) -> None:
        from elftools.elf.elffile import ELFFile

        self.path = path
        with _parsing():
            if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would block forever.
                raise ValueError("it is not a file")
            with path.open("rb") as stream:
                self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            self._file: Any = ELFFile(self.data)  # type: ignore[arg-type]
            # Making every section's object would parse the hash tables of libraries that are never searched.
            self._headers = [self._file._get_section_header(index) for index in range(self._file.num_sections())]
            dynamic = self._section("SHT_DYNAMIC")
            if dynamic is None:
                raise NotDynamic("it is not a shared library")
            segments = list(map(self._file._get_segment_header, range(self._file.num_segments())))
            for segment in segments:
                # The loader would map a truncated segment anyway, and the process would die of SIGBUS.
                if segment["p_type"] == "PT_LOAD" and segment["p_offset"] + segment["p_filesz"] > len(self.data):
                    raise ValueError("it is cut short")
            tags = list(dynamic.iter_tags())
        self.machine: str = self._file["e_machine"]
        self.is_executable = any(segment["p_type"] == "PT_INTERP" for segment in segments)
        self.needed: list[str] = [tag.needed for tag in tags if hasattr(tag, "needed")]
        self.soname: str = next((tag.soname for tag in tags if hasattr(tag, "soname")), path.name)
        self.runpath: list[str] = [part for tag in tags for part in getattr(tag, "runpath", "").split(":") if part]
        self.rpath: list[str] = [part for tag in tags for part in getattr(tag, "rpath", "").split(":") if part]

    @cached_property
    def strings(self) -> bytes:
        """The names of all its dynamic symbols and libraries, each ended by a NUL."""
        start, end = self.extent(".dynstr")
        return self.data[start:end]

    def extent(self, name: str) -> tuple[int, int]:
        """Where a section starts and ends in `data`; empty if there is none."""
        with _parsing():
            header = next((item for item in self._headers if self._file._get_section_name(item) == name), None)
        start, size = (header["sh_offset"], header["sh_size"]) if header else (0, 0)
        if start + size > len(self.data):
            raise ValueError("it is cut short")
        return start, start + size

    def undefined(self) -> dict[str, str]:
        """The symbols that it needs from other files, each with its version or "". Weak ones are left out."""
        with _parsing():
            table = self._section("SHT_DYNSYM")
            # Undefined symbols come before the hashed ones.
            hashed_from = self._hash_table.params.get("symoffset", 0) if self._hash_table else 0
            count = min(hashed_from, table.num_symbols()) if hashed_from > 1 else table.num_symbols()
            symbols = zip(self._entries(table, _SYMBOL[self._file.elfclass], count), self._versions(count))
            return {
                table.stringtable.get_string(name): version
                for (name, info, section), version in symbols
                if name and not section and info >> 4 != _WEAK
            }

    def source_files(self) -> list[str]:
        """The names of the files that it was compiled from; empty if it is stripped."""
        with _parsing():
            table = self._section("SHT_SYMTAB")
            local = map(table.get_symbol, range(table["sh_info"])) if table else ()
            return [item.name for item in local if item["st_info"]["type"] == "STT_FILE"]

    def defines(self, name: str) -> bool:
        with _parsing():
            symbol = self._hash_table.get_symbol(name) if self._hash_table else None
        return symbol is not None and symbol["st_shndx"] != "SHN_UNDEF"

    def _versions(self, count: int) -> Iterable[str]:
        """The version that each of the first `count` dynamic symbols asks for."""
        table, needs = self._section("SHT_GNU_versym"), self._section("SHT_GNU_verneed")
        if table is None or needs is None:
            return itertools.repeat("")
        if needs.num_versions() > len(self.needed):
            raise ValueError("its symbol versions are damaged")
        names = {item["vna_other"]: item.name for _, items in needs.iter_versions() for item in items}
        return [names.get(index, "") for (index,) in self._entries(table, "H", count)]

    def _entries(self, section: Any, layout: str, count: int) -> Iterator[tuple[int, ...]]:
        """Unpack the first entries of a table, many times faster than pyelftools does."""
        entry, start = struct.Struct(("<" if self._file.little_endian else ">") + layout), section["sh_offset"]
        return entry.iter_unpack(self.data[start : start + count * entry.size])

    @cached_property
    def _hash_table(self) -> Any:
        table = self._section("SHT_GNU_HASH") or self._section("SHT_HASH")
        if table and "chains" in table.params:
            links = list(filter(None, [*table.params["buckets"], *table.params["chains"]]))
            if len(set(links)) < len(links):  # A lookup could loop forever.
                raise ValueError("its hash table is damaged")
        return table

    def _section(self, kind: str) -> Any:
        index = next((at for at, header in enumerate(self._headers) if header["sh_type"] == kind), None)
        return None if index is None else self._file.get_section(index)


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    """Turn whatever pyelftools raises for a damaged file into ValueError."""
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError

    try:
        yield
    except (ELFError, ConstructError, struct.error, ArithmeticError, AssertionError, LookupError, OSError) as error:
        raise ValueError(str(error) or type(error).__name__) from error
    except (AttributeError, TypeError, MemoryError, RecursionError) as error:  # A section's link names the wrong one.
        raise ValueError("its sections are damaged") from error


def _header(path: Path) -> bytes:
    """The first `HEADER_BYTES` of a file; empty if it cannot be read."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(HEADER_BYTES)
    return b""


def _platform(header: bytes) -> bytes:
    """The magic, word size, byte order and processor in an ELF header."""
    return header[:6] + header[18:20]


@lru_cache(maxsize=None)
def _own_platform() -> bytes:
    return _platform(_header(Path("/proc/self/exe")) or _header(Path(sys.executable)))
