"""Try what a package imports, before the package is built. argv[1] is the folder of job.json and result.json.

First each outside import is tried by itself. If one fails, the package may still be sound: it may prepare that import,
as by setting a variable. So the package's own source is then imported, as far as it acts the same built or unbuilt.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import resource
import site
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

#: Code without these cannot find its own folder or metadata, so it neither sees nor changes what is there.
_LOOKS_AT_ITSELF = re.compile(rb"__file__|__path__|__spec__|importlib|pkg_resources|pkgutil|inspect\.get\w*file")


class NeedsTheBuild(BaseException):
    """What happens from here on depends on the built package."""


class Unknown:
    """Whatever a compiled module holds. It can be passed around, but not used."""

    def _refuse(self, *arguments: object, **options: object) -> Any:
        OwnModules.is_in_doubt = True  # A bare `except` may swallow the exception.
        raise NeedsTheBuild

    __bool__ = __call__ = __eq__ = __getattr__ = __iter__ = _refuse


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Unknown:
        if name.startswith("__"):
            raise AttributeError(name)
        return Unknown()


class OwnModules:
    """An import hook that takes the package from its source, and never from an older copy that is installed."""

    is_in_doubt = False

    def __init__(self, job: dict[str, Any], is_open: bool) -> None:
        """Unless it `is_open`, any import of the package ends the attempt."""
        self.homes, self.compiled, self.is_open = job["homes"], job["compiled"], is_open
        self.has_stood_in = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.compiled and name.partition(".")[0] not in self.homes:
            return None
        if self.is_open and name in self.compiled:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path or [self.homes.get(name, "")]) if self.is_open else None
        if spec and spec.origin and spec.origin.endswith(".py"):
            with open(spec.origin, "rb") as stream:
                if not _LOOKS_AT_ITSELF.search(stream.read()):
                    return spec
        OwnModules.is_in_doubt = True
        raise NeedsTheBuild

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        self.has_stood_in = True
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def failure_of(statement: str) -> dict[str, Any] | None:
    """Run an import statement. Returns how it failed, or None if it passed or the result would depend on the build."""
    OwnModules.is_in_doubt = False
    try:
        exec(statement, {})
    except NeedsTheBuild:
        return None
    except Exception as error:
        if not OwnModules.is_in_doubt:
            return {
                "error": f"{type(error).__name__}: {error}",
                "lines": traceback.format_exc().splitlines(),
                "frames": [[frame.filename, frame.lineno] for frame in traceback.extract_tb(error.__traceback__)],
                "missing": error.name if isinstance(error, ImportError) and "No module" in str(error) else None,
            }
    return None


def try_each(job: dict[str, Any]) -> dict[str, Any]:
    """How each statement fails by itself."""
    sys.meta_path.insert(0, OwnModules(job, is_open=False))
    failures = ((statement, failure_of(statement)) for statement in job["statements"])
    return {"failures": {statement: failure for statement, failure in failures if failure}}


def try_package(job: dict[str, Any]) -> dict[str, Any]:
    """How the import of the package's source fails, and whether it got to the end."""
    own = OwnModules(job, is_open=True)
    sys.meta_path.insert(0, own)
    for name in job["modules"]:
        failure = failure_of(f"import {name}")
        if failure or OwnModules.is_in_doubt:
            return {"failure": failure, "has_stood_in": own.has_stood_in, "passed": False}
    return {"passed": True}


def main(folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(os.path.join(folder, "job.json"), encoding="utf-8") as stream:
        job = json.load(stream)
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [*job["paths"], *(entry for entry in sys.path if os.path.realpath(entry) != here)]
    for path in job["paths"]:
        site.addsitedir(path)
    if job["torch"]:
        importlib.import_module("torch")
    result = try_package(job) if job["modules"] else try_each(job)
    with open(os.path.join(folder, "result.json"), "w", encoding="utf-8") as stream:
        json.dump(result, stream)
    os._exit(0)  # A dependency's threads and exit handlers are of no interest.


if __name__ == "__main__":
    main(sys.argv[1])
