"""Check 4, `import`: each module imports, without an error, a crash or a hang, and so does each package by itself."""

from __future__ import annotations

import os
import re
from typing import Collection, Iterator, Mapping

from packaging.utils import canonicalize_name

from extinstall._util.files import text_or_empty
from extinstall.diagnose.explain import cause_of
from extinstall.reporting import Finding
from extinstall.verify.driver import excuse_missing_driver
from extinstall.verify.inventory import Inventory
from extinstall.verify.load import Loaded
from extinstall.verify.model import Outcome, VerifySpec

#: The causes that a load seems to have if it lacks what torch brings into the process.
_LACKS_TORCH = ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch", "missing-cuda-library")
_PYTHON_FILE = re.compile(r"(?!__)\w+\.py")


def check_import(
    spec: VerifySpec, failures: Mapping[str, Finding], unresolved: Collection[str], symbols: Outcome, driverless: bool
) -> Outcome:
    """Report each module's failure to import, except for the `unresolved` modules, which `symbols` explains."""
    unexplained = list(dict.fromkeys(finding for module, finding in failures.items() if module not in unresolved))
    # Other modules fail along with an unresolved one, and add nothing.
    if symbols.status == "failed" and any(module in unresolved for module in failures):
        return Outcome("failed", tuple(item for item in unexplained if item.code in ("shadowed", "crash")))
    if any(item.code == "no-gpu" for item in symbols.findings) and symbols.status != "passed":
        unexplained = [item for item in unexplained if item.code != "no-gpu"]
    return Outcome.of(excuse_missing_driver(spec, unexplained) if driverless else unexplained, ran=not failures)


def entry_modules(spec: VerifySpec, inventory: Inventory) -> list[str]:
    """What users import to get the native code: each package that has it below, and each outermost package.

    A top-level Python file may be a script, so it counts only if it names one of the native files.
    """
    names = set(spec.packages)
    for item in inventory.all:
        parts = item.module.split("/" if "/" in item.module else ".")[:-1]
        parents = (".".join(parts[:end]) for end in range(1, len(parts) + 1))
        names.update(name for name in parents if spec.package_of(name) and all(map(str.isidentifier, name.split("."))))
    stems = {item.path.name.partition(".")[0] for item in inventory.all if not item.is_executable}
    files = {
        name[:-3]: spec.distribution.root / name for name in filter(_PYTHON_FILE.fullmatch, spec.distribution.files)
    }
    files.update({name: home.with_suffix(".py") for name, home in spec.homes.items()})
    for name, path in files.items():
        if not stems.isdisjoint(re.findall(r"\w+", text_or_empty(path))):
            names.add(name)
    return sorted(names)


def check_plain_import(spec: VerifySpec, inventory: Inventory, loaded: Loaded, plain: Loaded) -> Iterator[Finding]:
    """Warn of each package whose plain import does not get its native code, though every module can be loaded.

    `loaded` is the result of `load_all`, and `plain` that of `import_plainly`.
    """
    names = {os.path.realpath(item.path): item.module for item in inventory.all}
    failed_loads, broken = {**plain.failed_loads, **loaded.failed_loads}, plain.import_failures
    for file, load in failed_loads.items():
        cause = cause_of(f"ImportError: {load.error}")
        what = "fails on" if load.package in broken else "goes on without"
        message = f"`import {load.package}` {what} {names[file]}"
        if load.before_torch and cause in _LACKS_TORCH:
            yield _torch_not_imported(message, load.package, (load.error,))
        elif cause != "no-gpu":
            fix = "The package may fall back on other code. The evidence is the loader's error."
            yield Finding("import-failed", f"{message}, which does not load.", fix, (load.error,), "warning")
    # These did import in `load_all`, after torch, and so did the packages around them.
    imported = {*loaded.stages} & {*spec.packages}
    imported.update(
        item.module if item.importable else spec.package_of(item.module) or "" for item in inventory.modules
    )
    explained = {load.package for load in failed_loads.values()}
    for package in sorted(name for name in broken.keys() - explained if name.rpartition(".")[0] not in broken):
        evidence = broken[package].evidence
        if any(f"{module}.".startswith(f"{package}.") for module in imported):
            yield _torch_not_imported(f"`import {package}` fails", package, evidence)
        elif canonicalize_name(package) == canonicalize_name(spec.distribution.name):  # Not `tests` or `examples`.
            message = f"`import {package}` fails, though the compiled modules load."
            yield Finding("import-failed", message, broken[package].fix, evidence, "warning")


def _torch_not_imported(message: str, package: str, evidence: tuple[str, ...]) -> Finding:
    fix = f"Write `import torch` before `import {package}`, or at the top of the package's __init__.py."
    return Finding("torch-not-imported", f"{message} unless torch is imported first.", fix, evidence, "warning")
