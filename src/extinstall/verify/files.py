"""Check that every expected module is there, and that no file has changed."""

from __future__ import annotations

import base64
from typing import Iterator, Sequence

from extinstall._util.storage import file_sha256
from extinstall.model.binary import read_binary
from extinstall.reporting.findings import Finding
from extinstall.verify.copies import check_copies
from extinstall.verify.model import Binary, Outcome, VerifySpec


def read_binaries(subject: VerifySpec) -> tuple[list[Binary], list[Finding]]:
    """Its compiled modules, and a finding for each that cannot be read."""
    binaries, invalid = [], []
    for name, path in subject.libraries.items():
        if not path.is_file() and (name in subject.modules or subject.demanded):  # Other checks name it.
            continue
        try:
            binary = read_binary(name, path)
        except ValueError as error:
            if name in subject.modules or not path.name.startswith("lib"):  # That may be a linker script.
                message = f"{name} is not a valid compiled module: {error}."
                invalid.append(Finding("files-changed", message, subject.rebuild, (str(path),)))
            continue
        # A module that nobody declared is checked too; a plain library that a module links to is not one.
        is_module = (binary.importable or binary.op_library) and (subject.demanded or binary.uses_torch)
        if name in subject.modules or is_module:
            binaries.append(binary)
    return binaries, invalid


def check_files(subject: VerifySpec, binaries: Sequence[Binary], invalid: Sequence[Finding]) -> Outcome:
    present = {binary.module for binary in binaries}
    present |= {name for name, path in subject.libraries.items() if name in subject.modules and path.is_file()}
    findings = [*check_copies(subject, binaries), *_missing(subject, present), *_changed(subject), *invalid]
    return Outcome.of(findings, ran=bool(present))


def _missing(subject: VerifySpec, present: set[str]) -> Iterator[Finding]:
    name, missing = subject.recipe.name, [module for module in subject.modules if module not in present]
    fix = subject.rebuild
    if subject.unused_flags:
        fix = subject.untried_switches
    elif subject.fresh:
        fix = "Look in the build log for the reason that setup.py left it out."
    evidence = tuple(f"missing: {module}" for module in missing)
    if not present and (missing or not subject.libraries or subject.demanded):
        severity = "error" if subject.demanded or subject.libraries else subject.recipe.python_only
        message = f"{name} holds no compiled module: it is the python-only fallback."
        yield Finding("python-only", message, fix, evidence, severity)
    elif missing:
        message = f"{name} lacks {len(missing)} of its {len(subject.modules)} compiled modules: {', '.join(missing)}."
        yield Finding("python-only", message, fix, evidence)


def _changed(subject: VerifySpec) -> Iterator[Finding]:
    own = subject.distribution
    hashes = {name: _hex(value) for name, value in own.files.items() if value.startswith("sha256=")}
    if own.lines("INSTALLER")[:1] == ["conda"]:  # conda rewrites binaries after RECORD is made, and leaves files out.
        hashes = {}
    if not subject.demanded:  # Unrelated packages overwrite each other's stray files, such as tests/__init__.py.
        tops = {module.partition(".")[0] for module in subject.libraries}
        hashes = {name: value for name, value in hashes.items() if name.partition("/")[0].partition(".")[0] in tops}
    faults = []
    for name, expected in {**hashes, **(subject.receipt.files if subject.receipt else {})}.items():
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
