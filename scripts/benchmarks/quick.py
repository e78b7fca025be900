"""The commands that compile nothing."""

from __future__ import annotations

import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Callable, Sequence

from benchmarks.measure import EXTINSTALL, environment, measure, medians

_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def refusals(python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = {name: ([*EXTINSTALL, *words, "--python", python], 3) for name, words in _refused(folder).items()}
        medians({"import torch": ([python, "-c", "import torch"], 0), **commands}, _NO_GPU)


def verify(python: str, module: str) -> None:
    load, check = [python, "-c", f"import torch, {module}"], [*EXTINSTALL, "verify", "--python", python]
    measure(load, check)
    medians(
        {load[-1]: (load, 0), "verify, nothing changed": (check, 0), "verify --no-cache": ([*check, "--no-cache"], 0)}
    )


def against(python: str, other: str, install: Sequence[str]) -> None:
    """Each quick command of this extinstall against the `other` one. `install` are the arguments of a package."""
    programs = {"the other": [other, "-m", "extinstall"], "this one": EXTINSTALL}
    with tempfile.TemporaryDirectory() as folder:
        environments = (environment(python, Path(folder, f"env-{number}")) for number in itertools.count())

        def compare(label: str, command: Callable[[str], list[object]], code: int = 0) -> None:
            print(label, flush=True)
            medians({f"  {name}": (partial(command, name), code) for name in programs}, _NO_GPU)

        def run(words: Sequence[str], name: str) -> list[object]:
            return [*programs[name], *words, "--python", own[name]]

        own = {name: next(environments) for name in programs}
        for name in programs:  # This builds the wheel if the cache lacks it, and stores the results.
            measure(run(install, name), run(["verify"], name), env=_NO_GPU)
        compare("already installed", partial(run, install))
        compare("verify, nothing changed", partial(run, ["verify"]))
        compare("verify --no-cache", partial(run, ["verify", "--no-cache"]))
        for label, words in _refused(folder).items():
            compare(f"refusing {label}", partial(run, words), code=3)
        compare("a second environment", lambda name: [*programs[name], *install, "--python", next(environments)])


def _refused(folder: str) -> dict[str, list[str]]:
    """The arguments of installs that are refused without a download. `folder` gets a project for them."""
    project = Path(folder, "project")
    project.mkdir()
    (project / "setup.py").write_text("from setuptools import setup\nsetup(name='x', install_requires=['torch<1'])")
    return {
        "--cuda-home without nvcc": ["sample", "--cuda-home", str(project)],
        "an arch that nvcc lacks": ["sample", "--arch", "2.0"],
        "--require-gpu without a GPU": ["sample", "--require-gpu"],
        "a source that is not the package": ["apex", "--source", str(project)],
        "a package that needs another torch": [str(project)],
    }
