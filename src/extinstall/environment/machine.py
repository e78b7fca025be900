"""What this machine offers a build: cores, memory and programs."""

from __future__ import annotations

import math
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

from extinstall._util.files import text_or_empty
from extinstall.environment.model import Environment


@dataclass(frozen=True)
class Machine:
    cores: int
    #: Bytes that a build can take without swapping or being killed; None if unknown.
    memory: int | None
    ninja: Path | None
    python_header: bool
    #: The processor's architecture, and the version of glibc.
    platform: tuple[str, str | None] = ("", None)
    #: The processor's model and instruction sets, on which a `-march=native` build depends.
    cpu: tuple[str, ...] = ()


def probe_machine(target: Environment, environ: Mapping[str, str]) -> Machine:
    path = build_path(target, environ)
    ninja = shutil.which("ninja", path=path)
    headers = [target.include, *(environ.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH"))]
    cpu = re.findall(r"^(?:flags|Features|model name|CPU part)\s*: (.*)", text_or_empty(Path("/proc/cpuinfo")), re.M)
    return Machine(
        platform=(os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")),
        cpu=tuple(sorted(set(cpu))),
        cores=usable_cores(),
        memory=usable_memory(),
        ninja=Path(ninja) if ninja and _is_real_ninja(Path(ninja), target) else None,
        python_header=any(
            Path(folder, "Python.h").is_file() for entry in headers for folder in str(entry).split(os.pathsep)
        ),
    )


def build_path(target: Environment, environ: Mapping[str, str]) -> str:
    """PATH as it is with the target activated."""
    inherited = environ.get("PATH", os.defpath).split(os.pathsep)
    scripts = target.scheme["scripts"]
    return os.pathsep.join(inherited if scripts in inherited else [scripts, *inherited])


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _cgroups(root, "cpu"):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and min(quota) > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory(root: Path = Path("/")) -> int | None:
    match = re.search(r"MemAvailable:\s*(\d+)", text_or_empty(root / "proc/meminfo"))
    limits = [int(match.group(1)) * 1024] if match else []
    for group in _cgroups(root, "memory"):
        limit = _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
        # Page cache counts as usage but is given back, so only anonymous memory is taken off.
        used = re.search(r"^(?:anon|total_rss) (\d+)", text_or_empty(group / "memory.stat"), re.M)
        if limit:
            limits.append(max(0, limit[0] - (int(used.group(1)) if used else 0)))
    return min(limits, default=None)


def _is_real_ninja(ninja: Path, target: Environment) -> bool:
    """Whether `ninja` is a real program. A version manager's shim is on PATH even when the program is absent."""
    return ninja.parent == Path(target.scheme["scripts"]) or ninja.parent.name != "shims"


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup (v1 or v2) and its ancestors. A limit on any of them applies."""
    for line in text_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    words = text_or_empty(path).split()
    return [int(word) for word in words] if all(word.lstrip("-").isdigit() for word in words) else []
