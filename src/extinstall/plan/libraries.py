"""Features that need cuDNN, NCCL or another library, which upstream would skip with only a warning."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Sequence

from packaging.specifiers import SpecifierSet

from extinstall.model.recipe import Feature
from extinstall.plan.model import TO_FETCH, Cuda, Facts
from extinstall.reporting.errors import CannotBuild


def require_libraries(features: Sequence[Feature], cuda: Cuda, facts: Facts) -> None:
    for feature in features:
        for library, allowed in feature.libraries.items():
            version = _version(library, cuda, facts)
            if version is None or not SpecifierSet(allowed).contains(version):
                have = f"this machine has {version}" if version else "neither the toolkit nor torch's wheels have it"
                raise CannotBuild(
                    "missing-cuda-library",
                    f"--{feature.name} needs {library}{allowed}, and {have}.",
                    f"Use a torch that brings such a {library}, install its development package, "
                    f"or leave --{feature.name} out.",
                )


def require_headers(features: Sequence[Feature], cuda: Cuda | None, facts: Facts) -> None:
    if cuda and cuda.toolkit.origin == TO_FETCH:  # It is asked again once the toolkit is here.
        return
    for feature in features:
        missing = ", ".join(name for name in feature.headers if not _copies(name, cuda, facts))
        if missing:
            raise CannotBuild(
                "missing-system-library",
                f"--{feature.name} needs {missing}, which this machine lacks.",
                f"Install the development package that has it, add its folder to CPATH, or leave --{feature.name} out.",
            )


def _version(library: str, cuda: Cuda, facts: Facts) -> str | None:
    """From the header that the compiler will find. NVIDIA's libraries all spell their version macros alike."""
    for name in (f"{library}_version.h", f"{library}.h"):
        for header in _copies(name, cuda, facts):
            text = header.read_text(encoding="utf-8", errors="replace")
            numbers = re.findall(rf"#define {library.upper()}_(?:MAJOR|MINOR|PATCH(?:LEVEL)?) +(\d+)", text)
            if numbers:
                return ".".join(numbers)
    return None


def _copies(header: str, cuda: Cuda | None, facts: Facts) -> list[Path]:
    """Those that the compiler can find, in its order."""
    known = {**cuda.filling.headers, **cuda.toolkit.parts.headers} if cuda else {}
    top, _, rest = header.partition("/")
    listed = ":".join(facts.environ.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH")).split(":")
    flags = " ".join(facts.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS", "CXXFLAGS"))
    listed += re.findall(r"(?:^|\s)(?:-I|-isystem)\s*(\S+)", flags)
    machine = facts.target.markers["platform_machine"]
    folders = [*filter(None, listed), "/usr/local/include", f"/usr/include/{machine}-linux-gnu", "/usr/include"]
    paths = [*([known[top] / rest] if top in known else []), *(Path(folder, header) for folder in folders)]
    return [path for path in paths if path.is_file()]
