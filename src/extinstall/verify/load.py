"""Import and smoke-test each module in a process of its own, so that a crash or a hang is only a finding."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import tempfile
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Mapping, Sequence

from extinstall._util import process
from extinstall._util.elf import Elf
from extinstall._util.storage import cache_root
from extinstall.diagnose.explain import cause_of
from extinstall.environment.machine import usable_cores, usable_memory
from extinstall.environment.model import Environment
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.torch_import import imports_torch, torch_fault
from extinstall.model.binary import Binary
from extinstall.reporting import Finding
from extinstall.verify.driver import names_driver_library
from extinstall.verify.dynamic_loader import origin_folders
from extinstall.verify.forkserver import check_variables, run_in_forkserver
from extinstall.verify.inventory import Inventory
from extinstall.verify.missing_module import fix_for_missing_module
from extinstall.verify.model import VerifySpec
from extinstall.verify.shared_package import import_folders

_MAX_AT_ONCE = 16
_MAX_ON_GPU = 6  # Each takes a CUDA context on a GPU that may be busy.
_MEMORY_EACH = 1 << 30
_path = lru_cache(maxsize=None)(Path)  # Every package loads the same thousand files of torch.


@dataclass(frozen=True)
class Stage:
    """One step in checking a module. Its status is "passed", "failed" or "skipped"."""

    status: str
    #: Why it was skipped: "no-test", "no-gpu", or a sentence.
    reason: str = ""
    finding: Finding | None = None


@dataclass(frozen=True)
class FailedLoad:
    """An attempt of a package, while it was being imported, to load one of its own native files."""

    package: str
    error: str
    before_torch: bool


@dataclass(frozen=True)
class Loaded:
    #: For each module, the stages that it reached: "torch", "import", "cpu" and "cuda".
    stages: dict[str, dict[str, Stage]] = field(default_factory=dict)
    #: Every Python file and library that was loaded on the way.
    files: set[Path] = field(default_factory=set)
    #: The libraries among them that came after torch.
    libraries: set[Path] = field(default_factory=set)
    #: The packages that were imported by a Python that had not imported torch.
    imported_without_torch: set[str] = field(default_factory=set)
    #: The loads that failed and were not made good, by the real path of the file.
    failed_loads: dict[str, FailedLoad] = field(default_factory=dict)

    @property
    def import_failures(self) -> dict[str, Finding]:
        early = ((module, stages.get(name)) for module, stages in self.stages.items() for name in ("import", "torch"))
        return {module: stage.finding for module, stage in early if stage and stage.finding}


def load_all(
    spec: VerifySpec, inventory: Inventory, target: Environment, gpu_for: set[str] | None, timeout: float, work: Path
) -> Loaded:
    """Load each module and run its smoke tests. A package that no module's check imports gets a process of its own.

    `gpu_for` names the modules whose kernels may be launched. With None, no smoke test is run at all.
    """
    all_need_torch = any(item.uses_torch for item in inventory.own_libraries) or spec.recipe.smoke is not None
    # Modules that start from the same state are forked from one process, which imports torch once.
    groups: dict[tuple[bool, tuple[str, ...]], list[dict[str, Any]]] = {}
    for binary in inventory.modules or inventory.own_libraries:
        with_torch = binary.uses_torch or (all_need_torch and target.torch is not None)
        checks = groups.setdefault((with_torch, origin_folders(binary, spec.staged)), [])
        loader = _loader(spec, binary) if inventory.modules else None
        package = spec.package_of(binary.module.replace("/", "."))
        if loader:
            gpu = binary.module in (gpu_for or ())
            checks.append(_check(binary.module, loader, package, file=str(binary.path), gpu=gpu))
        if package and loader in (None, "torch-alone") and _check(package, "package", package) not in checks:
            checks.append(_check(package, "package", package))
    runner = _Runner(spec, inventory, target, timeout, work)
    for (with_torch, folders), checks in groups.items():
        runner.run(checks, with_torch, folders, gpu_for)
        if not with_torch:
            importing = (check for check in checks if check["package"] and check["loader"] != "torch-alone")
            runner.loaded.imported_without_torch.update(check["package"] for check in importing)
    return runner.loaded


def import_plainly(
    packages: Sequence[str], spec: VerifySpec, inventory: Inventory, target: Environment, timeout: float, work: Path
) -> Loaded:
    """Import each package as its users do, in a Python that has not imported torch."""
    runner = _Runner(spec, inventory, target, timeout, work)
    folders = [folder for item in inventory.modules for folder in origin_folders(item, spec.staged)]
    runner.run([_check(name, "plain", name) for name in packages], False, folders, None)
    return runner.loaded


def _loader(spec: VerifySpec, binary: Binary) -> str:
    """How check.py is to load a module."""
    if binary.op_library:
        # A package may hold two libraries that register the same operators, and load only one of them itself.
        tested = {name for item in spec.features for name in (*item.modules, *item.later_modules)}
        return "torch" if spec.recipe.smoke and binary.module in tested else "torch-alone"
    # Projects declare a plain library as an extension to have it compiled.
    return "import" if binary.importable else "misnamed" if binary.misnamed else "ctypes"


def _check(module: str, loader: str, package: str | None, file: str = "", gpu: bool = False) -> dict[str, Any]:
    return {"module": module, "loader": loader, "package": package, "file": file, "gpu": gpu}


@dataclass(frozen=True)
class _Runner:
    """Runs environment/scripts/check.py in the target's Python, and collects its reports in `loaded`."""

    spec: VerifySpec
    inventory: Inventory
    target: Environment
    timeout: float
    work: Path
    loaded: Loaded = field(default_factory=Loaded)

    def run(
        self, checks: Sequence[Mapping[str, Any]], with_torch: bool, folders: Sequence[str], gpu_for: set[str] | None
    ) -> None:
        """`folders` are added to the loader's search path."""
        if not checks:
            return
        spec, python = self.spec, self.target.python
        folder = Path(tempfile.mkdtemp(prefix="check-", dir=self.work))  # It holds nothing that could be imported.
        job = {**self._job(gpu_for), "checks": checks, "torch": with_torch}
        (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
        outside = (name for item in self.inventory.others for name in origin_folders(item, spec.staged, True))
        env = {**check_variables(*dict.fromkeys([*folders, *outside])), **self.target.variables}
        limit = self.timeout * (len(checks) + 2)
        whole = run_in_forkserver(folder, spec.distribution, spec.staged, python, env, limit) if with_torch else None
        whole = whole or process.run([python, SCRIPTS / "check.py", folder], env=env, cwd=folder, timeout=limit)
        shared = self._read_events(folder / "shared.jsonl")
        for index, check in enumerate(checks):
            events = {**shared, **self._read_events(folder / f"{index}.jsonl")}
            result = _process_result(events.pop("exit", None), folder / f"{index}.log", whole)
            stages = _stages(spec, check["module"], events, result, self.timeout)
            for name, stage in stages.items():
                if stage.finding and not result.timed_out and self._is_torchs_fault(name, events.get(name, {})):
                    stages[name] = replace(stage, finding=torch_fault(self.target, self.work, stage.finding.evidence))
            self.loaded.stages[check["module"]] = stages

    def _is_torchs_fault(self, stage: str, event: Mapping[str, Any]) -> bool:
        """Whether a stage failed because torch does not import. A package may import it, though no module links it."""
        if stage == "torch" and event["status"] == "failed":
            return True
        torch = self.target.torch
        in_torch = torch and any(str(torch.root / "__init__.py") in line for line in event.get("lines", ()))
        return bool(stage == "torch" or in_torch) and not imports_torch(self.target, self.work)

    def _job(self, gpu_for: set[str] | None) -> dict[str, Any]:
        spec, recipe = self.spec, self.spec.recipe
        devices = ["cpu", "cuda"] if any(feature.cuda for feature in spec.features) else ["cpu"]
        by_memory = (usable_memory() or _MEMORY_EACH * _MAX_AT_ONCE) // _MEMORY_EACH
        return {
            "root": str(spec.distribution.root),
            "homes": {name: str(home) for name, home in spec.homes.items()},
            "paths": [str(folder) for folder in import_folders(spec, self.target, self.work)],
            "is_part": recipe.part_of is not None,
            "native": _native_files(self.inventory),
            "transient": {
                str(cache_root() / "cuda"): "the cache",
                **({str(spec.built_in): "another environment"} if spec.built_in else {}),
            },
            "imports": [*recipe.imports, *(name for item in spec.features for name in item.imports)],
            "smoke": str(recipe.smoke or ""),
            "devices": [] if gpu_for is None else devices,
            "timeout": self.timeout,
            "at_once": max(1, min(_MAX_ON_GPU if gpu_for else _MAX_AT_ONCE, usable_cores(), by_memory)),
        }

    def _read_events(self, report: Path) -> dict[str, Any]:
        """The last event of each stage in a report of check.py. What the process loaded is added to `loaded`."""
        lines = report.read_text(encoding="utf-8").splitlines(keepends=True) if report.exists() else []
        events = {event["stage"]: event for event in (json.loads(line) for line in lines if line.endswith("\n"))}
        summary = events.pop("loaded", {})
        self.loaded.files.update(map(_path, summary.get("files", ())))
        self.loaded.libraries.update(map(_path, summary.get("libraries", ())))
        for file, how in summary.get("failed", {}).items():  # A package comes before those inside it.
            self.loaded.failed_loads.setdefault(file, FailedLoad(**how))
        return events


def _native_files(inventory: Inventory) -> dict[str, Any]:
    """For each library by its real path: its undefined symbols, and whether another of the package links to it."""
    files = {}
    for item in (item for item in inventory.all if not item.is_executable):
        with contextlib.suppress(ValueError):  # Loading it shows the damage.
            facts = {"undefined": Elf(item.path).undefined(), "linked": inventory.is_linked(item)}
            files[os.path.realpath(item.path)] = facts
    return files


def _process_result(event: Mapping[str, Any] | None, log: Path, whole: process.Result) -> process.Result:
    """How one module's process ended, from its exit `event`. `whole` is the result of the process that forked it."""
    if event is None:  # It never started: the import of torch ended the whole process, or ran out of time.
        timed_out = whole.timed_out or whole.returncode == -signal.SIGALRM
        return process.Result(whole.returncode, "", whole.stderr, timed_out)
    return process.Result(event["code"], "", log.read_text(encoding="utf-8", errors="replace"), event["timed_out"])


def _stages(
    spec: VerifySpec, module: str, events: Mapping[str, Any], result: process.Result, timeout: float
) -> dict[str, Stage]:
    """Turn a module's events into stages. A crash or a hang fails the stage that did not end, or else `import`."""
    stages = {}
    for name, event in events.items():
        finding = _failure(spec, module, name, event) if event["status"] == "failed" else None
        stages[name] = Stage(event["status"], event.get("error", ""), finding)
    unfinished = next((name for name, stage in stages.items() if stage.status == "started"), None)
    failed = any(stage.finding for stage in stages.values())
    if unfinished or (not failed and (not result.ok or "import" not in stages)):
        doing = _doing(module, unfinished) if unfinished else f"The process that loaded {module}"
        stages[unfinished or "import"] = Stage("failed", finding=_crash(doing, result, timeout))
    return stages


def _doing(module: str, stage: str) -> str:
    return {"torch": "Importing torch", "import": f"Importing {module}"}.get(stage, f"Running {module} on {stage}")


def _failure(spec: VerifySpec, module: str, stage: str, event: Mapping[str, Any]) -> Finding:
    error, evidence = event["error"], tuple(line[:500] for line in event["lines"][-4:])
    if event["kind"] == "Shadowed":
        message = f"Python finds another copy of {spec.recipe.name} first: {error}"
        return Finding("shadowed", message, "Remove that copy, or take its folder out of PYTHONPATH.")
    code = cause_of(f"{event['kind']}: {error}") or ("import-failed" if stage == "import" else "wrong-result")
    if any(map(names_driver_library, event["lines"])):  # A package may wrap the loader's error in one of its own.
        code = "no-gpu"
    fix = spec.fix_for(code)
    if event["kind"] == "ModuleNotFoundError":
        code, fix = "import-failed", fix_for_missing_module(error, spec.distribution)
    summary = (error.strip().splitlines() or [event["kind"]])[0][:300]
    return Finding(code, f"{_doing(module, stage)} failed: {summary}", fix, evidence)


def _crash(doing: str, result: process.Result, timeout: float) -> Finding:
    if result.timed_out:
        message = f"{doing} hung: it was stopped after {timeout:g} s."
        return Finding("crash", message, "If this machine is only slow, raise --check-timeout.", result.tail())
    how = f"crashed with {process.signal_name(-result.returncode)}" if result.returncode < 0 else None
    return Finding(
        "crash",
        f"{doing} {how or f'ended the process with status {result.returncode}'}.",
        "The fault is in compiled code: try another revision or compiler, or report it upstream.",
        tuple(line for line in result.tail(200) if "importlib" not in line and "Extension modules" not in line)[-8:],
    )
