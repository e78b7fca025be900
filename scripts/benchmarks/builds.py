"""Cold builds, a second environment, and rebuilds after an edit."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.measure import EXTINSTALL, Cost, environment, measure, medians, show

_NO_EXTRAS = ("--no-deps", "--no-build-isolation", "--no-cache-dir")


def run(options: argparse.Namespace) -> None:
    with contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        Path(folder).mkdir(exist_ok=options.keep is None)
        bench = Bench(options, Path(folder).resolve())
        cold = bench.cold()  # Ours runs first, so it is the one that reads torch's headers from the disk.
        if options.no_pip:
            show("extinstall, cold", cold)
        else:
            bench.against_pip(cold)
            if not options.cold:
                bench.warm()
            if options.edit:
                bench.edited(options.edit, cold)
        if options.add:
            bench.added(options.add, cold)


class Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.python, self.module, self.arch, self.work = options.python, options.module, options.arch, work
        self.features = ["--cuda-ext", *(f"--{name}" for name in options.feature)]
        self.ours, self.theirs = (shutil.copytree(options.source, work / name) for name in ("source", "pip-source"))
        os.environ["EXTINSTALL_CACHE_DIR"] = str(work / "cache")
        # Downloads are not what is measured. This also gives pip a working CUDA_HOME.
        measure(self.extinstall(self.environment("fetch"), "fetch"))
        shell = [*EXTINSTALL, "env", "--json", "-q", "--python", self.python, "--arch", self.arch]
        self.pip_env: dict[str, str] = json.loads(subprocess.check_output(shell, stderr=subprocess.DEVNULL))["env"]
        self.pip_env.update(dict(item.split("=", 1) for item in options.pip_env), TORCH_NO_COMPILER_WRAPPER="1")
        ccache = shutil.which("ccache") or next(map(str, work.glob("cache/tools/ccache-*/bin/ccache")), None)
        if options.edit and ccache:  # So that the first build fills it for the rebuilds.
            (work / "c++").write_text(f'#!/bin/sh\nexec {ccache} {self.pip_env.get("CXX", "c++")} "$@"\n')
            (work / "c++").chmod(0o755)
            self.pip_env.update(CXX=str(work / "c++"), PYTORCH_NVCC=f"{ccache} {self.pip_env['CUDA_HOME']}/bin/nvcc")
            self.pip_env.update(
                CCACHE_DIR=str(work / "ccache"), CCACHE_DEPEND="1", CCACHE_SLOPPINESS="include_file_ctime"
            )

    def cold(self) -> Cost:
        return measure(self.extinstall(self.environment("first")))

    def against_pip(self, ours: Cost) -> None:
        base = self.pip(self.environment("pip"))
        show("pip, cold", base)
        show("extinstall, cold", ours, base)
        self.stock_wheel = Path(shutil.copy(next(self.work.glob("pip-wheel/*.whl")), self.work))
        with zipfile.ZipFile(next(self.work.glob("cache/wheels/*.zip"))) as entry:
            self.wheel = Path(entry.extract(self.stock_wheel.name, self.work / "our-wheel"))
        sizes = [wheel.stat().st_size / 1e6 for wheel in (self.stock_wheel, self.wheel)]
        print("wheel: {:.1f} MB from pip, {:.1f} MB from extinstall".format(*sizes), flush=True)

    def warm(self) -> None:
        python = self.environment("pip-second")
        install = [python, "-m", "pip", "install", "--no-index", *_NO_EXTRAS, self.wheel]
        base = measure(install, [python, "-c", f"import torch, {self.module}"])
        show("pip install of the wheel, and an import", base)
        again = self.extinstall(self.environment("second"))
        show("extinstall, a second environment", measure(again), base)
        medians({"import torch": ([python, "-c", "import torch"], 0), "extinstall, already installed": (again, 0)})

    def added(self, feature: str, cold: Cost) -> None:
        """Time adding a feature, against our cold build."""
        command = [*self.extinstall(self.work / "first/bin/python"), f"--{feature}"]
        show("extinstall, one more feature", measure(command), cold)

    def edited(self, name: str, cold: Cost) -> None:
        """Each is shown against our cold build."""
        _edit(self.ours / name)
        show("extinstall, one file edited", measure(self.extinstall(self.work / "first/bin/python")), cold)
        python = self.work / "pip/bin/python"
        _edit(self.theirs / name)
        show("pip, one file edited, build/ kept", self.pip(python), cold)
        for tool in ("pip", "uv") if shutil.which("uv") else ("pip",):
            _edit(self.theirs / name)
            shutil.rmtree(self.theirs / "build")
            uv = ["uv", "pip", "install", "--python", python, "--reinstall", "--no-cache", *_NO_EXTRAS[:2], self.theirs]
            cost = self.pip(python) if tool == "pip" else measure(uv, env=self.pip_env)
            show(f"{tool} with ccache, one file edited", cost, cold)

    def pip(self, python: Path) -> Cost:
        pip, wheels = [python, "-m", "pip"], self.work / "pip-wheel"
        built = measure(
            [*pip, "wheel", "--no-index", *_NO_EXTRAS, "--wheel-dir", wheels, self.theirs], env=self.pip_env
        )
        put = measure([*pip, "install", "--no-index", "--force-reinstall", *_NO_EXTRAS, *wheels.iterdir()])
        return Cost(built.wall + put.wall, built.cpu + put.cpu, max(built.memory, put.memory))

    def extinstall(self, python: Path, command: str = "install") -> list[object]:
        return [*EXTINSTALL, command, self.ours, *self.features, "--arch", self.arch, "--python", python]

    def environment(self, name: str) -> Path:
        return environment(self.python, self.work / name)


def _edit(file: Path) -> None:
    if not file.is_file():
        sys.exit(f"--edit names {file}, which is no file")
    with file.open("a") as stream:
        stream.write(f"\nint edited_{os.urandom(4).hex()} = 1;\n")
