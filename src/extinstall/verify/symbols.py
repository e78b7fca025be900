"""Check 2, `symbols`: each module's libraries and symbols resolve, against the torch that it was built for."""

from __future__ import annotations

import contextlib
import difflib
import re
from dataclasses import dataclass, replace
from typing import Iterator, Mapping, Sequence

from extinstall._util.elf import Elf
from extinstall._util.mangling import demangle
from extinstall.diagnose.explain import cause_of
from extinstall.environment.model import Environment
from extinstall.model.binary import TORCH_SYMBOL, Binary
from extinstall.model.torch import Torch, TorchChange, compare_torch
from extinstall.reporting import Finding
from extinstall.verify.dynamic_loader import Loader, origin_folders
from extinstall.verify.model import Outcome, VerifySpec

#: How many missing symbols of one module are looked into. More would only repeat the cause.
_MOST_SYMBOLS = 20
#: The more basic cause first: another torch also brings another ABI and another CUDA.
_ORDER = ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch")
#: Causes that may be harmless: packages ship back ends for libraries that few machines have, such as each FFmpeg.
_MAY_BE_OPTIONAL = ("missing-system-library", "missing-cuda-library", "no-gpu")


@dataclass(frozen=True)
class Unresolved:
    """Why one module cannot load."""

    code: str
    #: Completes "The module needs ...".
    needs: str
    evidence: tuple[str, ...] = ()


def check_symbols(
    spec: VerifySpec, binaries: Sequence[Binary], torch: Torch | None, unresolved: Mapping[str, Unresolved]
) -> Outcome:
    """Report the modules that `find_unresolved` explained. If the receipt names another torch, that is the cause."""
    findings = list(_findings(spec, unresolved))
    if not spec.demanded and spec.recipe.generic and len(unresolved) < len(binaries):
        findings = [replace(item, severity="note") if item.code in _MAY_BE_OPTIONAL else item for item in findings]
    changed = _other_torch(spec, binaries, torch)
    if changed and findings:
        changed = replace(changed, evidence=(findings[0].message, *findings[0].evidence), severity="error")
    could_resolve = torch is not None or not any(item.uses_torch for item in binaries)
    return Outcome.of([changed] if changed else findings, ran=could_resolve and not unresolved)


def find_unresolved(spec: VerifySpec, failed: Mapping[Binary, Finding], target: Environment) -> dict[str, Unresolved]:
    """Look in the ELF files for why each module failed to load. A module that loads has all its symbols bound."""
    loader, found = Loader(target), {}
    for binary in (item for item in failed if target.torch or not item.uses_torch):
        with contextlib.suppress(ValueError):  # The `import` check reports a damaged library.
            module = Elf(binary.path)
            scope, lacking = loader.scope_of(module, origin_folders(binary, spec.staged))
            missing = module.undefined()
            for library in sorted(scope[1:], key=lambda item: not item.soname.startswith(("libc10", "libtorch"))):
                missing = [name for name in missing if not library.defines(name)]
            # If a library is missing, so are all its symbols. Only torch's symbols then add information.
            missing = [name for name in missing if not lacking or TORCH_SYMBOL.match(name)]
            faults = list(map(_missing_library, lacking))
            if (failure := failed[binary]).code == "system-library-too-old":  # The loader's error names the version.
                faults.append(Unresolved(failure.code, "a newer glibc or libstdc++", failure.evidence[-1:]))
            faults += _missing_symbols(missing, loader, target.torch)
            if faults:
                found[binary.module] = min(faults, key=_rank)
    return found


def _findings(spec: VerifySpec, unresolved: Mapping[str, Unresolved]) -> Iterator[Finding]:
    """One finding for each cause, however many modules it affects."""
    for code in dict.fromkeys(fault.code for fault in sorted(unresolved.values(), key=_rank)):
        first, *others = (module for module, fault in unresolved.items() if fault.code == code)
        fault = unresolved[first]
        evidence = (*fault.evidence, *([f"likewise: {', '.join(others)}"] if others else []))
        yield Finding(code, f"{first} needs {fault.needs}.", spec.fix_for(code), evidence)


def _other_torch(spec: VerifySpec, binaries: Sequence[Binary], torch: Torch | None) -> Finding | None:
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


def _missing_library(name: str) -> Unresolved:
    code = cause_of(f"{name}: cannot open shared object file") or "missing-system-library"
    return Unresolved(code, f"{name}, which the target does not have")


def _missing_symbols(missing: Sequence[str], loader: Loader, torch: Torch | None) -> Iterator[Unresolved]:
    count = f" (one of {len(missing)} missing symbols)" if len(missing) > 1 else ""
    of_torch = [name for name in missing if TORCH_SYMBOL.match(name)] if torch else []
    # A symbol that torch does define is missing only because the module does not link to that library.
    of_torch = [name for name in of_torch if not any(library.defines(name) for library in loader.torch_libraries)]
    if torch and of_torch:
        # If a symbol differs from its nearest in more than the string ABI, the module was built for another torch.
        pairs = [(name, _nearest(name, loader.torch_libraries)) for name in of_torch[:_MOST_SYMBOLS]]
        different = [(name, near) for name, near in pairs if not near or _without_abi(name) != _without_abi(near)]
        name, near = max(different or pairs, key=lambda pair: pair[1] is not None)
        nearest = [f"nearest: {demangle(near)}"] if near else []
        evidence = (f"missing: {demangle(name)}", *nearest, f"undefined symbol: {name}")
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
    """The defined symbol most like `symbol`, among those that share the longest prefix with it."""
    wanted = symbol.encode("utf-8", "replace")
    namespace = TORCH_SYMBOL.match(symbol)
    for length in _prefix_lengths(wanted, (namespace.end() if namespace else 0) + 3):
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


def _prefix_lengths(symbol: bytes, shortest: int) -> list[int]:
    """The prefix lengths to try, longest first: the end of each part of the mangled name, down to `shortest`."""
    ends, position = [], next((at for at, byte in enumerate(symbol) if chr(byte).isdigit()), len(symbol))
    while digits := re.match(rb"\d{1,4}", symbol[position:]):
        position += digits.end() + int(digits.group())
        ends.append(position)
    return sorted({end for end in (*ends, shortest) if end >= shortest}, reverse=True)
