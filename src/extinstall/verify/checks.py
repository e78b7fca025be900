"""Run every check on one package. docs/development.md says how to add one."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from extinstall.environment.devices import visible_devices
from extinstall.environment.model import Environment
from extinstall.model.request import CheckOptions
from extinstall.verify.device_code import check_device_code
from extinstall.verify.driver import is_driverless
from extinstall.verify.dynamic_loader import resident_libraries, search_paths
from extinstall.verify.files import check_files, shadow_markers
from extinstall.verify.imports import check_import, check_plain_import, entry_modules
from extinstall.verify.inventory import Inventory, take_inventory
from extinstall.verify.load import Loaded, import_plainly, load_all
from extinstall.verify.model import Outcome, Report, VerifySpec
from extinstall.verify.run import check_run, ran_on_gpu
from extinstall.verify.symbols import check_symbols
from extinstall.verify.unresolved import SymbolResolver, Unresolved


def verify(
    spec: VerifySpec, target: Environment, options: CheckOptions, work: Path, earlier: Report | None = None
) -> Report:
    """Check a package. `earlier` is the report of the same files before they were installed; its `run` is reused."""
    begun = time.time_ns()
    inventory = take_inventory(spec)
    binaries = inventory.modules
    report = Report(spec.recipe.name, spec.distribution.version, {}, binaries, _own_files(spec, inventory), begun)
    if not inventory.compiled_code:
        return replace(report, outcomes={"files": check_files(spec, inventory)})

    device_code = check_device_code(spec, inventory, target, options)
    # Smoke tests use the first GPU, and only for the modules whose device code can run on it.
    gpu = visible_devices(target)[0] if target.gpus and device_code.status != "failed" else None
    gpu_for = {x.module for x in binaries if gpu and (not x.archs or x.runs_on(gpu) or x.module in spec.any_arch)}
    with ThreadPoolExecutor(1) as pool:  # The files are read while torch is being imported.
        files = pool.submit(check_files, spec, inventory)
        searched = pool.submit(search_paths, resident_libraries(target))
        loaded = load_all(spec, inventory, target, None if earlier else gpu_for, options.timeout, work)

    resolver = SymbolResolver(spec, target, [*(item.path for item in inventory.all), *sorted(loaded.libraries)])
    # If torch does not import, that is the cause, and the libraries that broke it would make any module look wrong.
    torch_is_broken = any(item.code == "torch-missing" for item in loaded.import_failures.values())
    unresolved = {} if torch_is_broken else _find_unresolved(inventory, loaded, resolver)
    driverless = is_driverless(target) and not options.require_gpu
    symbols = check_symbols(spec, inventory, None if torch_is_broken else target.torch, unresolved, driverless)
    imports = check_import(spec, loaded.import_failures, unresolved, symbols, driverless)
    consulted = resolver.consulted | searched.result() | _loader_paths(inventory, loaded)
    if imports.status == "passed" and spec.demanded:
        packages = [name for name in entry_modules(spec, inventory) if name not in loaded.imported_without_torch]
        plain = import_plainly(packages, spec, inventory, target, options.timeout, work)
        imports = Outcome.of(check_plain_import(spec, inventory, loaded, plain))
        consulted |= plain.files
    outcomes = {"files": files.result(), "symbols": symbols, "device_code": device_code, "import": imports}
    report = replace(report, consulted=report.consulted | {path for path in consulted if work not in path.parents})
    if any(outcome.status == "failed" for outcome in outcomes.values()):
        return replace(report, outcomes=outcomes)
    if earlier:
        lasting = frozenset(path for path in earlier.consulted if work not in path.parents)
        outcomes["run"] = earlier.outcome("run")
        return replace(report, outcomes=outcomes, consulted=report.consulted | lasting, ran_on_gpu=earlier.ran_on_gpu)
    why = "they were built for other GPUs than this one" if target.gpus else "no GPU is visible"
    run = check_run(spec, loaded.stages, options.require_gpu, why)
    if run.status == "failed" or not (driverless and loaded.import_failures):  # Else `import` says why nothing ran.
        outcomes["run"] = run
    return replace(report, outcomes=outcomes, ran_on_gpu=ran_on_gpu(loaded.stages))


def _find_unresolved(inventory: Inventory, loaded: Loaded, resolver: SymbolResolver) -> dict[str, Unresolved]:
    """A real load decides whether a file resolves. ELF files are read to say why one failed, or if none was tried."""
    failures, seen = loaded.import_failures, set(map(os.path.realpath, loaded.libraries))
    failed = {item: failures[item.module] for item in inventory.modules if item.module in failures}
    unloaded = [item for item in inventory.others if os.path.realpath(item.path) not in seen]
    return {**resolver.explain(failed), **resolver.check(unloaded)}


def _loader_paths(inventory: Inventory, loaded: Loaded) -> set[Path]:
    """The files that were loaded, and the folders in which a new library could take the place of one."""
    libraries = {*loaded.libraries, *(item.path for item in inventory.all)}
    return {*loaded.files, *(path.parent for path in loaded.files if ".so" in path.name), *search_paths(libraries)}


def _own_files(spec: VerifySpec, inventory: Inventory) -> frozenset[Path]:
    """The files of the package and of its recipe on which the verdict rests."""
    own = spec.distribution
    paths = {own.info, own.info / "RECORD", *spec.libraries.values(), *shadow_markers(spec, inventory.modules)}
    paths.update(item.path for item in inventory.all)
    paths.update(own.root / name for name in own.files if not name.endswith(".pyc"))
    paths.update(filter(None, [spec.recipe.file, spec.recipe.smoke]))
    return frozenset(paths)
