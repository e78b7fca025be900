"""Read a compiled module without loading it, and without any CUDA tool."""

from __future__ import annotations

import mmap
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator

from extinstall._util.elf import Elf
from extinstall.model.archs import Arch, Device, unique_archs
from extinstall.model.versions import release

_TORCH_CXX = (
    r"_Z(?:T[VIS]|GV|Z)?N?K?(?:2at|3c10|5torch|6caffe2|8pybind116detail11type_caster\w{0,9}(?:2at|3c10))(?=[\dE])"
)
#: Matches the start of a symbol of torch's, in its C++ interface or its stable one.
TORCH_SYMBOL = re.compile(rf"{_TORCH_CXX}|THP[A-Z]|_Z\d+THP|aoti_torch_|torch_")

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4sHHQ")  # magic, version, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, minor and major version, arch, flags
_PTX, _MACHINE_CODE = 1, 2
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
#: CUDA x.y writes PTX of version (x - 4).y, except for these versions of PTX.
_CUDA_OF_PTX = {(6, 3): "10.0", (6, 4): "10.1", (6, 5): "10.2", (8, 6): "12.7", (8, 7): "12.8", (8, 8): "12.9"}
_REGISTERS_OPERATORS = (
    b"_ZN5torch7Library",
    b"RegisterOperators",
    b"aoti_torch_library",
    b"torch_library_impl",
)
_CREATES_MODULE = (b"PyModule_Create2\0", b"PyModuleDef_Init\0")


@dataclass(frozen=True)
class DeviceCode:
    """One piece of device code: either machine code, or PTX if its arch says so."""

    arch: Arch
    #: For PTX, the oldest CUDA whose driver can compile it.
    cuda: str | None = None

    def runs_on(self, device: Device) -> bool:
        if self.arch.ptx:
            return self.arch.ptx_suits(device) and device.compiles_ptx_from(self.cuda)
        return self.arch.machine_code_suits(device)


@dataclass(frozen=True)
class Binary:
    module: str
    path: Path
    #: It has the init function that Python looks for under its name.
    importable: bool
    #: It was written as a Python module, but lacks that function.
    misnamed: bool
    #: It registers torch operators, and is loaded rather than imported.
    op_library: bool
    is_executable: bool
    uses_torch: bool
    #: It uses more than torch's stable ABI.
    uses_torch_cxx: bool
    #: The libraries that it links to.
    needed: tuple[str, ...]
    #: Where it looks for libraries, as its RPATH or RUNPATH says.
    search_path: tuple[str, ...]
    code: frozenset[DeviceCode]

    @property
    def archs(self) -> tuple[Arch, ...]:
        return unique_archs(piece.arch for piece in self.code)

    def runs_on(self, device: Device) -> bool:
        return any(piece.runs_on(device) for piece in self.code)

    def driver_needed_on(self, device: Device) -> str | None:
        """The CUDA that the driver there must support, if only PTX suits that GPU; else None."""
        usable = [piece for piece in self.code if piece.runs_on(replace(device, driver=None))]
        versions = [piece.cuda for piece in usable if piece.cuda]
        return max(versions, key=release) if usable and len(versions) == len(usable) else None


def read_binary(module: str, path: Path) -> Binary:
    """Describe the compiled module at `path`. Raises ValueError if it is not an intact ELF library."""
    elf = Elf(path)
    strings = elf.strings
    uses_torch = any(name.startswith(("libc10", "libtorch")) for name in elf.needed)
    uses_torch |= b"\0_ZN3c10" in strings or b"\0_ZN2at" in strings
    importable = f"{init_function(module)}\0".encode() in strings
    op_library = not importable and any(mark in strings for mark in _REGISTERS_OPERATORS)
    # A binding library, such as libboost_python.so, creates modules on behalf of others.
    creates_module = not path.name.startswith("lib") and any(mark in strings for mark in _CREATES_MODULE)
    return Binary(
        module=module,
        path=path,
        importable=importable,
        misnamed=not importable and not op_library and (b"PyInit_" in strings or creates_module),
        op_library=op_library,
        is_executable=elf.is_executable,
        uses_torch=uses_torch,
        uses_torch_cxx=uses_torch and any(re.match(_TORCH_CXX, name) for name in elf.undefined()),
        needed=tuple(elf.needed),
        search_path=tuple(elf.runpath or elf.rpath),
        code=frozenset(device_code_in(elf.data, *elf.extent(".nv_fatbin"))),
    )


def init_function(module: str) -> str:
    """The name of the function that Python calls to import a compiled module."""
    name = module.rpartition(".")[2]
    return f"PyInit_{name}" if name.isascii() else f"PyInitU_{name.encode('punycode').decode().replace('-', '_')}"


def device_code_in(data: bytes | mmap.mmap, first: int, last: int) -> Iterator[DeviceCode]:
    """Yield each piece of device code in the .nv_fatbin section, which is `data[first:last]`.

    The section has a container for each .cu file, with an entry for each arch. Raises ValueError if it is damaged.
    """
    start = data.find(_FATBIN_MAGIC, first, last)
    while start >= 0:
        if start + _CONTAINER.size > last:
            raise ValueError("its device code is cut short")
        _, _, header_size, size = _CONTAINER.unpack_from(data, start)
        position, end = start + header_size, start + header_size + size
        if header_size < _CONTAINER.size or end > last:
            raise ValueError("its device code is cut short")
        while position < end:
            if position + _ENTRY.size > end:
                raise ValueError("its device code is cut short")
            kind, entry_size, payload_size, minor, major, number, flags = _ENTRY.unpack_from(data, position)
            is_code = kind in (_PTX, _MACHINE_CODE)
            is_whole = entry_size >= _ENTRY.size and position + entry_size + payload_size <= end
            if not is_whole or (is_code and not 10 <= number <= 999):
                raise ValueError("its device code is damaged")
            if is_code:
                suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
                cuda = _CUDA_OF_PTX.get((major, minor), f"{major + 4}.{minor}") if kind == _PTX else None
                yield DeviceCode(Arch(divmod(number, 10), suffix, ptx=kind == _PTX), cuda)
            position += entry_size + payload_size
        start = data.find(_FATBIN_MAGIC, end, last)
