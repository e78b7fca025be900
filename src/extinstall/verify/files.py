"""Check 1, `files`: every expected module is there, no file has changed, and no other copy is in the way."""

from __future__ import annotations

import base64
import shlex
from pathlib import Path
from typing import Iterator, Sequence

from extinstall._util.hashing import file_hash
from extinstall.model.binary import Binary
from extinstall.reporting import Finding
from extinstall.verify.inventory import Inventory
from extinstall.verify.model import Outcome, VerifySpec


def check_files(spec: VerifySpec, inventory: Inventory, hashing: bool = True) -> Outcome:
    present = {binary.module for binary in inventory.compiled_code}
    present |= {name for name, path in spec.libraries.items() if name in spec.modules and path.is_file()}
    missing = _missing(spec, present, inventory.vendored)
    changed = _changed(spec) if hashing else ()
    findings = [*_other_copies(spec, inventory.modules), *missing, *changed, *inventory.invalid]
    return Outcome.of(findings, ran=bool(present))


def shadow_markers(spec: VerifySpec, binaries: Sequence[Binary]) -> list[Path]:
    """The __init__.py paths in the user's current folder that would hide the installed packages if they existed."""
    tops = {*spec.recipe.imports, *(item.module.partition(".")[0] for item in binaries if "." in item.module)}
    return [spec.folder / top / "__init__.py" for top in sorted(tops)] if spec.folder and binaries else []


def _other_copies(spec: VerifySpec, binaries: Sequence[Binary]) -> Iterator[Finding]:
    own = spec.distribution
    if spec.duplicates:
        copies = (own, *spec.duplicates)
        names = " ".join(map(shlex.quote, dict.fromkeys(item.name for item in copies)))
        yield Finding(
            "duplicate-install",
            f"{spec.recipe.name} is installed {len(copies)} times, so Python may mix the copies' files.",
            spec.rebuild if spec.receipt else f"Repeat `pip uninstall {names}` until none is left, then install one.",
            tuple(f"{item.name} {item.version}: {item.info}" for item in copies),
            "error" if spec.demanded or binaries else "warning",
        )
    for marker in shadow_markers(spec, binaries):
        if marker.is_file() and marker.parent.resolve() != spec.home_of(marker.parent.name).resolve():
            yield Finding(
                "shadowed",
                f"A Python that starts in this folder imports {marker.parent} instead of the installed {own.name}.",
                "Start it in another folder, or as `python -P` (from Python 3.11).",
                severity="warning",
            )


def _missing(spec: VerifySpec, present: set[str], vendored: Sequence[Binary]) -> Iterator[Finding]:
    name, missing = spec.recipe.name, [module for module in spec.modules if module not in present]
    fix = spec.rebuild
    if spec.unused_flags:
        fix = spec.untried_switches
    elif spec.fresh:
        fix = "Look in the build log for the reason that setup.py left it out."
    evidence = tuple(f"missing: {module}" for module in missing)
    if not present and (missing or not spec.libraries or spec.demanded):
        severity = "error" if spec.demanded or spec.libraries else spec.recipe.python_only
        message = f"{name} holds no compiled module: it is the python-only fallback."
        if vendored and not missing:
            message = (
                f"The build of {name} compiled no module and only copied binaries: it is the python-only fallback."
            )
            evidence = tuple(f"copied: {item.module}" for item in vendored[:10])
            if any(item.importable or item.op_library for item in vendored):
                fix += " If a ready-made module is what you want, name it with --expect."
        yield Finding("python-only", message, fix, evidence, severity)
    elif missing:
        message = f"{name} lacks {len(missing)} of its {len(spec.modules)} compiled modules: {', '.join(missing)}."
        yield Finding("python-only", message, fix, evidence)


def _changed(spec: VerifySpec) -> Iterator[Finding]:
    own = spec.distribution
    hashes = {name: _hex(value) for name, value in own.files.items() if value.startswith("sha256=")}
    if own.lines("INSTALLER")[:1] == ["conda"]:  # conda rewrites binaries after RECORD is made, and leaves files out.
        hashes = {}
    if not spec.demanded:  # Unrelated packages overwrite each other's stray files, such as tests/__init__.py.
        tops = {module.partition(".")[0] for module in spec.libraries}
        hashes = {name: value for name, value in hashes.items() if name.partition("/")[0].partition(".")[0] in tops}
    faults = []
    for name, expected in {**hashes, **(spec.receipt.files if spec.receipt else {})}.items():
        path = own.root / name
        if name.endswith(".pyc") or name.startswith(".."):  # Python rewrites .pyc files; tools move scripts and data.
            continue
        if not path.is_file():
            faults.append(f"missing: {path}")
        elif file_hash(path) != expected:
            faults.append(f"changed: {path}")
    if faults:
        message = f"{len(faults)} of {spec.recipe.name}'s files are missing or have changed since it was installed."
        yield Finding("files-changed", message, spec.rebuild, tuple(faults[:10]))


def _hex(recorded: str) -> str:
    """A hash from RECORD as hex digits, whether it was written in hex or in base64."""
    value = recorded.partition("=")[2]
    try:
        return value if len(value) == 64 else base64.urlsafe_b64decode(value + "==").hex()
    except ValueError:
        return value
