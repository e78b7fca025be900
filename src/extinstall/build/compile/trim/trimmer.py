"""Write the trimmed headers for one file.

An umbrella header keeps an #include only if that leads to a header which declares a name that the file may use. A wrong
guess then stops the compile or the link, which are tried again with whole headers. docs/internals/speed.md lists the
ways in which a missing header could change a program in silence, and the rule against each.
"""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Iterable

from extinstall._util.files import write_folder_once
from extinstall._util.hashing import key_of
from extinstall.build.compile.trim.names import declared_names
from extinstall.build.compile.trim.torch_headers import (
    API,
    BEHIND_OPERATORS,
    INCLUDE,
    PER_OPERATOR,
    TorchHeaders,
    reachable,
    short_name,
)
from extinstall.build.compile.trim.unit import Unit, code_only


@dataclass(frozen=True)
class Umbrella:
    """A header of torch's that mostly includes others, and the parts of it that may be left out."""

    #: A regex for the #includes that may be left out. One that names another umbrella always stays.
    optional: str
    #: A regex for code in the umbrella itself, which is left out too.
    own_code: str = ""
    #: The header that this code needs. A file that keeps it gets the whole umbrella.
    serves: str = ""


_FRONT_END = r"torch/(?!csrc/python_headers\.h).*"
_NAMESPACE_TORCH = r"^namespace torch\b.*^\}[^\n]*"
_UMBRELLAS = {
    "ATen/ATen.h": Umbrella(r"ATen/(TensorIndexing|core/ivalue|core/jit_type)\.h"),
    "ATen/Functions.h": Umbrella(r"ATen/ops/.*"),
    "ATen/NativeFunctions.h": Umbrella("|".join([r"ATen/ops/.*", *BEHIND_OPERATORS])),
    "ATen/Operators.h": Umbrella(r"ATen/ops/.*"),
    "ATen/DeviceGuard.h": Umbrella(
        r"ATen/core/IListRef\.h", r"^inline [^\n]*device_of\(ITensorListRef.*?^\}", "ATen/core/IListRef.h"
    ),
    "torch/all.h": Umbrella(_FRONT_END),
    "torch/types.h": Umbrella(_FRONT_END),
    "torch/script.h": Umbrella(_FRONT_END),
    "torch/python.h": Umbrella(_FRONT_END, _NAMESPACE_TORCH, "torch/nn/module.h"),
    "torch/serialize/tensor.h": Umbrella(_FRONT_END, _NAMESPACE_TORCH, "torch/serialize/archive.h"),
}
#: Many files need only this of a large part, so an umbrella that leads to it may include it by itself.
_SMALL_PARTS = {"ATen/Parallel.h", *BEHIND_OPERATORS}
#: Without this header, `torch::zeros` would fall through to `at::zeros`, which ignores `requires_grad`.
_FACTORIES = "torch/csrc/autograd/generated/variable_factories.h"
#: These put the float overloads of `abs`, `exp` and others into the global namespace.
_GLOBAL_MATH = {"math.h", "stdlib.h", "x86intrin.h"}
#: Files use standard headers that they get only through torch. Most are named after what they declare; these are not.
_STANDARD_HEADERS = {
    **dict.fromkeys(("cout", "cerr"), "iostream"),
    **dict.fromkeys(("ifstream", "ofstream"), "fstream"),
    "priority_queue": "queue",
}

#: This header includes 40,000 lines of vector instructions, and uses only __rdtsc.
_CLOCK = "c10/util/ApproximateClock.h"
_VECTORS = re.compile(r"\b(_mm|_MM_|__m\d)")
_ALL_INTRINSICS = "#include <x86intrin.h>"
_SCALAR_INTRINSICS = f"""#if __has_include(<x86gprintrin.h>)
#include <x86gprintrin.h>
#include <stdlib.h>
#else
{_ALL_INTRINSICS}
#endif"""


class Trimmer:
    def __init__(self, include: Path, shadows: Path, ports: Path | None = None) -> None:
        """The folders of torch's headers, of the trimmed copies, and of the headers that porting rules add."""
        self.include, self.shadows, self.ports = include, shadows, ports.resolve() if ports else None
        self._torch, self._lock = TorchHeaders(include), threading.Lock()
        self._needs_of = lru_cache(maxsize=None)(self._needs_of_header)
        self._parts_of = lru_cache(maxsize=None)(self._parts_of_umbrella)

    def read_ahead(self) -> None:
        """Read the headers that most files include, so that the first file does not wait for that."""
        with self._lock:
            self._torch.index(self._torch.closure("torch/extension.h"))

    def flags(self, unit: Unit) -> list[str]:
        """Write the trimmed headers, and return the flags that put them first; none if there is nothing to trim."""
        with self._lock:
            included = set(map(short_name, unit.torch_headers))
            stock = frozenset().union(*map(self._torch.closure, included))
            headers = self._headers(unit.code, included, stock) if self._may_trim(unit, stock) else {}
        if not headers:
            return []
        folder = write_folder_once(self.shadows / key_of(sorted(headers.items())), headers)
        return [f"-I{folder}", f"-D{PER_OPERATOR}"]

    def _may_trim(self, unit: Unit, stock: frozenset[str]) -> bool:
        """Whether trimming is safe for this file. `stock` is all that it gets from torch when nothing is trimmed."""
        # A porting rule's header is safe: it includes torch's of that name, and is never one that we trim.
        projects_folders = (folder for folder in unit.folders if self.ports not in folder.parents)
        return (
            unit.is_complete
            and bool(self._torch.operators)
            # Our macro would change the file's own #if, or hide operators that no umbrella then gives back.
            and PER_OPERATOR not in unit.code
            and "ATen/Functions.h" in stock
            # Our copies come first, and would hide the project's version of a header.
            and not self._torch.is_overridden(stock, projects_folders)
        )

    def _headers(self, code: str, included: set[str], stock: frozenset[str]) -> dict[str, str]:
        """The text of each trimmed header, by the name under which it is included."""
        kept, needed = self._choose(included, self._torch.needed_by(code, stock), stock)
        standard = set(re.findall(r"\bstd\s*::\s*(\w+)", code))
        headers = {}
        for name in kept.intersection(_UMBRELLAS):
            lines = self._kept_includes(name, needed, kept)
            headers[name] = self._trimmed_text(name, lines, kept) + self._indirect_includes(name, kept, standard)
            if name.startswith("torch/") and self._torch.text(API + name):
                headers[API + name] = _including([name])
        if "torch/types.h" in headers and _FACTORIES not in kept:
            headers["torch/types.h"] += self._factory_guard
        if headers and _CLOCK in stock and not _VECTORS.search(code):
            headers[_CLOCK] = self._torch.text(_CLOCK).replace(_ALL_INTRINSICS, _SCALAR_INTRINSICS)
        return headers

    def _choose(self, included: set[str], needed: set[str], stock: frozenset[str]) -> tuple[set[str], set[str]]:
        """The headers that the file gets, and those that it or they need. Each set adds to the other."""
        kept: set[str] = set()
        while True:
            found = reachable(included, partial(self._kept_includes, needed=needed, kept=kept))
            if found <= kept:
                return kept, needed
            using_operators = (name for name in found - kept if "ATen/Functions.h" in self._torch.closure(name))
            needed = needed.union(*(self._needs_of(header, stock) for header in using_operators))
            kept = kept | found

    def _needs_of_header(self, header: str, stock: frozenset[str]) -> set[str]:
        """A header of torch's that gets operators through an umbrella is read like the project's own code."""
        if umbrella := _UMBRELLAS.get(header):
            return self._torch.needed_by(code_only(_without(umbrella.own_code, self._torch.text(header))), stock)
        return self._torch.needed_by(self._torch.code(header), stock)

    def _kept_includes(self, header: str, needed: set[str], kept: set[str]) -> Iterable[str]:
        """What the header still includes. For each needed header, an umbrella keeps the smallest part that has it."""
        includes, umbrella, closure = self._torch.includes(header), _UMBRELLAS.get(header), self._torch.closure
        if umbrella is None or umbrella.serves in kept:
            return includes
        optional = self._parts_of(header)
        chosen = set(includes).difference(optional) | needed.intersection(optional)
        optional = [*optional, *(_SMALL_PARTS & closure(header))]
        lacking = needed.intersection(closure(header)).difference([header], *map(closure, chosen))
        for name in sorted(lacking):
            parts = [part for part in optional if name in closure(part)]
            if chosen.isdisjoint(parts):
                chosen.add(min(parts, key=lambda part: len(closure(part))))
        return chosen

    def _parts_of_umbrella(self, header: str) -> list[str]:
        """The umbrella's #includes that may be left out."""
        optional, includes = re.compile(_UMBRELLAS[header].optional), self._torch.includes(header)
        return [name for name in includes if optional.fullmatch(name) and name not in _UMBRELLAS]

    def _trimmed_text(self, name: str, lines: Iterable[str], kept: set[str]) -> str:
        umbrella, text = _UMBRELLAS[name], self._torch.text(name)
        text = INCLUDE.sub(lambda line: line[0] if short_name(line[1]) in lines else "", text)
        text += _including(sorted(_SMALL_PARTS.intersection(lines)))
        return text if umbrella.serves in kept else _without(umbrella.own_code, text)

    def _indirect_includes(self, name: str, kept: set[str], standard: set[str]) -> str:
        """The #includes that restore the math and standard headers which a file got through the left-out parts.

        `standard` holds the names that the file writes after `std::`.
        """
        left_out = self._torch.closure(name) - kept
        math = [header for header in left_out if not _GLOBAL_MATH.isdisjoint(self._torch.includes(header))]
        named = {_STANDARD_HEADERS.get(word, word) for word in standard}.intersection(left_out)
        return _including([*sorted(math), *sorted(named)])

    @cached_property
    def _factory_guard(self) -> str:
        """Declare each factory's name as an incomplete type, so that a use which was overlooked does not compile."""
        names = {word for namespace, word in declared_names(self._torch.code(_FACTORIES)) if namespace == "torch"}
        return "namespace torch {\n" + "".join(f"struct {name};\n" for name in sorted(names)) + "}\n"


def _including(headers: Iterable[str]) -> str:
    return "\n" + "".join(f"#include <{name}>\n" for name in headers)


def _without(pattern: str, text: str) -> str:
    return re.sub(pattern, "", text, flags=re.M | re.S) if pattern else text
