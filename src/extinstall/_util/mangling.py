"""Demangle C++ symbol names with libstdc++."""

from __future__ import annotations

import ctypes
import math
import re
from collections import Counter
from functools import lru_cache

_STRING = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >"
#: The C++ runtime's demangler recurses, so a hostile name could overflow the stack.
_MAX_LENGTH = 2000
#: Back-references nest, so that 230 characters can stand for 100 MB.
_MAX_GROWTH = 200_000


def demangle(symbol: str) -> str:
    """The symbol as c++filt prints it, with `std::string` shortened. Unchanged if it cannot be demangled safely."""
    runtime = _libstdcxx()
    if runtime is None or not symbol.startswith("_Z") or len(symbol) > _MAX_LENGTH or _growth(symbol) > _MAX_GROWTH:
        return symbol
    address = runtime.__cxa_demangle(symbol.encode("utf-8", "replace"), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode("utf-8", "replace")
    runtime.free(ctypes.c_void_p(address))
    return text.replace(_STRING.replace("::", "::__cxx11::", 1), "std::__cxx11::string").replace(_STRING, "std::string")


def _growth(symbol: str) -> int:
    """An upper bound on how often one part of the symbol is printed. `Dp` repeats a type for each member of a pack."""
    references = Counter(re.findall(r"[ST][0-9A-Z]{0,2}_", symbol))
    return int(math.prod(count + 1 for count in references.values()) * (len(symbol) // 4) ** symbol.count("Dp"))


@lru_cache(maxsize=None)
def _libstdcxx() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library
