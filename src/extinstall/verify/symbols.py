"""Check 2, `symbols`: each native file's libraries and symbols resolve, against the torch that it was built for."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Mapping, Sequence

from extinstall.model.binary import Binary
from extinstall.model.torch import Torch, TorchChange, compare_torch
from extinstall.reporting import Finding, errors_in
from extinstall.verify.driver import excuse_missing_driver
from extinstall.verify.inventory import Inventory
from extinstall.verify.model import Outcome, VerifySpec
from extinstall.verify.unresolved import Unresolved

#: Causes that may be harmless: packages ship back ends for libraries that few machines have, such as each FFmpeg.
_MAY_BE_OPTIONAL = ("missing-system-library", "missing-cuda-library", "no-gpu")


def check_symbols(
    spec: VerifySpec, inventory: Inventory, torch: Torch | None, unresolved: Mapping[str, Unresolved], driverless: bool
) -> Outcome:
    """Report the files that do not resolve. If the receipt names another torch, that is the cause."""
    optional = {item.module: unresolved[item.module] for item in inventory.optional if item.module in unresolved}
    required = {name: fault for name, fault in unresolved.items() if name not in optional}
    findings = list(_findings(spec, required))
    if not spec.demanded and spec.recipe.generic and len(required) < len(inventory.modules):
        findings = [replace(item, severity="note") if item.code in _MAY_BE_OPTIONAL else item for item in findings]
    fix = "Importing the package does not load this file. It matters only if you use the part that does."
    findings += (replace(item, fix=fix, severity="warning") for item in _findings(spec, optional))
    findings = excuse_missing_driver(spec, findings) if driverless else findings

    binaries = [*inventory.modules, *inventory.own_libraries]
    changed, errors = _other_torch(spec, binaries, torch), errors_in(findings)
    if changed and errors:
        findings = [replace(changed, evidence=(errors[0].message, *errors[0].evidence), severity="error")]
    elif changed:
        findings.insert(0, changed)
    could_resolve = torch is not None or not any(item.uses_torch for item in binaries)
    return Outcome.of(findings, ran=could_resolve and not required)


def _findings(spec: VerifySpec, unresolved: Mapping[str, Unresolved]) -> Iterator[Finding]:
    """One finding for each cause, however many files it affects."""
    for code in dict.fromkeys(fault.code for fault in sorted(unresolved.values(), key=lambda item: item.rank)):
        first, *others = (module for module, fault in unresolved.items() if fault.code == code)
        fault = unresolved[first]
        evidence = (*fault.evidence, *([f"likewise: {', '.join(others)}"] if others else []))
        yield Finding(code, f"{first} needs {fault.needs}.", spec.fix_for(code), evidence)


def _other_torch(spec: VerifySpec, binaries: Sequence[Binary], torch: Torch | None) -> Finding | None:
    """A finding if the receipt names another torch. The symbols may resolve, and the layout of a class still differ.

    Modules that use only torch's stable ABI are safe across releases.
    """
    built_with = spec.receipt.torch if spec.receipt and any(item.uses_torch_cxx for item in binaries) else None
    mismatch = compare_torch(built_with, torch) if built_with and torch else None
    if mismatch is None or mismatch.change is TorchChange.CUDA:  # The loader tells whether another CUDA matters.
        return None
    message = f"{spec.recipe.name} was built for {mismatch.built_for}."
    return Finding(mismatch.code, message, spec.fix, (), "warning" if mismatch.change is TorchChange.PATCH else "error")
