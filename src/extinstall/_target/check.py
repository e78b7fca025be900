"""Import one compiled module and run its smoke tests. argv[1] is the job, as JSON.

Each stage is announced in the job's report file before it starts and again when it ends, so a crash or a
hang is pinned to the stage that never ended.
"""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import json
import os
import resource
import runpy
import site
import sys
import traceback
from typing import Any, Callable


class Shadowed(Exception):
    """The import found another copy."""


class Skipped(Exception):
    """The stage cannot run here."""


class Check:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.module: Any = None

    def stage(self, name: str, action: Callable[[], object]) -> bool:
        self.report(stage=name, status="started")
        try:
            action()
        except Skipped as reason:
            self.report(stage=name, status="skipped", error=str(reason))
        except BaseException as error:
            lines = traceback.format_exc().splitlines()
            self.report(stage=name, status="failed", kind=type(error).__name__, error=str(error), lines=lines)
        else:
            self.report(stage=name, status="passed")
            return True
        return False

    def report(self, **event: object) -> None:
        with open(self.job["report"], "a", encoding="utf-8") as stream:
            stream.write(json.dumps(event) + "\n")

    def load(self) -> None:
        name, path = self.job["module"], self.job["file"]
        top = name.partition(".")[0]
        if "." in name:
            self.expect_inside(importlib.import_module(top))
        if self.job["loader"] == "torch":
            importlib.import_module("torch").ops.load_library(path)
        elif self.job["loader"] == "ctypes":
            ctypes.CDLL(path)
        else:
            self.module = importlib.import_module(name)
            found = getattr(self.module, "__file__", None)
            if not found or not os.path.samefile(found, path):
                raise Shadowed(found or repr(self.module))
        for package in self.job["imports"]:
            self.expect_inside(importlib.import_module(package))
        for library in loaded_libraries():
            if library.startswith(self.job["transient"] + os.sep):
                raise ImportError(f"{library} is loaded from the cache, which may be deleted at any time")

    def expect_inside(self, package: Any) -> None:
        found = getattr(package, "__file__", None)  # A namespace package has none.
        if found:
            expected = os.path.join(self.job["root"], package.__name__.partition(".")[0])
            if not os.path.abspath(found).startswith(expected) and not os.path.realpath(found).startswith(
                os.path.realpath(expected)
            ):
                raise Shadowed(found)

    def smoke(self, device: str) -> None:
        import torch

        test = runpy.run_path(self.job["smoke"]).get(device.upper(), {}).get(self.job["module"])
        if test is None:
            raise Skipped("no-test")
        if device == "cuda":
            if not self.job["gpu"]:
                raise Skipped("no-gpu")
            try:
                torch.zeros(1, device="cuda").add(1).item()
            except Exception as error:
                raise Skipped(f"torch cannot use the GPU: {error}") from error
            # TF32 would make the reference less exact than the kernel under test.
            torch.backends.cuda.matmul.allow_tf32 = False
            torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(0)
        pairs = list(test(self.module, device))
        if device == "cuda":
            torch.cuda.synchronize()
        if not pairs:
            raise AssertionError("the smoke test compared nothing")
        for actual, expected in pairs:
            compare(actual, expected)


def loaded_libraries() -> list[str]:
    """By the paths that the loader used; /proc/self/maps would resolve the links in them."""
    names = []

    def collect(info: Any, size: int, data: int) -> int:
        names.append(os.fsdecode(ctypes.string_at(info[1])) if info[1] else "")  # dl_phdr_info.dlpi_name
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_size_t, ctypes.c_void_p)
    ctypes.PyDLL(None).dl_iterate_phdr(callback(collect), None)
    return names


def compare(actual: Any, expected: Any) -> None:
    """Equal up to the rounding of the result's own type, measured against the largest expected value."""
    tolerance = {"torch.float16": 1e-2, "torch.bfloat16": 4e-2}.get(str(actual.dtype), 1e-4)
    if actual.shape != expected.shape:
        raise AssertionError(f"the shape is {tuple(actual.shape)}, not {tuple(expected.shape)}")
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    miss, allowed = (actual - expected).abs().max().item(), tolerance * expected.abs().max().item()
    if not miss <= allowed:  # Written so that NaN fails.
        raise AssertionError(f"off by up to {miss:.3g}, where {allowed:.3g} is allowed")


def main() -> None:
    job = json.loads(sys.argv[1])
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = job["paths"] + [entry for entry in sys.path if os.path.realpath(entry) != here]
    for path in job["paths"]:
        site.addsitedir(path)  # For its .pth files.
    check = Check(job)
    if job["torch"] and not check.stage("torch", lambda: importlib.import_module("torch")):
        return
    if check.stage("import", check.load) and job["smoke"]:
        for device in job["devices"]:
            check.stage(device, lambda device=device: check.smoke(device))  # type: ignore[misc]


if __name__ == "__main__":
    main()
