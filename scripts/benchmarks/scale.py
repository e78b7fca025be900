"""How `verify` grows with the number of modules."""

from __future__ import annotations

import hashlib
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import EXTINSTALL, environment, measure, show

_USUAL, _MANY = 30, 300
_MODULE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "module"};
PyMODINIT_FUNC PyInit_module000(void) { return PyModuleDef_Init(&definition); }
"""
_ASK = """
import importlib.util, sysconfig
torch = importlib.util.find_spec("torch")
print(sysconfig.get_paths()["include"], torch.submodule_search_locations[0] if torch else "", sep="\\n")
"""
#: Each gives the packages, with their modules and their __init__.py.
_LAYOUTS = {
    "one package": lambda names: {"many": (names, "")},
    "one that imports them all": lambda names: {"many": (names, f"from . import {', '.join(names)}\n")},
    "a package each": lambda names: {f"of_{name}": ([name], "") for name in names},
}


def run(python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        include, torch = subprocess.check_output([python, "-c", _ASK], text=True).splitlines()
        modules = _compile(Path(folder), include, torch)
        for at, (layout, arrange) in enumerate(_LAYOUTS.items()):
            base = None
            for count in (_USUAL, _MANY):
                target, packages = environment(python, Path(folder, f"{at}-{count}")), arrange(list(modules)[:count])
                for package, (names, start) in packages.items():
                    files = {f"{package}/{name}.so": modules[name] for name in names}
                    _install(target, package, {**files, f"{package}/__init__.py": start.encode()})
                # Only modules that use torch are found without being named.
                command = [*EXTINSTALL, "verify", "--no-cache", "--python", target, *([] if torch else packages)]
                cost = measure(command, env={"EXTINSTALL_CACHE_DIR": f"{folder}/cache"}, interval=0.1)
                show(f"{count} modules, {layout}", cost, base)
                base = cost


def _compile(folder: Path, include: str, torch: str) -> dict[str, bytes]:
    """The header is parsed once, and each module is that object under another name."""
    subprocess.run(
        ["cc", "-fPIC", f"-I{include}", "-xc", "-c", "-", "-o", "module.o"],
        input=_MODULE.encode(),
        cwd=folder,
        check=True,
    )
    code, modules = (folder / "module.o").read_bytes(), {}
    with_torch = [f"-L{torch}/lib", "-Wl,--no-as-needed", "-lc10"] if torch else []
    for name in (f"module{number:03}" for number in range(_MANY)):
        (folder / "named.o").write_bytes(code.replace(b"module000", name.encode()))
        subprocess.run(["cc", "-shared", "named.o", *with_torch, "-o", "named.so"], cwd=folder, check=True)
        modules[name] = (folder / "named.so").read_bytes()
    return modules


def _install(python: Path, name: str, files: dict[str, bytes]) -> None:
    site, info = next(python.parents[1].glob("lib/*/site-packages")), f"{name}-1.0.dist-info"
    files = {**files, f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n".encode()}
    record = "".join(f"{path},sha256={hashlib.sha256(data).hexdigest()},{len(data)}\n" for path, data in files.items())
    for path, data in {**files, f"{info}/RECORD": record.encode()}.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_bytes(data)
