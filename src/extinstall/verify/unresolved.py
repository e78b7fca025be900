"""Read ELF files to find the libraries and symbols that a native file needs and would not get."""

from __future__ import annotations

import contextlib
import difflib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterable, Iterator, Mapping, Sequence

from extinstall._util.elf import Elf
from extinstall._util.mangling import demangle
from extinstall.diagnose.explain import cause_of
from extinstall.environment.model import Environment
from extinstall.model.binary import TORCH_SYMBOL, Binary, init_function
from extinstall.model.torch import Torch
from extinstall.reporting import Finding
from extinstall.verify.dynamic_loader import Loader, origin_folders
from extinstall.verify.model import VerifySpec

#: How many missing symbols of one module are looked into. More would only repeat the cause.
_MOST_SYMBOLS = 20
#: The more basic cause first: another torch also brings another ABI and another CUDA.
_ORDER = ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch")
_DRIVER_SYMBOL = re.compile(r"(?:cu|cuvid|nvml)[A-Z]|NvEnc")


@dataclass(frozen=True)
class Unresolved:
    """Why one native file cannot load."""

    code: str
    #: Completes "The module needs ...".
    needs: str
    evidence: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[bool, int, bool]:
        """Sorts the most telling fault first. A missing driver is last, since it may be excused."""
        order = _ORDER.index(self.code) if self.code in _ORDER else len(_ORDER)
        return self.code == "no-gpu", order, not self.evidence


class SymbolResolver:
    """Resolves the files of one package. `companions` are the libraries that the package may load ahead of a file."""

    def __init__(self, spec: VerifySpec, target: Environment, companions: Iterable[Path]) -> None:
        self._spec, self._torch, self._companions = spec, target.torch, companions
        self._alone, self._accompanied = Loader(target), Loader(target)

    @property
    def consulted(self) -> set[Path]:
        return self._alone.consulted | self._accompanied.consulted

    def explain(self, failed: Mapping[Binary, Finding]) -> dict[str, Unresolved]:
        """Why each module failed to load, as far as its file shows."""
        found = {}
        for binary, failure in failed.items():
            if binary.uses_torch and not self._torch:
                continue
            # A missing driver stopped the load early, so nothing is known of what else the package would have loaded.
            lacks_driver = failure.code == "no-gpu"
            faults = [item for item in self._faults(binary, lacks_driver) if lacks_driver or item.code != "no-gpu"]
            if failure.code == "system-library-too-old":  # The loader's error names the version.
                faults.append(Unresolved(failure.code, "a newer glibc or libstdc++", failure.evidence[-1:]))
            if binary.misnamed:
                needs = f"the init function {init_function(binary.module)}, which it does not define"
                if binary.path.suffix != ".so":
                    needs = "a file name that ends in .so, or Python cannot import it"
                faults.append(Unresolved("import-failed", needs, (str(binary.path),)))
            if faults:
                found[binary.module] = min(faults, key=lambda item: item.rank)
        return found

    def check(self, unloaded: Iterable[Binary]) -> dict[str, Unresolved]:
        """The first fault of each of these files that has one. They are neither loaded nor run."""
        faults = {item.module: self._faults(item, accompanied=not item.is_executable) for item in unloaded}
        return {name: min(found, key=lambda item: item.rank) for name, found in faults.items() if found}

    @cached_property
    def _suppliers(self) -> list[Elf]:
        return self._accompanied.preload_all(self._companions)

    def _faults(self, binary: Binary, accompanied: bool) -> list[Unresolved]:
        loader = self._accompanied if accompanied else self._alone
        with contextlib.suppress(ValueError):  # The `import` check reports a damaged library.
            suppliers, elf = self._suppliers if accompanied else [], Elf(binary.path)
            scope, lacking = loader.scope_of(elf, origin_folders(binary, self._spec.staged))
            missing = [] if binary.is_executable else list(elf.undefined())
            torch_first = sorted(scope[1:], key=lambda item: not item.soname.startswith(("libc10", "libtorch")))
            for library in (*torch_first, *suppliers):
                missing = [name for name in missing if not library.defines(name)]
            faults = list(map(_missing_library, lacking))
            if any(item.code != "no-gpu" for item in faults):  # Any symbol but torch's may be that library's.
                missing = [name for name in missing if TORCH_SYMBOL.match(name)]
            elif faults:
                missing = [name for name in missing if not _DRIVER_SYMBOL.match(name)]
            return [*faults, *_missing_symbols(missing, loader, self._torch)]
        return []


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
