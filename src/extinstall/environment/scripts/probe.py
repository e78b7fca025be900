"""Describe this interpreter, its torch and its GPUs as JSON. Usage: ANSWER [--user | --prefix DIR]

torch is read from its files where that is possible, since importing it takes seconds.
"""

from __future__ import annotations

import ast
import ctypes
import glob
import importlib.machinery
import importlib.util
import json
import mmap
import os
import platform
import site
import sys
import sysconfig
from typing import Any

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute in cuda.h
_NO_DEVICE = 100


def markers() -> dict[str, str]:
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": platform.system(),
        "python_full_version": ".".join(map(str, sys.version_info[:3])),
        "python_version": ".".join(map(str, sys.version_info[:2])),
        "sys_platform": sys.platform,
    }


def scheme(place: list[str]) -> dict[str, str]:
    """The folders that pip would install into, given the options in `place`."""
    if place == ["--user"]:
        paths = sysconfig.get_paths("posix_user")
    elif place:
        name = getattr(sysconfig, "get_preferred_scheme", lambda key: "posix_prefix")("prefix")
        paths = sysconfig.get_paths(name, dict.fromkeys(("base", "platbase"), place[1]))
    else:
        paths = sysconfig.get_paths()
    found = {key: os.path.abspath(paths[key]) for key in ("purelib", "platlib", "scripts", "data")}
    first = getattr(site, "getsitepackages", lambda: [""])()[0]
    is_system = sys.prefix == sys.base_prefix and not place
    if is_system and first.endswith("dist-packages") and "site-packages" in paths["purelib"]:
        # Before 3.10, Debian's sysconfig names a folder that its Python does not import from.
        found = {"purelib": first, "platlib": first, "scripts": "/usr/local/bin", "data": "/usr/local"}
    found["headers"] = os.path.join(found["data"], "include", "site", "python" + markers()["python_version"])
    return found


def site_folders() -> list[str]:
    """The folders whose .pth files Python reads, in that order, whether or not they exist yet."""
    listed: Any = getattr(site, "getsitepackages", lambda prefixes=None: [])
    own = listed([sys.prefix]) if sys.prefix != sys.base_prefix else []
    user = [os.path.abspath(site.getusersitepackages())] if site.ENABLE_USER_SITE else []
    return list(dict.fromkeys([*own, *user, *listed()]))


def add_to_path(folders: list[str], sites: list[str]) -> list[str]:
    """Put `folders` on sys.path where they will be after an install. Returns those that need PYTHONPATH for that."""
    added = []
    real = list(map(os.path.realpath, sites))
    for folder in folders:
        if os.path.realpath(folder) in map(os.path.realpath, sys.path):
            continue
        if os.path.realpath(folder) in real:
            later = sites[real.index(os.path.realpath(folder)) :]
            sys.path.insert(next((at for at, entry in enumerate(sys.path) if entry in later), len(sys.path)), folder)
        else:
            added.append(folder)
    sys.path[:0] = added
    return added


def constants(path: str) -> dict[str, Any]:
    """The literal top-level assignments of a Python file."""
    found = {}
    with open(path, "rb") as stream:
        for node in ast.parse(stream.read()).body:
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
                name = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(name, ast.Name) and isinstance(node.value, ast.Constant):
                    found[name.id] = node.value.value
    return found


def file_contains(path: str, needle: bytes) -> bool | None:
    try:
        with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(needle) >= 0
    except (OSError, ValueError):
        return None


def torch_facts() -> dict[str, Any] | None:
    spec = importlib.util.find_spec("torch")
    if spec is None or not spec.origin or not os.path.isfile(spec.origin):
        return None
    root = os.path.dirname(spec.origin)
    # c10::Error's constructor takes a std::string, so its mangled name shows the ABI.
    abi = file_contains(os.path.join(root, "lib", "libc10.so"), b"14SourceLocationENSt7__cxx11")
    try:
        values = constants(os.path.join(root, "version.py"))
    except (OSError, SyntaxError):
        values = {}
    if "__version__" not in values or "cuda" not in values:
        import torch

        values = dict(vars(torch.version), __version__=str(torch.__version__))
    if abi is None and "torch" in sys.modules:
        abi = getattr(getattr(sys.modules["torch"], "_C", None), "_GLIBCXX_USE_CXX11_ABI", None)
    libraries = glob.glob(os.path.join(glob.escape(root), "lib", "*.so"))
    return {
        "version": values["__version__"],
        "cuda": values.get("cuda"),
        "hip": values.get("hip"),
        "commit": values.get("git_version"),
        "cxx11_abi": abi,
        "root": root,
        "library_sizes": {os.path.basename(path): os.path.getsize(path) for path in filter(os.path.isfile, libraries)},
    }


def gpu_facts() -> dict[str, Any]:
    """The driver's version and the GPUs, from libcuda, which honours CUDA_VISIBLE_DEVICES as torch does."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"driver": None, "gpus": [], "driver_failed": False}
    number = ctypes.c_int()

    def ask(function: Any, *arguments: int) -> int:
        return 0 if function(ctypes.byref(number), *arguments) else number.value

    version = ask(cuda.cuDriverGetVersion)
    gpus, status = [], cuda.cuInit(0)
    count = ask(cuda.cuDeviceGetCount) if status == 0 else 0
    for index in range(count):
        device = ask(cuda.cuDeviceGet, index)
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGetName(name, len(name), device)
        capability = [ask(cuda.cuDeviceGetAttribute, key, device) for key in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)]
        gpus.append({"name": name.value.decode("utf-8", "replace"), "capability": capability})
    driver = f"{version // 1000}.{version % 1000 // 10}" if version else None
    return {"driver": driver, "gpus": gpus, "driver_failed": status not in (0, _NO_DEVICE)}


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    paths, place, sites = sysconfig.get_paths(), sys.argv[2:], site_folders()
    folders = scheme(place)
    added = add_to_path(list(dict.fromkeys([folders["platlib"], folders["purelib"]])), sites) if place else []
    facts = {
        "markers": markers(),
        "executable": sys.executable,
        "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "user_site": os.path.abspath(site.getusersitepackages()) if site.ENABLE_USER_SITE else None,
        "prefix": sys.prefix,
        "path": sys.path,
        "site_folders": sites,
        "added_path": added,
        "scheme": folders,
        "include": paths["include"],
        "compiler": sysconfig.get_config_var("CC"),
        "externally_managed": sys.prefix == sys.base_prefix
        and "--prefix" not in place
        and os.path.isfile(os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED")),
        "torch": torch_facts(),
        **gpu_facts(),
    }
    with open(sys.argv[1], "w", encoding="utf-8") as stream:
        json.dump(facts, stream)


if __name__ == "__main__":
    main()
