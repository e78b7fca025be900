"""Import and run each module in a process of its own, so that a crash or a hang is only a finding."""

from __future__ import annotations

import json
import os
import re
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

from extinstall import process
from extinstall._target import SCRIPTS
from extinstall.findings import Finding
from extinstall.probe.machine import usable_cores, usable_memory
from extinstall.probe.target import READ_ONLY, Target
from extinstall.staging import Staged
from extinstall.storage import cache_root
from extinstall.verify.model import Binary, Subject

_MAX_AT_ONCE = 4  # Each takes a CUDA context on a GPU that may be busy.
_MEMORY_EACH = 1 << 30
_REBUILD = None

# The first that matches an error names its cause. The fix is to rebuild unless it says otherwise.
_CAUSES = (
    (r"undefined symbol: _*cuda|libcudart\.so\S*: cannot open", "cuda-runtime-mismatch", _REBUILD),
    (r"undefined symbol: _Z\w*?(2at|3c10|5torch|6caffe2)", "torch-mismatch", _REBUILD),
    (r"lib(c10|torch)\w*\.so: cannot open", "torch-mismatch", _REBUILD),
    (r"libcuda\.so\S*: cannot open", "no-gpu", "It links the NVIDIA driver itself: install it where there is one."),
    (r"is loaded from the cache", "missing-cuda-library", "Install that library's NVIDIA wheel."),
    (
        r"lib(cu|nv|nccl)\w*\.so\S*: cannot open",
        "missing-cuda-library",
        "Install that library's NVIDIA wheel.",
    ),
    (
        r"\.so\S*: cannot open shared object",
        "missing-system-library",
        "Install that library, or ship it in the package.",
    ),
    (r"version .(GLIBC|GLIBCXX|CXXABI)_", "system-library-too-old", "Build with this system's own compiler."),
    (r"compiled using NumPy|numpy\.dtype size changed", "numpy-abi", _REBUILD),
    (r"no kernel image is available", "no-kernel-image", "Build it again with this GPU's --arch."),
    (r"driver.*(too old|insufficient)|unsupported toolchain", "driver-too-old", "Update the NVIDIA driver."),
    (
        r"out of memory",
        "gpu-out-of-memory",
        "Free some GPU memory, or choose a GPU with CUDA_VISIBLE_DEVICES.",
    ),
    (r"^No module named", "import-failed", "It needs a module that it does not declare: install that one."),
)


@dataclass(frozen=True)
class Stage:
    status: str
    #: Why it was skipped: "no-test", "no-gpu", or a sentence.
    reason: str = ""
    finding: Finding | None = None


def load_all(
    subject: Subject,
    binaries: Sequence[Binary],
    target: Target,
    gpu_for: set[str],
    timeout: float,
    work: Path,
) -> dict[str, dict[str, Stage]]:
    """For each module, the stages that it reached: "torch", "import", "cpu" and "cuda"."""
    folder = Path(tempfile.mkdtemp(prefix="check-", dir=work))  # Empty, so nothing is imported from it.
    wants_cuda = any(feature.cuda for feature in subject.features)

    def load(binary: Binary) -> dict[str, Stage]:
        report = folder / f"{binary.module}.jsonl"
        report.touch()
        job = {
            "module": binary.module,
            "file": str(binary.path),
            "root": str(subject.distribution.root),
            "paths": [str(site) for item in subject.staged for site in item.sites],
            "loader": _loader(binary),
            "transient": str(cache_root() / "cuda"),
            "torch": binary.uses_torch or (target.torch is not None and subject.recipe.smoke is not None),
            "imports": [*subject.recipe.imports, *(name for item in subject.features for name in item.imports)],
            "smoke": str(subject.recipe.smoke or ""),
            "devices": ["cpu", "cuda"] if wants_cuda else ["cpu"],
            "gpu": binary.module in gpu_for,
            "report": str(report),
        }
        command: process.Command = [target.python, SCRIPTS / "check.py", json.dumps(job)]
        env = {**READ_ONLY, "PYTHONOPTIMIZE": None, **_neighbours(binary, subject.staged)}
        result = process.run(command, env=env, cwd=folder, timeout=timeout)
        events = [json.loads(line) for line in report.read_text(encoding="utf-8").splitlines()]
        return _stages(subject, binary.module, {event["stage"]: event for event in events}, result, timeout)

    by_memory = (usable_memory() or _MEMORY_EACH * _MAX_AT_ONCE) // _MEMORY_EACH
    with ThreadPoolExecutor(max(1, min(_MAX_AT_ONCE, usable_cores(), by_memory))) as pool:
        futures = {binary.module: pool.submit(load, binary) for binary in binaries}
        try:
            return {module: future.result() for module, future in futures.items()}
        except BaseException:
            for future in futures.values():
                future.cancel()
            process.kill_all()
            raise


def _loader(binary: Binary) -> str:
    if binary.op_library:
        return "torch"
    # Projects declare a plain library as an extension to have it compiled, and load it themselves.
    return "ctypes" if not binary.importable and binary.path.name.startswith("lib") else "import"


def _neighbours(binary: Binary, staged: Sequence[Staged]) -> dict[str, str]:
    """A staged module's $ORIGIN is not yet beside the target's packages, so tell the loader where those are."""
    folders = []
    for item in (item for item in staged if item.root in binary.path.parents):
        origin = str(item.home_of(binary.path.parent))
        for entry in binary.search_path:
            home = os.path.normpath(entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
            folders += [*(f"{other.root}{home}" for other in staged), home] if "ORIGIN" in entry else []
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    return {"LD_LIBRARY_PATH": ":".join(filter(None, [inherited, *folders]))} if folders else {}


def _stages(
    subject: Subject, module: str, events: Mapping[str, Any], result: process.Result, timeout: float
) -> dict[str, Stage]:
    stages = {}
    for name, event in events.items():
        finding = _failure(subject, module, name, event) if event["status"] == "failed" else None
        stages[name] = Stage(event["status"], event.get("error", ""), finding)
    unfinished = next((name for name, stage in stages.items() if stage.status == "started"), None)
    failed = any(stage.finding for stage in stages.values())
    if unfinished or (not failed and (not result.ok or "import" not in stages)):
        doing = _doing(module, unfinished) if unfinished else f"The process that loaded {module}"
        stages[unfinished or "import"] = Stage("failed", finding=_crash(doing, result, timeout))
    return stages


def _doing(module: str, stage: str) -> str:
    return {"torch": "Importing torch", "import": f"Importing {module}"}.get(stage, f"Running {module} on {stage}")


def _failure(subject: Subject, module: str, stage: str, event: Mapping[str, Any]) -> Finding:
    error, evidence = event["error"], tuple(line[:500] for line in event["lines"][-4:])
    if stage == "torch":
        return Finding("torch-missing", "torch does not import.", "Repair or reinstall torch first.", evidence)
    if event["kind"] == "Shadowed":
        message = f"Python finds another copy of {subject.recipe.name} first: {error}"
        return Finding("shadowed", message, "Remove that copy, or take its folder out of PYTHONPATH.")
    code, fix = next(
        ((code, fix) for pattern, code, fix in _CAUSES if re.search(pattern, error)),
        ("import-failed" if stage == "import" else "wrong-result", _REBUILD),
    )
    if fix is _REBUILD:  # Building a fresh build again would not help.
        fix = "This source does not work in this environment: correct it, or choose another." if subject.fresh else None
    summary = (error.strip().splitlines() or [event["kind"]])[0][:300]
    return Finding(code, f"{_doing(module, stage)} failed: {summary}", fix or subject.rebuild, evidence)


def _crash(doing: str, result: process.Result, timeout: float) -> Finding:
    if result.timed_out:
        message = f"{doing} hung: it was stopped after {timeout:g} s."
        return Finding("crash", message, "If this machine is only slow, raise --check-timeout.", result.tail())
    names = {-number.value: number.name for number in signal.Signals}
    how = f"crashed with {names[result.returncode]}" if result.returncode in names else None
    return Finding(
        "crash",
        f"{doing} {how or f'ended the process with status {result.returncode}'}.",
        "The fault is in compiled code: try another revision or compiler, or report it upstream.",
        tuple(line for line in result.tail(200) if "importlib" not in line and "Extension modules" not in line)[-8:],
    )
