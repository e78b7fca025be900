"""C++ symbol names, made readable."""

from __future__ import annotations

import ctypes
import math
import re
from collections import Counter
from functools import lru_cache

_STRING = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >"
#: The C++ runtime's demangler recurses, so a hostile name could overflow the stack.
_LONGEST = 2000
#: Back-references nest, so that 230 characters can stand for 100 MB.
_MOST_GROWTH = 200_000


def demangle(symbol: str) -> str:
    """As c++filt prints it, but with strings shortened; unchanged if it is no C++ name or there is no libstdc++."""
    runtime = _runtime()
    if runtime is None or not symbol.startswith("_Z") or len(symbol) > _LONGEST or _growth(symbol) > _MOST_GROWTH:
        return symbol
    address = runtime.__cxa_demangle(symbol.encode("utf-8", "replace"), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode("utf-8", "replace")
    runtime.free(ctypes.c_void_p(address))
    return text.replace(_STRING.replace("::", "::__cxx11::", 1), "std::__cxx11::string").replace(_STRING, "std::string")


def _growth(symbol: str) -> int:
    """The most times that one part of it can be printed. `Dp` repeats a type for each member of a pack."""
    references = Counter(re.findall(r"[ST][0-9A-Z]{0,2}_", symbol))
    return int(math.prod(count + 1 for count in references.values()) * (len(symbol) // 4) ** symbol.count("Dp"))


@lru_cache(maxsize=None)
def _runtime() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library
