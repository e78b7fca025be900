"""Probe the target by running scripts/probe.py under its Python."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from packaging.version import Version

from extinstall._util import process
from extinstall._util.files import absolute_path, require_space, text_or_empty
from extinstall.environment.distributions import scan
from extinstall.environment.interpreter import find_interpreter
from extinstall.environment.model import READ_ONLY, Environment, Gpu
from extinstall.environment.project_environment import PYTHON_FIX
from extinstall.environment.scripts import SCRIPTS
from extinstall.environment.torch_archs import accepted_archs, built_archs
from extinstall.environment.torch_import import broken_torch
from extinstall.model.torch import Torch
from extinstall.reporting import CannotBuild, UsageError


def probe_environment(option: str | None, work: Path, user: bool = False, prefix: str | None = None) -> Environment:
    python, origin = find_interpreter(option)
    answer, place = work / "target.json", _place_options(user, prefix)
    result = process.run([python, SCRIPTS / "probe.py", answer, *place], env=READ_ONLY, cwd=work, timeout=120)
    if not result.ok or not answer.is_file():
        require_space(work)
        raise _probe_error(python, origin, result)
    facts = json.loads(answer.read_text(encoding="utf-8"))
    if user and not facts["user_site"]:
        message = f"{python} does not import from the user's site-packages, so --user has no effect on it."
        fix = "Leave --user out. A venv sees that folder only with --system-site-packages; PYTHONNOUSERSITE hides it."
        raise UsageError("bad-usage", message, fix)
    path = tuple(Path(entry) for entry in facts["path"] if entry)
    return Environment(
        python=python,
        origin=origin,
        executable=Path(facts["executable"]),
        suffixes=tuple(facts["suffixes"]),
        user_site=Path(facts["user_site"]) if facts["user_site"] else None,
        prefix=Path(facts["prefix"]),
        markers=facts["markers"],
        path=path,
        scheme=facts["scheme"],
        include=Path(facts["include"]),
        compiler=facts["compiler"],
        externally_managed=facts["externally_managed"],
        copies=tuple(scan(path)),
        torch=_read_torch(**facts["torch"]) if facts["torch"] else None,
        gpus=tuple(Gpu(gpu["name"], tuple(gpu["capability"])) for gpu in facts["gpus"]),
        driver=facts["driver"],
        driver_failed=facts["driver_failed"],
        place=place,
        added_path=tuple(map(Path, facts["added_path"])),
        site_folders=tuple(map(Path, facts["site_folders"])),
    )


def _read_torch(root: str, **probed: Any) -> Torch:
    """The probed torch, with its archs, and the demands that its build helper and its headers make on a build."""
    helper = text_or_empty(Path(root, "utils", "cpp_extension.py"))
    table = re.search(r"^CUDA_GCC_VERSIONS.*?^}", helper, re.M | re.S)
    rules = re.findall(r"'(\d+\.\d+)': \(.*, \((\d+), 0\)\)", table[0] if table else "")
    standard = re.search(r"#error C\+\+(\d\d)", text_or_empty(Path(root, "include", "ATen", "ATen.h")))
    return Torch(
        root=Path(root),
        needs_pkg_resources="pkg_resources" in helper,
        includes_cuda_home="def include_paths" not in helper or bool(re.search(r"_join_cuda_home\(.include", helper)),
        gcc_limits={cuda: int(first_refused) - 1 for cuda, first_refused in rules},
        cxx_standard=int(standard[1]) if standard else None,
        archs=built_archs(Path(root)) if probed["cuda"] else (),
        accepted_archs=accepted_archs(helper),
        **probed,
    )


def _place_options(user: bool, prefix: str | None) -> tuple[str, ...]:
    if prefix is None:
        return ("--user",) if user else ()
    folder = str(absolute_path(prefix))
    if user:
        raise UsageError("bad-usage", "--user and --prefix name two places.", "Give one of the two.")
    if not prefix or (os.path.lexists(folder) and not os.path.isdir(folder)):
        raise UsageError("bad-usage", f"--prefix names '{prefix}', which is not a folder.", "Name a folder.")
    if os.pathsep in folder:
        message = f"{folder} cannot be on PYTHONPATH, since it has a '{os.pathsep}'."
        raise UsageError("bad-usage", message, "Name another folder with --prefix.")
    return "--prefix", folder


def _probe_error(python: Path, origin: str, result: process.Result) -> CannotBuild | UsageError:
    said = process.run([python, "--version"], timeout=20)
    match = re.match(r"Python (\d+\.\d+)", said.stdout + said.stderr)
    if match and Version(match.group(1)) < Version("3.8"):
        return CannotBuild(
            "unsupported-platform",
            f"{python} is Python {match.group(1)}; extinstall needs 3.8 or newer.",
            "Name a newer interpreter with --python PATH.",
        )
    if match and "import torch" in result.stderr:
        return broken_torch(python, result)
    message = f"{python} (from {origin}) does not run as a Python interpreter."
    return UsageError("bad-python", message, PYTHON_FIX, result.tail())
