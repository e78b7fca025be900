"""Check that every expected module is there, and that no file has changed."""

from __future__ import annotations

import base64
import re
from pathlib import Path
from typing import Iterator

from extinstall.findings import Finding
from extinstall.probe.distributions import Distribution
from extinstall.storage import file_sha256
from extinstall.verify.binary import read_binary
from extinstall.verify.model import Binary, Outcome, Subject

_MODULE = re.compile(r"((?:\w+/)*\w+)(\.(?:cpython|pypy|abi3)[\w-]*)?\.so")


def libraries_of(distribution: Distribution) -> dict[str, Path]:
    """Every shared library that has a module's name, by that name."""
    matches = (_MODULE.fullmatch(name) for name in distribution.files)
    return {match.group(1).replace("/", "."): distribution.root / match.group() for match in matches if match}


def check_files(subject: Subject) -> tuple[Outcome, list[Binary]]:
    libraries = {name: path for name, path in libraries_of(subject.distribution).items() if path.is_file()}
    binaries, invalid = [], []
    for name, path in libraries.items():
        try:
            binary = read_binary(name, path)
        except ValueError as error:
            if name in subject.modules:
                message = f"{name} is not a valid compiled module: {error}."
                invalid.append(Finding("files-changed", message, subject.rebuild, (str(path),)))
            continue
        # A module that nobody declared is checked too; a plain library that a module links to is not one.
        if name in subject.modules or binary.importable or binary.op_library:
            binaries.append(binary)
    present = {*(binary.module for binary in binaries), *(name for name in subject.modules if name in libraries)}
    return Outcome.of([*_missing(subject, present), *_changed(subject), *invalid]), binaries


def _missing(subject: Subject, present: set[str]) -> Iterator[Finding]:
    name, missing = subject.recipe.name, [module for module in subject.modules if module not in present]
    fix = subject.rebuild
    if subject.unused_flags:
        fix = f"Its setup.py also reads {', '.join(subject.unused_flags)}: pass what you need with --build-option=FLAG."
    elif subject.fresh:
        fix = "Look in the build log for the reason that setup.py left it out."
    evidence = tuple(f"missing: {module}" for module in missing)
    if not present:
        yield Finding("python-only", f"{name} holds no compiled module: it is the python-only fallback.", fix, evidence)
    elif missing:
        message = f"{name} lacks {len(missing)} of its {len(subject.modules)} compiled modules: {', '.join(missing)}."
        yield Finding("python-only", message, fix, evidence)


def _changed(subject: Subject) -> Iterator[Finding]:
    hashes = {name: _hex(value) for name, value in subject.distribution.files.items() if value.startswith("sha256=")}
    faults = []
    for name, expected in {**hashes, **(subject.hashes or {})}.items():
        path = subject.distribution.root / name
        if name.endswith(".pyc") or name.startswith(".."):  # Python rewrites the one, and tools relocate the other.
            continue
        if not path.is_file():
            faults.append(f"missing: {path}")
        elif file_sha256(path) != expected:
            faults.append(f"changed: {path}")
    if faults:
        message = f"{len(faults)} of {subject.recipe.name}'s files are missing or have changed since it was installed."
        yield Finding("files-changed", message, subject.rebuild, tuple(faults[:10]))


def _hex(recorded: str) -> str:
    value = recorded.partition("=")[2]
    try:
        return value if len(value) == 64 else base64.urlsafe_b64decode(value + "==").hex()
    except ValueError:
        return value
