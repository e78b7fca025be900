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
from typing import Iterator

from extinstall.model.receipt import FILE_NAME

#: The namespace of a file's static symbols, which is named after its module ID.
_INTERNAL = re.compile(r"_INTERNAL_\w+")


def differences(stock: Path, fast: Path) -> Iterator[str]:
    """The lines of a report: how much is the same, and the first files, kernels and symbols that are not."""
    old_files, new_files = _file_names(stock), _file_names(fast)
    yield f"files: {len(old_files & new_files)} of {len(old_files)} stock files are there"
    for label, files in (("stock", old_files - new_files), ("fast", new_files - old_files)):
        yield from (f"  only in {label}: {name}" for name in sorted(files)[:10])
    if shutil.which("cuobjdump") is None:
        yield "code: not compared, as there is no cuobjdump"
        return
    (old_kernels, old_calls), (new_kernels, new_calls) = _read(stock), _read(fast)
    same = sum((old_kernels & new_kernels).values())
    yield f"device code: {same} of {sum(old_kernels.values())} stock kernels have the same instructions"
    for label, kernels in (("stock", old_kernels - new_kernels), ("fast", new_kernels - old_kernels)):
        for module, name, _ in list(kernels)[:10]:
            yield f"  only in {label}: {module} {name[:150]}"
    yield f"host code: {len(old_calls & new_calls)} of {len(old_calls)} stock uses of torch and libm are the same"
    for label, calls in (("stock", old_calls - new_calls), ("fast", new_calls - old_calls)):
        for name, count in Counter(name for _, name in calls).most_common(20):
            yield f"  only in {label}, {count} modules: {name[:150]}"


def _file_names(wheel: Path) -> set[str]:
    """All but the receipt, which a wheel from pip lacks."""
    with zipfile.ZipFile(wheel) as bundle:
        return {name for name in bundle.namelist() if not name.endswith(f"/{FILE_NAME}")}


def _read(wheel: Path) -> tuple[Counter[tuple[str, str, str]], set[tuple[str, str]]]:
    """Each kernel with a digest of its machine code, and each symbol that a module takes from torch or libm."""
    kernels: Counter[tuple[str, str, str]] = Counter()
    calls = set()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as bundle:
        for name in (name for name in bundle.namelist() if name.endswith(".so")):
            file, module = bundle.extract(name, folder), name.partition(".")[0]
            listing = subprocess.run(["cuobjdump", "-sass", file], capture_output=True, text=True).stdout
            functions = listing.split("Function : ")[1:]
            mangled = "".join(f"{function.split()[0]}\n" for function in functions)
            names = subprocess.check_output("c++filt", input=mangled, text=True).splitlines()
            for kernel, function in zip(names, functions):
                words = "".join(re.findall(r"/\* (0x[0-9a-f]{16}) \*/", function))
                kernels[module, _INTERNAL.sub("", kernel), hashlib.sha256(words.encode()).hexdigest()] += 1
            needed = subprocess.check_output(["nm", "-DCu", file], text=True)
            pattern = (
                r" U ((?:.*\b(?:at|c10|torch)::.*)|(?:f?abs|exp|log|pow|sqrt|floor|ceil|round|fmod)[fl]?(?:@.*)?)$"
            )
            calls |= {(module, symbol) for symbol in re.findall(pattern, needed, re.M)}
    return kernels, calls
