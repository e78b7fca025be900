"""Tell from its files alone whether an installed package suits the target. Nothing is imported, run or hashed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Sequence

from extinstall.environment.model import Environment
from extinstall.model.binary import Binary
from extinstall.model.request import CheckOptions
from extinstall.model.versions import allows, applicable
from extinstall.reporting import Finding, by_severity, errors_in
from extinstall.verify.device_code import check_device_code
from extinstall.verify.files import check_files
from extinstall.verify.inventory import take_inventory
from extinstall.verify.model import VerifySpec
from extinstall.verify.symbols import check_symbols
from extinstall.verify.unresolved import SymbolResolver

#: The faults that no code in the package can make up for. It may well load any other missing library itself.
_CERTAIN = ("torch-mismatch", "cxx-abi-mismatch", "cuda-runtime-mismatch")


@dataclass(frozen=True)
class Fit:
    #: None if only loading it would tell, or if it has no compiled code.
    fits: bool | None
    #: The errors first, then the warnings.
    findings: Sequence[Finding]
    modules: Sequence[Binary] = ()


def check_fit(spec: VerifySpec, target: Environment) -> Fit:
    inventory = take_inventory(spec)
    findings, unresolved = list(check_files(spec, inventory, hashing=False).findings), {}
    if target.torch is None and any(item.uses_torch for item in inventory.modules):
        message = f"{spec.recipe.name} was built against torch, and {target.python} has none."
        findings.append(Finding("torch-missing", message, "Install the torch that it was built for."))
    elif inventory.compiled_code:
        unresolved = SymbolResolver(spec, target, [item.path for item in inventory.all]).check(inventory.modules)
        certain = {name: fault for name, fault in unresolved.items() if fault.code in _CERTAIN}
        findings += check_symbols(spec, inventory, target.torch, certain, driverless=False).findings
        findings += check_device_code(spec, inventory, target, CheckOptions()).findings
        findings += () if errors_in(findings) else _pinned_to_another_torch(spec, target)
    fits = False if errors_in(findings) else True if inventory.compiled_code and not unresolved else None
    return Fit(fits, by_severity(item for item in findings if item.severity != "note"), inventory.modules)


def _pinned_to_another_torch(spec: VerifySpec, target: Environment) -> Iterator[Finding]:
    """Without a receipt, only its requirements say which torch a package is for."""
    for need in () if spec.receipt else applicable(spec.distribution.requires, target.markers):
        if need.name == "torch" and target.torch and not allows(need, target.torch.version):
            message = f"{spec.recipe.name} requires {need}, and the target has torch {target.torch.version}."
            yield Finding("torch-mismatch", message, spec.rebuild)
