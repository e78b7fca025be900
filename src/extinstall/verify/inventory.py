"""Find a package's native files by their content, and sort them by what is required of each."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterator, Sequence

from extinstall._util.elf import NotDynamic, is_elf, is_native
from extinstall.model.binary import Binary, read_binary
from extinstall.reporting import Finding, Severity
from extinstall.verify.model import VerifySpec


@dataclass(frozen=True)
class Inventory:
    #: Python modules, operator libraries, and whatever the build declared as an extension. Each must load.
    modules: Sequence[Binary]
    #: A finding for each native file that cannot be read.
    invalid: Sequence[Finding]
    #: The other libraries and the executables, named by their paths. Only a package with a receipt has them listed.
    others: Sequence[Binary] = ()
    #: Those of `others` that the build is known to have made. Each must resolve.
    required: Sequence[Binary] = ()
    #: The files that the build is known to have only copied, other than expected modules.
    vendored: Sequence[Binary] = ()

    @property
    def all(self) -> list[Binary]:
        return [*self.modules, *self.others]

    @cached_property
    def own_libraries(self) -> list[Binary]:
        """The plain libraries that are not known to be vendored."""
        return [item for item in self.others if not item.is_executable and item not in self.vendored]

    @property
    def compiled_code(self) -> list[Binary]:
        """The files without which the package is a python-only fallback."""
        libraries = (item for item in self.required if not item.is_executable)
        return [*(item for item in self.modules if item not in self.vendored), *libraries]

    @property
    def optional(self) -> list[Binary]:
        """The rest of `others`. They may be back ends for another machine."""
        required = set(self.required)
        return [item for item in self.others if item not in required]

    def is_linked(self, library: Binary) -> bool:
        return _is_linked(library, self.all)


def take_inventory(spec: VerifySpec) -> Inventory:
    named, invalid = _read_named(spec)
    unnamed, damaged = _read_unnamed(spec) if spec.receipt else ([], [])
    modules = [item for item in named if _is_module(spec, item, [*named, *unnamed])]
    if not spec.receipt:
        return Inventory(modules, invalid)
    native = [*named, *unnamed]
    modules += (item for item in unnamed if _has_wrong_suffix(spec, item) and not _is_linked(item, native))
    others = [item for item in native if item not in modules]
    required = [item for item in others if _was_compiled(spec, item.path)]
    copied = [item for item in native if not _was_compiled(spec, item.path) and item.module not in spec.modules]
    return Inventory(modules, [*invalid, *damaged], others, required, () if spec.receipt.compiled is None else copied)


def _read_named(spec: VerifySpec) -> tuple[list[Binary], list[Finding]]:
    """Read the files that are named like modules. Returns them, and a finding for each that cannot be read."""
    binaries, invalid = [], []
    for name, path in spec.libraries.items():
        if not path.is_file() and (name in spec.modules or spec.demanded):  # `check_files` reports it as missing.
            continue
        if name not in spec.modules and _is_data(spec, path):
            continue
        try:
            binaries.append(read_binary(name, path))
        except ValueError as error:
            if name in spec.modules or not path.name.startswith("lib"):
                message = f"{name} is not a valid compiled module: {error}."
                invalid.append(Finding("files-changed", message, spec.rebuild, (str(path),)))
            elif spec.receipt:
                invalid.append(_damaged(spec, name, path, error))
    return binaries, invalid


def _read_unnamed(spec: VerifySpec) -> tuple[list[Binary], list[Finding]]:
    """Like `_read_named`, for the native files that no import could name, such as `pkg.libs/libz.so.1`."""
    binaries, invalid = [], []
    for name, path in _unnamed_files(spec):
        try:
            binaries.append(read_binary(name, path))
        except NotDynamic:
            continue
        except ValueError as error:
            invalid.append(_damaged(spec, name, path, error))
    return binaries, invalid


def _unnamed_files(spec: VerifySpec) -> Iterator[tuple[str, Path]]:
    own, named = spec.distribution, set(spec.libraries.values())
    for name in sorted({*own.files, *(spec.receipt.files if spec.receipt else ())}):
        path = Path(os.path.normpath(own.root / name))
        if own.root / name not in named and is_native(path):
            yield name, path


def _is_data(spec: VerifySpec, path: Path) -> bool:
    """Whether a file that is named like a library is something else: text, or code for another processor."""
    if is_elf(path):
        return not is_native(path)
    # Without a recorded hash, a module that was overwritten would pass for data.
    is_hashed = spec.receipt or spec.distribution.files.get(os.path.relpath(path, spec.distribution.root))
    return bool(is_hashed) and path.is_file() and len(path.suffixes) == 1  # An ABI tag marks a module.


def _is_module(spec: VerifySpec, binary: Binary, native: Sequence[Binary]) -> bool:
    """A module that nobody declared counts too; a library that a module links to does not."""
    if binary.module in spec.modules:
        return True
    if binary.misnamed:
        return spec.receipt is not None and not _is_linked(binary, native)
    return (binary.importable or binary.op_library) and (spec.demanded or binary.uses_torch)


def _has_wrong_suffix(spec: VerifySpec, binary: Binary) -> bool:
    """Whether the build made a Python module as `m.pyd` or `m.so.1`, say, and has no `m.so` beside it."""
    if binary.path.suffix == ".so" or binary.is_executable or not _was_compiled(spec, binary.path):
        return False
    beside = binary.path.parent.glob("*.so")
    has_twin = any(path.name.partition(".")[0] == binary.path.name.partition(".")[0] for path in beside)
    return binary.misnamed and not has_twin


def _is_linked(library: Binary, native: Sequence[Binary]) -> bool:
    """Whether one of `native` links to the library, under its file name or with a version more or less."""
    stem = library.path.name.partition(".so")[0]
    return any(os.path.basename(name).partition(".so")[0] == stem for item in native for name in item.needed)


def _was_compiled(spec: VerifySpec, path: Path) -> bool:
    return spec.receipt is not None and path.name in (spec.receipt.compiled or ())


def _damaged(spec: VerifySpec, name: str, path: Path, error: ValueError) -> Finding:
    severity: Severity = "error" if _was_compiled(spec, path) else "warning"
    return Finding("files-changed", f"{name} is not a valid library: {error}.", spec.fix, (str(path),), severity)
