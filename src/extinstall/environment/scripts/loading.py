"""Watch what Python and the dynamic loader load into this process. For check.py."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from typing import Any, Callable, Collection, Iterator, Mapping, Sequence


class LoadWatcher:
    """Records each failure to load one of `files` as a module or with ctypes, even if the caller swallows it."""

    def __init__(self, files: Collection[str]) -> None:
        self.files = files
        #: By the real path of the file. A later success takes a failure back.
        self.failures: dict[str, dict[str, Any]] = {}
        self._watch(ExtensionFileLoader, "create_module", lambda loader, *_, **__: loader.path)
        self._watch(ExtensionFileLoader, "exec_module", lambda loader, *_, **__: loader.path)
        self._watch(ctypes.CDLL, "__init__", lambda _, name=None, *__, **___: name)

    def _watch(self, owner: type, method: str, file_of: Callable[..., Any]) -> None:
        original = getattr(owner, method)

        @functools.wraps(original)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            file = os.path.realpath(os.fsdecode(file_of(*arguments, **keywords) or ""))
            self.failures.pop(file, None)
            try:
                return original(*arguments, **keywords)
            except Exception as error:
                if file in self.files:
                    self.failures[file] = {"error": str(error), "before_torch": "torch" not in sys.modules}
                raise

        setattr(owner, method, watched)


class BeforeImport:
    """An import hook that calls `action` when the import of a package begins."""

    def __init__(self, package: str, action: Callable[[], None]) -> None:
        self.package, self.action = package, action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        # importlib.util.find_spec only asks whether the package is there, which may well precede a load.
        if name == self.package and sys._getframe(2).f_code.co_name != "find_spec":
            self.action()


class StagedFinder:
    """An import hook that finds the staged modules which are to be installed inside another distribution's package."""

    def __init__(self, sites: Sequence[str]) -> None:
        self.sites = sites

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if path is None:
            return None
        folders = (os.path.join(site, *name.split(".")[:-1]) for site in self.sites)
        unseen = [folder for folder in folders if os.path.isdir(folder) and folder not in path]
        return PathFinder.find_spec(name, [*unseen, *path], target) if unseen else None


def unbound_symbols(native: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The file and the name of each symbol that a loaded file of `native` needs, and that the loader would not find.

    Under lazy binding such a file loads, and the first call of the missing function ends the process.
    """
    loaded = {os.path.realpath(name): name for name in filter(None, loaded_libraries())}
    handles = {file: ctypes.CDLL(loaded[file], os.RTLD_NOLOAD) for file in native if file in loaded}
    process = ctypes.CDLL(None)
    for file, own in handles.items():
        # A library also sees the symbols of the one that it was loaded for.
        scope = [process, *(handles.values() if native[file]["linked"] else [own])]
        for symbol, version in native[file]["undefined"].items():
            if not any(_resolves(process, handle, symbol, version) for handle in scope):
                yield file, symbol


def _resolves(process: ctypes.CDLL, library: ctypes.CDLL, symbol: str, version: str) -> bool:
    handle, name = ctypes.c_void_p(library._handle), symbol.encode()
    process.dlsym.restype = ctypes.c_void_p
    found = bool(process.dlsym(handle, name))
    if found or not version:
        return found
    process.dlvsym.restype = ctypes.c_void_p  # dlsym misses a symbol that is kept only in an old version.
    return bool(process.dlvsym(handle, name, version.encode()))


def loaded_libraries() -> list[str]:
    """The loaded shared libraries, by the paths that the loader used. /proc/self/maps would resolve their links."""
    names = []

    def collect(info: Any, size: int, data: int) -> int:
        names.append(os.fsdecode(ctypes.string_at(info[1])) if info[1] else "")  # dl_phdr_info.dlpi_name
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.PyDLL(None).dl_iterate_phdr(callback(collect), None)
    return names


def module_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        with contextlib.suppress(AttributeError):  # Not through getattr, which would wake a lazy module.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str):
                yield name, file


def loaded_files() -> set[str]:
    return set(filter(os.path.isabs, (*loaded_libraries(), *(file for _, file in module_files()))))
