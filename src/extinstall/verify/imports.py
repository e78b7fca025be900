"""Check 4, `import`: each module imports, without an error, a crash or a hang, and so does each package by itself."""

from __future__ import annotations

import os
from typing import Collection, Iterator, Mapping

from extinstall.diagnose.explain import cause_of
from extinstall.reporting import Finding
from extinstall.verify.driver import excuse_missing_driver
from extinstall.verify.inventory import Inventory
from extinstall.verify.load import Loaded
from extinstall.verify.model import Outcome, VerifySpec

#: The causes that a load seems to have if it lacks what torch brings into the process.
_LACKS_TORCH = ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch", "missing-cuda-library")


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


def check_plain_import(inventory: Inventory, loaded: Loaded, plain: Loaded) -> Iterator[Finding]:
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
    for package in sorted(broken.keys() - {load.package for load in failed_loads.values()}):
        if any(f"{module}.".startswith(f"{package}.") for module in loaded.stages):  # It did import there, after torch.
            yield _torch_not_imported(f"`import {package}` fails", package, broken[package].evidence)


def _torch_not_imported(message: str, package: str, evidence: tuple[str, ...]) -> Finding:
    fix = f"Write `import torch` before `import {package}`, or at the top of the package's __init__.py."
    return Finding("torch-not-imported", f"{message} unless torch is imported first.", fix, evidence, "warning")
