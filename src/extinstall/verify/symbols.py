"""Resolve each module's symbols against the target's own libraries, with no import."""

from __future__ import annotations

import contextlib
import difflib
import re
from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

from extinstall._util.elf import Elf
from extinstall._util.mangling import demangle
from extinstall.environment.model import Environment
from extinstall.model.binary import TORCH_SYMBOL, Binary
from extinstall.model.torch import Torch, TorchChange, compare_torch
from extinstall.reporting import Finding
from extinstall.verify.load import cause_of, fix_for
from extinstall.verify.loader import Loader, neighbours
from extinstall.verify.model import VerifySpec

#: How many missing symbols of one module are looked into. More would only repeat the cause.
_MOST_SYMBOLS = 20

#: The more basic cause first: another torch also brings another ABI and another CUDA.
_ORDER = ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch")


@dataclass(frozen=True)
class Unresolved:
    """Why one module cannot load."""

    code: str
    #: Completes "The module needs ...".
    needs: str
    evidence: tuple[str, ...] = ()


def find_unresolved(spec: VerifySpec, binaries: Sequence[Binary], target: Environment) -> dict[str, Unresolved]:
    """By module, for those that failed to load. One that loads has had every symbol bound by the loader itself."""
    loader, found = Loader(target), {}
    for binary in (item for item in binaries if target.torch or not item.uses_torch):
        with contextlib.suppress(ValueError):  # A damaged library is for the import to name.
            module = Elf(binary.path)
            scope, lacking = loader.scope_of(module, neighbours(binary, spec.staged))
            missing = module.undefined()
            for library in sorted(scope[1:], key=lambda item: not item.soname.startswith(("libc10", "libtorch"))):
                missing = [name for name in missing if not library.defines(name)]
            # Without a library, all its symbols are missing too, and only those of torch say more.
            missing = [name for name in missing if not lacking or TORCH_SYMBOL.match(name)]
            faults = [*map(_library, lacking), *_versions(module, scope), *_symbols(missing, loader, target.torch)]
            if faults:
                found[binary.module] = min(faults, key=_rank)
    return found


def symbol_findings(spec: VerifySpec, unresolved: Mapping[str, Unresolved]) -> Iterator[Finding]:
    """One for each cause, however many modules it strikes."""
    for code in dict.fromkeys(fault.code for fault in sorted(unresolved.values(), key=_rank)):
        first, *others = (module for module, fault in unresolved.items() if fault.code == code)
        fault = unresolved[first]
        evidence = (*fault.evidence, *([f"likewise: {', '.join(others)}"] if others else []))
        yield Finding(code, f"{first} needs {fault.needs}.", fix_for(code, spec), evidence)


def other_torch(spec: VerifySpec, binaries: Sequence[Binary], torch: Torch | None) -> Finding | None:
    """A finding if the receipt names another torch. The symbols may resolve, and the layout of a class still differ.

    Modules that use only torch's stable ABI are safe across releases.
    """
    built_with = spec.receipt.torch if spec.receipt and any(item.uses_torch_cxx for item in binaries) else None
    mismatch = compare_torch(built_with, torch) if built_with and torch else None
    if mismatch is None or mismatch.change is TorchChange.CUDA:  # The loader tells whether another CUDA matters.
        return None
    message = f"{spec.recipe.name} was built for {mismatch.built_for}."
    return Finding(mismatch.code, message, spec.fix, (), "warning" if mismatch.change is TorchChange.PATCH else "error")


def _rank(fault: Unresolved) -> tuple[int, bool]:
    return _ORDER.index(fault.code) if fault.code in _ORDER else len(_ORDER), not fault.evidence


def _library(name: str) -> Unresolved:
    code = cause_of(f"{name}: cannot open shared object file") or "missing-system-library"
    return Unresolved(code, f"{name}, which the target does not have")


def _versions(module: Elf, scope: Sequence[Elf]) -> Iterator[Unresolved]:
    by_name = {library.soname: library for library in scope}
    for name, version in module.versions_needed():
        is_system = version.startswith(("GLIBC", "CXXABI", "GCC_"))
        if is_system and name in by_name and f"{version}\0".encode() not in by_name[name].strings:
            yield Unresolved("system-library-too-old", f"{version}, which {by_name[name].path} is too old to have")


def _symbols(missing: Sequence[str], loader: Loader, torch: Torch | None) -> Iterator[Unresolved]:
    count = f" (one of {len(missing)} missing symbols)" if len(missing) > 1 else ""
    of_torch = [name for name in missing if TORCH_SYMBOL.match(name)] if torch else []
    # One that torch has is missing only because the module does not link to that library.
    of_torch = [name for name in of_torch if not any(library.defines(name) for library in loader.torch_libraries)]
    if torch and of_torch:
        # A symbol that differs in more than its strings shows another torch, whatever the ABI.
        pairs = [(name, _nearest(name, loader.torch_libraries)) for name in of_torch[:_MOST_SYMBOLS]]
        different = [(name, near) for name, near in pairs if not near or _without_abi(name) != _without_abi(near)]
        name, near = max(different or pairs, key=lambda pair: pair[1] is not None)
        evidence = (
            f"missing: {demangle(name)}",
            *([f"nearest: {demangle(near)}"] if near else []),
            f"undefined symbol: {name}",
        )
        what = demangle(name).partition("(")[0] + count
        if different:
            yield Unresolved("torch-mismatch", f"{what}, which torch {torch.version} does not have", evidence)
        else:
            needs = f"{what} in the other C++ ABI: torch has _GLIBCXX_USE_CXX11_ABI={int(bool(torch.cxx11_abi))}"
            yield Unresolved("cxx-abi-mismatch", needs, evidence)
    for name in [name for name in missing if name not in of_torch][:_MOST_SYMBOLS]:
        evidence = (f"missing: {demangle(name)}", f"undefined symbol: {name}")
        if cause_of(evidence[-1]) == "cuda-runtime-mismatch":
            runtime = f"torch's CUDA {torch.cuda} runtime" if torch and torch.cuda else "the target"
            yield Unresolved("cuda-runtime-mismatch", f"{name}, which {runtime} does not have", evidence)
        else:
            yield Unresolved("import-failed", f"{demangle(name)}{count}, which none of its libraries defines", evidence)


def _without_abi(symbol: str) -> str:
    return re.sub(r"__cxx11::|\[abi:cxx11\]| ", "", demangle(symbol))


def _nearest(symbol: str, libraries: Sequence[Elf]) -> str | None:
    """The likest of the symbols whose names start as this one's does, as far as any do."""
    wanted = symbol.encode("utf-8", "replace")
    namespace = TORCH_SYMBOL.match(symbol)
    for length in _lengths(wanted, (namespace.end() if namespace else 0) + 3):
        pattern = re.compile(b"\0(" + re.escape(wanted[:length]) + b"[^\0]*)")
        found: set[str] = {
            name
            for library in libraries
            for name in (match.decode("utf-8", "replace") for match in pattern.findall(library.strings)[:40])
            if library.defines(name)
        }
        if found:
            plain = _without_abi(symbol)
            return max(sorted(found), key=lambda name: difflib.SequenceMatcher(None, plain, _without_abi(name)).ratio())
    return None


def _lengths(symbol: bytes, shortest: int) -> list[int]:
    """Where each part of its qualified name ends, the last first; and then its namespace with a few letters."""
    ends, position = [], next((at for at, byte in enumerate(symbol) if chr(byte).isdigit()), len(symbol))
    while digits := re.match(rb"\d{1,4}", symbol[position:]):
        position += digits.end() + int(digits.group())
        ends.append(position)
    return sorted({end for end in (*ends, shortest) if end >= shortest}, reverse=True)
