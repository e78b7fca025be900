"""An index of the installed torch's headers: what each includes, and which ones a piece of code needs."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Callable, Iterable, Iterator

from extinstall._util.files import text_or_empty
from extinstall.build.compile.trim.names import Uses, declared_names
from extinstall.build.compile.trim.unit import code_only

#: The C++ front end's headers are found both with this prefix and without. Here they are named without.
API = "torch/csrc/api/include/"
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"].*\n', re.M)
#: Trimmed files define this macro, so torch's headers include single operators and not the umbrellas.
PER_OPERATOR = "AT_PER_OPERATOR_HEADERS"
_WITHOUT_THAT_MACRO = re.compile(rf"^#ifndef {PER_OPERATOR}\n.*?^#(else|endif)", re.M | re.S)
#: The headers that are read. The thousands in ATen/ops are known by their names, and so are bundled libraries.
_READ = re.compile(r"(ATen(?!/ops/)|c10|caffe2|torch)/")
#: What ATen/NativeFunctions.h gets only through the headers in ATen/ops, which are not read.
BEHIND_OPERATORS = ("ATen/TensorIterator.h", "ATen/TensorMeta.h")
_VARIANT = re.compile(r"(_symint)?(_outf?|_)?$")
#: Each overload of this function is in the header of the type that it takes, which the caller has anyway.
_BESIDE_ITS_TYPE = "toString"
#: The ways to name what ATen/ops/*_ops.h declare, whose names do not give the header away.
_DISPATCHER_STUBS = {"_ops", "ATEN_FN", "ATEN_FN2", "ATEN_OP", "ATEN_OP2"}
_PYTHON = re.compile(r"py|pybind11|PYBIND11\w*")


class TorchHeaders:
    def __init__(self, include: Path) -> None:
        self._include = include
        self.text = lru_cache(maxsize=None)(self._text)
        self.code = lru_cache(maxsize=None)(self._code)
        self.includes = lru_cache(maxsize=None)(self._includes)
        self.closure = lru_cache(maxsize=None)(self._closure)
        #: For each word, the namespaces and headers that declare it, among the headers indexed so far.
        self._declarations: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._indexed: set[str] = set()

    @cached_property
    def operators(self) -> frozenset[str]:
        """The operators that have a header in ATen/ops. Empty for a torch too old to have such headers."""
        return frozenset(re.findall(r"#include <ATen/ops/(\w+)\.h>", self.text("ATen/Functions.h")))

    def index(self, headers: Iterable[str]) -> None:
        """Read the declarations of those headers that have not been read yet."""
        for header in set(headers) - self._indexed:
            self._indexed.add(header)
            for namespace, word in declared_names(self.code(header)):
                self._declarations[word].add((namespace, header))

    def needed_by(self, code: str, among: frozenset[str]) -> set[str]:
        """Those of the headers `among` that declare something which `code` may use."""
        self.index(among)
        uses = Uses.read(code)
        needed = set(self._declaring(uses))
        # An overload whose parameter has an incomplete type is passed over in silence.
        signatures = [self._signatures(word, needed) for word in set(re.findall(r"\b(\w+)\s*\(", code))]
        needed.update(self._declaring(Uses.read(" ".join(signatures))))
        if uses.words & _DISPATCHER_STUBS:
            needed.update(header for header in among if header.endswith("_ops.h"))
        # A bundled library opens its namespace through a macro, so it is taken whole.
        libraries = {word.partition("_")[0].lower() for word in uses.words if word.isupper() or word in uses.associated}
        if any(map(_PYTHON.fullmatch, uses.words)):
            libraries.add("pybind11")
            # A missing type caster would fail only when its function is called.
            needed.update(header for header in among if "type_caster" in self.code(header))
        needed.update(name for name in among if name.partition("/")[0] in libraries and not self._is_torchs(name))
        return needed & among

    def is_overridden(self, headers: frozenset[str], folders: Iterable[Path]) -> bool:
        """Whether one of the folders holds another file under the name of one of torch's `headers`."""
        candidates = [folder for folder in folders if any((folder / top).is_dir() for top in ("ATen", "c10", "torch"))]
        files = ((folder / name, name) for folder in candidates for name in headers if self._is_torchs(name))
        return any(file.is_file() and text_or_empty(file) != self.text(name) for file, name in files)

    def _declaring(self, uses: Uses) -> Iterator[str]:
        for word in uses.words - {_BESIDE_ITS_TYPE}:
            places = list(self._declarations.get(word, ()))
            if operator := self._operator_of(word):
                places += [("at", f"ATen/ops/{operator}.h"), ("native", f"ATen/ops/{operator}_native.h")]
            yield from (header for namespace, header in places if uses.may_mean(namespace, word))

    def _operator_of(self, name: str) -> str | None:
        """The ATen/ops header that declares `name`: one holds an operator's overloads, in-place and out forms."""
        in_place_dunder = name.strip("_")[1:] if name.startswith("__i") else ""  # __iand__ is in and.h.
        stems = (name, _VARIANT.sub("", name, count=1), name.strip("_"), in_place_dunder)
        return next((stem for stem in stems if stem in self.operators), None)

    def _signatures(self, word: str, needed: set[str]) -> str:
        """The parameters of Tensor's methods of this name, and of the operator's overloads if that is needed."""
        header = f"ATen/ops/{self._operator_of(word)}.h"
        overloads = re.findall(r"^inline .*?\((.*)", self.text(header), re.M) if header in needed else []
        return " ".join(re.findall(r"\w+::[\w:]+", " ".join([*overloads, *self._methods.get(word, ())])))

    @cached_property
    def _methods(self) -> dict[str, list[str]]:
        methods = defaultdict(list)
        for name, parameters in re.findall(r"(\w+)\((.*)\)(?: const)?;", self.code("ATen/core/TensorBody.h")):
            methods[name].append(parameters)
        return methods

    def _text(self, header: str) -> str:
        return text_or_empty(self._include / API / header) or text_or_empty(self._include / header)

    def _code(self, header: str) -> str:
        return code_only(self.text(header).replace("\\\n", "")) if _READ.match(header) else ""

    def _includes(self, header: str) -> tuple[str, ...]:
        """What any #if branch of the header includes, system headers too."""
        if not _READ.match(header):
            return ()
        text = _WITHOUT_THAT_MACRO.sub("", self.text(header))
        hidden = BEHIND_OPERATORS if header == "ATen/NativeFunctions.h" else ()
        return (*map(short_name, INCLUDE.findall(text)), *hidden)

    def _closure(self, header: str) -> frozenset[str]:
        return frozenset(reachable({header}, self.includes))

    @staticmethod
    def _is_torchs(header: str) -> bool:
        return header.startswith("ATen/") or bool(_READ.match(header))


def reachable(headers: set[str], includes_of: Callable[[str], Iterable[str]]) -> set[str]:
    """The headers, and all that they include at any depth."""
    found, waiting = set(headers), list(headers)
    while waiting:
        new = set(includes_of(waiting.pop())) - found
        found |= new
        waiting += new
    return found


@lru_cache(maxsize=None)
def short_name(header: str) -> str:
    """The header's name without the `API` prefix."""
    header = posixpath.normpath(header)
    return header[len(API) :] if header.startswith(API) else header
