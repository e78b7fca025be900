"""Copies of torch's umbrella headers that leave out what one file does not name.

Leaving a header out either changes nothing or stops the compile, with these exceptions, which the rules here prevent:

- `namespace torch` sees all of `at`, so without its own `torch::zeros` a call would lose autograd.
- A pybind11 caster that is missing fails only when it is called.
- An overload that takes an incomplete type is passed over.
- Without <math.h>, `abs` and `exp` lose their float overloads; and without a macro, `#if` takes it for 0.
"""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Callable

from extinstall._util.storage import atomic_path, key_of, text_or_empty
from extinstall.build.compile.call import Unit, code_only

_API = "torch/csrc/api/include/"
_FACTORIES = "torch/csrc/autograd/generated/variable_factories.h"
#: The headers under torch/ that a trimmed file may include. Any other may need the headers that are left out.
_TRIMMABLE = {
    f"torch/{name}.h" for name in ("all", "cuda", "extension", "library", "python", "torch", "types", "version")
}
#: The names other than operators that may follow `torch::`. No header that is left out declares them.
_SAFE_NAME = re.compile(
    r"k[A-Z]\w*|Tensor(Options|List|Accessor)?|(Generic)?PackedTensorAccessor\d*|(Restrict|Default)PtrTraits"
    r"|Scalar(Type)?|Device(Type)?|Dtype|Half|BFloat16|MemoryFormat|(Int)?ArrayRef"
    r"|optional|nullopt|dtype|device|layout|requires_grad|indexing|cuda"
)
_PYTHON = re.compile(r"\b(py|pybind11|PYBIND11\w*|_?Py[A-Z_]\w*|THP\w+|HANDLE_TH_ERRORS)\b")
_LIBRARY = re.compile(r"\b(TORCH_(LIBRARY|FN|SELECTIVE)\w*|Dispatcher)\b")
_INDEXING = re.compile(r"\b(indexing|TensorIndex)\b|\bindex(_put_?)?\s*\(")
_IVALUES = re.compile(r"IValue|ivalue|ListRef\b|::(List|Dict)\b|\w+TypePtr")
_THREADS = re.compile(r"\b(parallel_\w+|\w+_threads|get_thread_num|in_parallel_region|omp_\w+)\s*\(")
#: One small function in DeviceGuard.h, and its #include, which brings in all of IValue.
_GUARD_OF_LISTS = re.compile(r"#include <ATen/core/IListRef\.h>|inline [^\n]*device_of\(ITensorListRef.*?\n}", re.S)
_VECTORS = re.compile(r"\b(_mm|_MM_|__m\d)")
#: This header includes 40,000 lines of vector instructions, and uses only __rdtsc.
_CLOCK = "c10/util/ApproximateClock.h"
_ALL_INTRINSICS = "#include <x86intrin.h>"
_SCALAR_INTRINSICS = f"""#if __has_include(<x86gprintrin.h>)
#include <x86gprintrin.h>
#include <stdlib.h>
#else
{_ALL_INTRINSICS}
#endif"""
_VARIANT = re.compile(r"(_symint)?(_outf?|_)?$")


class Trimmer:
    def __init__(self, include: Path, shadows: Path) -> None:
        """`include` is torch's folder of headers, and `shadows` is where the copies go."""
        self.include, self.shadows = include, shadows
        self._read = lru_cache(maxsize=None)(lambda name: text_or_empty(include / name))

    def flags(self, unit: Unit) -> list[str]:
        """Write the trimmed headers, and return the flags that put them first; none if `unit` needs every header."""
        headers = self._headers(unit) if self._operators and self._can_trim(unit) else None
        if not headers:
            return []
        folder = self.shadows / key_of(sorted(headers.items()))
        if not folder.is_dir():
            self.shadows.mkdir(exist_ok=True)
            with atomic_path(folder) as fresh:
                for name, text in headers.items():
                    (fresh / name).parent.mkdir(parents=True, exist_ok=True)
                    (fresh / name).write_text(text, encoding="utf-8")
        return [f"-I{folder}", "-DAT_PER_OPERATOR_HEADERS"]

    def _can_trim(self, unit: Unit) -> bool:
        if not unit.is_complete or not unit.torch_headers:
            return False
        if any(name.startswith("torch/") and name not in _TRIMMABLE for name in unit.torch_headers):
            return False
        # A bare `torch` opens the namespace, or gives it another name.
        uses = re.findall(r"\btorch\b(?:\s*::\s*(\w+)(\s*::)?)?", unit.code)
        return all(_SAFE_NAME.fullmatch(name) or (not nested and self._operator_of(name)) for name, nested in uses)

    def _headers(self, unit: Unit) -> dict[str, str]:
        """The text of each trimmed header, by the name under which it is included."""
        code = unit.code
        others = [code_only(self._read(name)) for name in unit.torch_headers if not name.startswith("torch/")]
        words = set(re.findall(r"\w+", " ".join([code, *others, code_only(self._read("ATen/Functions.h"))])))
        operators = set(filter(None, map(self._operator_of, words)))
        called = set(filter(None, map(self._operator_of, re.findall(r"(\w+)\s*\(", code))))

        python = bool(_PYTHON.search(code))
        factories = python or not self._factories.isdisjoint(re.findall(r"\btorch\s*::\s*(\w+)", code))
        indexing = bool(_INDEXING.search(code))
        values = any(_IVALUES.search(text) for text in (code, *(self._read(f"ATen/ops/{name}.h") for name in called)))
        optional = {
            "ATen/TensorIndexing.h": indexing,
            "ATen/core/ivalue.h": values,
            "ATen/core/jit_type.h": values,
            _FACTORIES: factories,
            "torch/csrc/autograd/variable.h": factories,
            "torch/library.h": bool(_LIBRARY.search(code)),
        }

        def is_wanted(name: str) -> bool:
            operator = re.fullmatch(r"ATen/ops/(\w+?)(_native)?\.h", name)
            if operator:
                return operator[1] in operators and (not operator[2] or "native" in words)
            return optional.get(name, True)

        front_end = ["torch/types.h", "torch/cuda.h", "torch/version.h", "ATen/Config.h"]
        front_end += ["ATen/Parallel.h"] if _THREADS.search(code) else []
        front_end += ["ATen/core/IListRef.h"] if values else []
        # What follows python.h's includes serves only torch::nn.
        bindings = re.findall(r"#include <(torch/(?:csrc/.*|types\.h))>", self._read(f"{_API}torch/python.h"))
        umbrellas = ("ATen/ATen.h", "ATen/Functions.h", "ATen/NativeFunctions.h")
        headers = {name: self._filter_includes(name, is_wanted) for name in umbrellas}
        if not values:
            headers["ATen/DeviceGuard.h"] = _GUARD_OF_LISTS.sub("", self._read("ATen/DeviceGuard.h"))
        if _ALL_INTRINSICS in self._read(_CLOCK) and not _VECTORS.search(code):
            headers[_CLOCK] = self._read(_CLOCK).replace(_ALL_INTRINSICS, _SCALAR_INTRINSICS)
        return {
            **headers,
            "torch/types.h": self._filter_includes(f"{_API}torch/types.h", is_wanted),
            f"{_API}torch/types.h": _including(["torch/types.h"]),
            "torch/all.h": _including(front_end),
            "torch/python.h": _including(bindings if python else ["torch/types.h", "torch/csrc/python_headers.h"]),
        }

    def _operator_of(self, name: str) -> str | None:
        """The ATen/ops header that declares `name`: one holds an operator's overloads, in-place and out forms."""
        in_place_dunder = name.strip("_")[1:] if name.startswith("__i") else ""  # __iand__ is in and.h.
        stems = (name, _VARIANT.sub("", name, count=1), name.strip("_"), in_place_dunder)
        return next((stem for stem in stems if stem in self._operators), None)

    @cached_property
    def _operators(self) -> frozenset[str]:
        """The operators that have a header in ATen/ops. Empty for a torch too old to have such headers."""
        return frozenset(re.findall(r"#include <ATen/ops/(\w+)\.h>", self._read("ATen/Functions.h")))

    @cached_property
    def _factories(self) -> frozenset[str]:
        return frozenset(re.findall(r"(\w+)\s*\(", self._read(_FACTORIES)))

    def _filter_includes(self, header: str, is_wanted: Callable[[str], bool]) -> str:
        text = self._read(header)
        return re.sub(r"(?m)^#include <(.+)>.*\n", lambda line: line[0] if is_wanted(line[1]) else "", text)


def _including(names: list[str]) -> str:
    return "#pragma once\n" + "".join(f"#include <{name}>\n" for name in names)
