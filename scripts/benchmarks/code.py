"""Compare a stock wheel and a fast one. Their code is read with cuobjdump, nvdisasm, nm and c++filt."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Callable, Iterable, Iterator

from extinstall.model.receipt import FILE_NAME

#: The namespace of a file's static symbols, which is named after its module ID.
_INTERNAL = re.compile(r"_INTERNAL_\w+")
_FROM_TORCH_OR_LIBM = re.compile(
    r" U ((?:.*\b(?:at|c10|torch)::.*)|(?:f?abs|exp|log|pow|sqrt|floor|ceil|round|fmod)[fl]?(?:@.*)?)$", re.M
)
#: How many differences of each kind are listed.
_LISTED = 20


def differences(stock: Path, fast: Path) -> Iterator[str]:
    """The lines of a report: how much is the same, and the first files, kernels and symbols that are not."""
    yield from _compare("files", _file_names(stock), _file_names(fast))
    if shutil.which("cuobjdump") is None:
        yield "code: not compared, as there is no cuobjdump"
        return
    yield from _compare("kernels", _in_modules(stock, _kernels), _in_modules(fast, _kernels))
    yield from _compare("symbols from torch and libm", _in_modules(stock, _symbols), _in_modules(fast, _symbols))


def _compare(what: str, stock: Counter[str], fast: Counter[str]) -> Iterator[str]:
    yield f"{what}: {sum((stock & fast).values())} of stock's {sum(stock.values())} are the same"
    for side, extra in (("stock", stock - fast), ("fast", fast - stock)):
        if extra:
            yield f"  {sum(extra.values())} only in {side}:"
            yield from (f"    {item[:200]}" for item in sorted(extra)[:_LISTED])


def _file_names(wheel: Path) -> Counter[str]:
    """All but the receipt, which a wheel from pip lacks."""
    with zipfile.ZipFile(wheel) as bundle:
        return Counter(name for name in bundle.namelist() if not name.endswith(f"/{FILE_NAME}"))


def _in_modules(wheel: Path, read: Callable[[str], Iterable[str]]) -> Counter[str]:
    """What `read` finds in each compiled module of the wheel, with the module's name in front."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as bundle:
        modules = (name for name in bundle.namelist() if name.endswith(".so"))
        return Counter(
            f"{name.partition('.')[0]} {item}" for name in modules for item in read(bundle.extract(name, folder))
        )


def _kernels(module: str) -> Iterator[str]:
    """Each kernel's name, with a digest of its machine code."""
    listing = subprocess.run(["cuobjdump", "-sass", module], capture_output=True, text=True).stdout
    functions = listing.split("Function : ")[1:]
    mangled = "".join(f"{function.split()[0]}\n" for function in functions)
    names = subprocess.check_output("c++filt", input=mangled, text=True).splitlines()
    for name, function in zip(names, functions):
        words = "".join(re.findall(r"/\* (0x[0-9a-f]{16}) \*/", function))
        yield f"{_INTERNAL.sub('', name)} {hashlib.sha256(words.encode()).hexdigest()}"


def _symbols(module: str) -> set[str]:
    """The symbols that the module takes from torch or libm."""
    return set(_FROM_TORCH_OR_LIBM.findall(subprocess.check_output(["nm", "-DCu", module], text=True)))
