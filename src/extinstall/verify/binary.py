"""Read a compiled module without loading it, and without any CUDA tool."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Iterator

from extinstall.plan.archs import Arch, merged
from extinstall.verify.model import Binary

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4sHHQ")  # magic, version, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, arch, flags
_PTX, _MACHINE_CODE = 1, 2
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_REGISTERS_OPERATORS = (
    b"_ZN5torch7Library",
    b"RegisterOperators",
    b"aoti_torch_library",
    b"torch_library_impl",
)


def read_binary(module: str, path: Path) -> Binary:
    """Raises ValueError if the file is not a whole ELF library."""
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        with path.open("rb") as stream:
            elf = ELFFile(stream)
            names, fatbin = (elf.get_section_by_name(name) for name in (".dynstr", ".nv_fatbin"))
            if names is None:
                raise ValueError("it is not a shared library")
            strings = names.data()
            tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]  # type: ignore[attr-defined]
            search_path = ":".join(getattr(tag, "runpath", getattr(tag, "rpath", "")) for tag in tags).split(":")
            archs = merged(device_archs(fatbin.data())) if fatbin else ()
    except (ELFError, ConstructError, struct.error, OverflowError, AssertionError, OSError) as error:
        raise ValueError(str(error)) from error
    importable = f"PyInit_{module.rpartition('.')[2]}\0".encode() in strings
    return Binary(
        module=module,
        path=path,
        importable=importable,
        op_library=not importable and any(mark in strings for mark in _REGISTERS_OPERATORS),
        uses_torch=any(mark in strings for mark in (b"libc10", b"libtorch", b"_ZN3c10", b"_ZN2at")),
        search_path=tuple(filter(None, search_path)),
        archs=archs,
    )


def device_archs(data: bytes) -> Iterator[Arch]:
    """The section is one container for each .cu file, and each holds an entry for each arch."""
    start = data.find(_FATBIN_MAGIC)
    while start >= 0:
        _, _, header_size, size = _CONTAINER.unpack_from(data, start)
        position, end = start + header_size, start + header_size + size
        if header_size < _CONTAINER.size or end > len(data):
            raise ValueError("its device code is cut short")
        while position < end:
            kind, entry_size, payload_size, number, flags = _ENTRY.unpack_from(data, position)
            if entry_size < _ENTRY.size:
                raise ValueError("its device code is damaged")
            if kind in (_PTX, _MACHINE_CODE):
                suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
                yield Arch(divmod(number, 10), suffix, ptx=kind == _PTX)
            position += entry_size + payload_size
        start = data.find(_FATBIN_MAGIC, end)
