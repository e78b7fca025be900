"""Installed as `sitecustomize` for a build: logs the variables and packages that its Python code asks for.

observer.c cannot see these, since Python copies the environment when it starts and caches what it has imported. The
records go to the same log, and build/observe/trace.py lists their kinds.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False  # Importing typing would slow the start of every Python in the build.
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any, Iterable

HERE = os.path.dirname(os.path.abspath(__file__))
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
#: While the C library has this variable, observer.c logs nothing.
MUTED = "EXTINSTALL_MUTED"
#: Code that only drives a build. It passes the whole environment on, and imports what the project does not need.
DRIVERS = {
    "pip",
    "setuptools",
    "distutils",
    "_distutils_hack",
    "pkg_resources",
    "wheel",
    "torch",
    "extinstall_build_hook",
    "extinstall_one_run",
    "extinstall_planned_gpus",
}


class Log:
    def __init__(self) -> None:
        self.written: set[tuple[str, str]] = set()
        # pip is started muted. The backend is not, since pip hands it a copy of os.environ.
        self.muted = os.environ._data.pop(os.fsencode(MUTED), None) is not None  # type: ignore[attr-defined]
        #: For each function that has listed the variables, the names whose values it has yet to look up.
        self.listed: dict[CodeType, set[object]] = {}

    def add(self, kind: str, value: str = "") -> None:
        if not self.muted and (kind, value) not in self.written:
            self.written.add((kind, value))
            with open(os.path.join(HERE, "log"), "ab", buffering=0) as stream:
                stream.write(os.fsencode("\0".join([kind, "python", value.replace("\0", ""), ""])))

    def variable(self, name: object) -> None:
        if self.muted or not isinstance(name, (str, bytes)):
            return
        function, is_project = caller()
        if name in self.listed.get(function, ()):  # As `dict(os.environ)` does, which is no interest in this name.
            self.listed[function].remove(name)
        else:
            self.add("variable" if is_project else "getenv", os.fsdecode(name))

    def all_variables(self, names: Iterable[object]) -> None:
        function, is_project = caller()
        self.listed[function] = set(names)
        if is_project:
            self.add("environ")

    def package(self, name: str) -> None:
        top = name.partition(".")[0]
        if not self.muted and top not in getattr(sys, "stdlib_module_names", ()):
            self.add("import" if caller()[1] else "driver-import", top)


def caller() -> tuple[CodeType, bool]:
    """The nearest caller outside the standard library, and whether it works for the project and is not a driver."""
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_globals is globals() or is_standard(frame.f_code.co_filename)):
        if frame.f_globals.get("__name__") == "subprocess":  # It only hands the variables on.
            return frame.f_code, False
        frame = frame.f_back
    file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
    if package == "runpy":  # The project has run `python -m`.
        return frame.f_code, True
    return frame.f_code, not (package in DRIVERS or is_standard(file) or file.endswith("_in_process.py"))


def is_standard(file: str) -> bool:
    return file.startswith(("<frozen", STANDARD_LIBRARY)) and "-packages/" not in file


class EnvironCopy(dict):  # type: ignore[type-arg]
    """What `os.environ.copy()` returns: a dict that goes on logging what it is asked for."""

    def copy(self) -> EnvironCopy:
        return EnvironCopy(dict.items(self))


def watch(mapping: Any, lookups: Iterable[str], listings: Iterable[str]) -> None:
    """Make these methods of a class of mappings log the variables that they read."""
    names_of = mapping.__iter__

    def logging(method: Any, is_lookup: bool) -> Any:
        def logged(self: Any, *arguments: Any, **options: Any) -> Any:
            log.variable(*arguments[:1] or [None]) if is_lookup else log.all_variables(names_of(self))
            return method(self, *arguments, **options)

        return logged

    for name in (*lookups, *listings):
        setattr(mapping, name, logging(getattr(mapping, name), name in lookups))


def watch_variables() -> None:
    environ: Any = type(os.environ)
    names_of, value_of = environ.__iter__, environ.__getitem__
    environ.copy = lambda self: EnvironCopy((name, value_of(self, name)) for name in names_of(self))
    watch(environ, ["__getitem__"], ["__iter__"])  # Its other methods, and os.getenv, go through these.
    watch(
        EnvironCopy,
        ["__getitem__", "__contains__", "get", "pop", "setdefault"],
        ["__iter__", "keys", "items", "values"],
    )


class Finder:
    """An import hook that finds nothing, and logs what is looked for."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        log.package(name)

    def find_distributions(self, context: object = None) -> list[object]:
        name = getattr(context, "name", None)
        if name and caller()[1]:
            log.add("distribution", name)
        return []


def watch_imports() -> None:
    real_import = builtins.__import__

    def logged_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level == 0:
            log.package(name)  # The finder does not hear of a package that is loaded already.
        if log.muted or level or name.partition(".")[0] != "torch" or name in sys.modules:
            return real_import(name, globals, locals, fromlist, level)
        # torch reads hundreds of settings and thousands of files as it starts, and none of them shapes a build.
        log.muted = True
        os.putenv(MUTED, "1")
        try:
            return real_import(name, globals, locals, fromlist, level)
        finally:
            log.muted = False
            os.unsetenv(MUTED)

    builtins.__import__ = logged_import
    sys.meta_path.insert(0, Finder())


def run_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


log = Log()
log.add("hooked", str(os.getpid()))
# The variable is removed, so that it does not reach a pip that setup.py starts.
skips_metadata = sys.argv[1:2] == ["prepare_metadata_for_build_wheel"] and os.environ.pop("EXTINSTALL_ONE_RUN", "")
try:
    if "EXTINSTALL_GPUS" in os.environ:
        __import__("extinstall_planned_gpus")
    run_hidden_sitecustomize()
finally:
    for loaded in list(sys.modules):  # By .pth files, and by Python itself.
        log.add("driver-import", loaded.partition(".")[0])
    watch_variables()
    watch_imports()
if skips_metadata:
    __import__("extinstall_one_run")
