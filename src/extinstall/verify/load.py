"""Import and smoke-test each module in a process of its own, so that a crash or a hang is only a finding."""

from __future__ import annotations

import json
import signal
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from extinstall._util import process
from extinstall._util.storage import cache_root
from extinstall.diagnose.explain import cause_of
from extinstall.environment.machine import usable_cores, usable_memory
from extinstall.environment.model import Environment
from extinstall.environment.scripts import SCRIPTS
from extinstall.model.binary import Binary
from extinstall.reporting import Finding
from extinstall.verify.dynamic_loader import origin_folders
from extinstall.verify.forkserver import check_variables, run_in_forkserver
from extinstall.verify.model import VerifySpec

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
class Loaded:
    #: For each module, the stages that it reached: "torch", "import", "cpu" and "cuda".
    stages: dict[str, dict[str, Stage]]
    #: Every Python file and library that was loaded on the way.
    files: set[Path]

    @property
    def import_failures(self) -> dict[str, Finding]:
        early = ((module, stages.get(name)) for module, stages in self.stages.items() for name in ("import", "torch"))
        return {module: stage.finding for module, stage in early if stage and stage.finding}


def load_all(
    spec: VerifySpec,
    binaries: Sequence[Binary],
    target: Environment,
    gpu_for: set[str] | None,
    timeout: float,
    work: Path,
) -> Loaded:
    """Import each module and run its smoke tests, with environment/scripts/check.py in the target's Python.

    `gpu_for` names the modules whose kernels may be launched. With None, no smoke test is run at all.
    """
    recipe, loaded = spec.recipe, Loaded({}, set())
    devices = ["cpu", "cuda"] if any(feature.cuda for feature in spec.features) else ["cpu"]
    by_memory = (usable_memory() or _MEMORY_EACH * _MAX_AT_ONCE) // _MEMORY_EACH
    # Modules that start from the same state are forked from one process, which imports torch once.
    groups: dict[tuple[bool, tuple[str, ...]], list[Binary]] = {}
    for binary in binaries:
        with_torch = binary.uses_torch or (target.torch is not None and recipe.smoke is not None)
        groups.setdefault((with_torch, origin_folders(binary, spec.staged)), []).append(binary)
    for (with_torch, folders), members in groups.items():
        folder = Path(tempfile.mkdtemp(prefix="check-", dir=work))  # It holds nothing that could be imported.
        checks = list(_module_jobs(spec, members, gpu_for or set()))
        job = {
            "checks": checks,
            "root": str(spec.distribution.root),
            "homes": {name: str(home) for name, home in spec.homes.items()},
            "paths": [str(site) for item in spec.staged for site in item.sites],
            "transient": {
                str(cache_root() / "cuda"): "the cache",
                **({str(spec.built_in): "another environment"} if spec.built_in else {}),
            },
            "torch": with_torch,
            "imports": [*recipe.imports, *(name for item in spec.features for name in item.imports)],
            "smoke": str(recipe.smoke or ""),
            "devices": [] if gpu_for is None else devices,
            "timeout": timeout,
            "at_once": max(1, min(_MAX_ON_GPU if gpu_for else _MAX_AT_ONCE, usable_cores(), by_memory)),
        }
        (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
        env, limit, whole = {**check_variables(*folders), **target.variables}, timeout * (len(checks) + 2), None
        if with_torch:
            whole = run_in_forkserver(folder, spec.distribution, spec.staged, target.python, env, limit)
        whole = whole or process.run([target.python, SCRIPTS / "check.py", folder], env=env, cwd=folder, timeout=limit)
        shared = _read_events(folder / "shared.jsonl", loaded)
        for index, check in enumerate(checks):
            events = {**shared, **_read_events(folder / f"{index}.jsonl", loaded)}
            result = _process_result(events.pop("exit", None), folder / f"{index}.log", whole)
            loaded.stages[check["module"]] = _stages(spec, check["module"], events, result, timeout)
    return loaded


def _module_jobs(spec: VerifySpec, binaries: Sequence[Binary], gpu_for: set[str]) -> Iterator[dict[str, Any]]:
    """Tell check.py how to load each module, and which packages to import in a process of their own."""
    packages = set()
    tested = {name for item in spec.features for name in (*item.modules, *item.later_modules)}
    for binary in binaries:
        loader = "import"
        if binary.op_library:
            # A package may hold two libraries that register the same operators, and load only one of them itself.
            loader = "torch" if spec.recipe.smoke and binary.module in tested else "torch-alone"
        elif not binary.importable and binary.path.name.startswith("lib"):
            loader = "ctypes"  # Projects declare a plain library as an extension to have it compiled.
        if loader == "torch-alone" and "." in binary.module:
            packages.add(binary.module.partition(".")[0])
        yield {"module": binary.module, "file": str(binary.path), "loader": loader, "gpu": binary.module in gpu_for}
    yield from ({"module": name, "file": "", "loader": "package", "gpu": False} for name in sorted(packages))


def _read_events(report: Path, loaded: Loaded) -> dict[str, Any]:
    """The last event of each stage in a report of check.py. Adds the files that it loaded to `loaded.files`."""
    lines = report.read_text(encoding="utf-8").splitlines(keepends=True) if report.exists() else []
    events = {event["stage"]: event for event in (json.loads(line) for line in lines if line.endswith("\n"))}
    loaded.files.update(map(_path, events.pop("loaded", {}).get("files", ())))
    return events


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
    if stage == "torch":
        return Finding("torch-missing", "torch does not import.", "Repair or reinstall torch first.", evidence)
    if event["kind"] == "Shadowed":
        message = f"Python finds another copy of {spec.recipe.name} first: {error}"
        return Finding("shadowed", message, "Remove that copy, or take its folder out of PYTHONPATH.")
    code = cause_of(f"{event['kind']}: {error}") or ("import-failed" if stage == "import" else "wrong-result")
    fix = spec.fix_for(code)
    if event["kind"] == "ModuleNotFoundError":
        code, fix = "import-failed", "It needs a module that it does not declare: install that one."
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
