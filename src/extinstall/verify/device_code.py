"""Check 3, `device_code`: each CUDA module holds code for the GPUs that it is meant for."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Mapping, Sequence

from extinstall.environment.model import Gpu
from extinstall.model.archs import Arch, parse_archs
from extinstall.model.binary import Binary
from extinstall.reporting import Finding, Severity
from extinstall.verify.inventory import Inventory
from extinstall.verify.model import Outcome, VerifySpec


def check_device_code(spec: VerifySpec, inventory: Inventory, gpus: Sequence[Gpu], named: str | None) -> Outcome:
    """`named` is the value of --arch. If given, the modules must suit those archs instead of `gpus`."""
    binaries = [*inventory.modules, *inventory.own_libraries]
    cpu_only = [item.module for item in inventory.modules if spec.modules.get(item.module) and not item.archs]
    if not any(item.archs for item in binaries) and any(feature.kernels for feature in spec.features):
        cpu_only = cpu_only or [item.module for item in binaries]
    findings = []
    if cpu_only:
        message = f"CUDA was asked for, but there is no device code in {', '.join(cpu_only)}: it is a CPU-only build."
        staged_fix = "Find the switch that makes its setup.py build CUDA, and pass it with --env or --build-option."
        fix = (spec.untried_switches or staged_fix) if spec.fresh else spec.rebuild
        findings.append(Finding("cpu-only-build", message, fix))
    required = {gpu.capability: f"the {gpu.name} ({Arch(gpu.capability)})" for gpu in gpus}
    if named is not None:
        required = {arch.capability: f"arch {Arch(arch.capability)}" for arch in parse_archs(named, "--arch")}
    with_code = [item for item in (*inventory.modules, *inventory.required) if item.archs]
    findings += _uncovered(spec, with_code, required)
    optional = [item for item in inventory.optional if item.archs]
    findings += (replace(item, severity="warning") for item in _uncovered(spec, optional, required))
    return Outcome.of(findings, ran=bool(with_code or optional))


def runs_on(binary: Binary, capability: tuple[int, int]) -> bool:
    return any(arch.runs_on(capability) for arch in binary.archs)


def _uncovered(
    spec: VerifySpec, binaries: Sequence[Binary], required: Mapping[tuple[int, int], str]
) -> Iterator[Finding]:
    """A finding for each required or planned arch that some module lacks. The values of `required` are labels."""
    fixed = {name for feature in spec.features for name in feature.fixed_archs}
    for capability in dict.fromkeys([*required, *(arch.capability for arch in spec.archs)]):
        lacking = [item for item in binaries if not runs_on(item, capability)]
        if not lacking:
            continue
        arch = Arch(capability)
        if any(asked.runs_on(capability) for asked in spec.archs):
            fix = "Its setup.py sets archs of its own. Choose those with --arch, or another revision."
        elif spec.rebuild_is_command and not spec.fresh:
            fix = f"{spec.rebuild} --arch {arch}"
        else:
            fix = f"Build it again with --arch {arch}."
        is_required = (capability in required or spec.archs_named) and any(item.module not in fixed for item in lacking)
        severity: Severity = "error" if is_required else "warning"
        if not spec.demanded and spec.recipe.generic and len(lacking) < len(binaries):
            severity = "note"  # Packages ship a module for each generation of GPU.
        what = required.get(capability, f"arch {arch}")
        yield Finding(
            "no-kernel-image",
            f"No device code for {what} is in {', '.join(item.module for item in lacking)}.",
            fix,
            tuple(f"{item.module} has {' '.join(map(str, item.archs))}" for item in lacking),
            severity,
        )
