"""A plan, for people and for programs."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

from extinstall._util import process
from extinstall.build.command import chosen_variables, pip_command
from extinstall.plan.model import TO_FETCH, Plan
from extinstall.reporting.redaction import redact
from extinstall.toolchain.fetch import Download


def plan_rows(
    plan: Plan, cuda_home: Path | None, downloads: Sequence[Download], full: bool
) -> Iterator[tuple[str, str]]:
    """Each decision with its reason. Without `full`, only those that most people want to see."""
    source, target, cuda, delivery = plan.source, plan.target, plan.cuda, plan.delivery
    revision = " ".join(filter(None, [source.project.metadata.version, source.commit and f"at {source.commit[:8]}"]))
    recipe = "no recipe" if source.recipe.generic else f"recipe {plan.name}"
    yield "source", f"{source.location.where} {revision}".strip() + f" ({recipe}; {source.location.why})"
    yield "features", " ".join(f"--{feature.name}" for feature in plan.features) or "none"
    if plan.required_recipes:
        yield "needs", ", ".join(plan.required_recipes)
    if plan.upstream_wheel:
        yield "wheel", f"{plan.upstream_wheel}, if it exists and passes verification (--no-binary builds)"
    if cuda:
        toolkit, filling = cuda.toolkit, cuda.filling
        origin = (
            "to be fetched, as none here matches" if toolkit.origin == TO_FETCH else f"found through {toolkit.origin}"
        )
        yield "toolkit", f"CUDA {toolkit.version} in {toolkit.root} ({origin})"
        if full and cuda_home:
            added = f"{len(filling.headers)} headers and {len(filling.libraries)} libraries"
            yield "CUDA_HOME", f"{cuda_home} (that toolkit, and {added} from torch's wheels)"
        yield "archs", f"{' '.join(map(str, cuda.archs))} ({cuda.archs_why})"
    compiler = plan.toolchain.compiler
    if compiler is None:
        return
    yield "compiler", f"{compiler} as {' '.join(compiler.cxx)} ({compiler.origin})"
    if downloads:
        yield "downloads", "; ".join(map(str, downloads))
    pip = "a private pip" if delivery.private_pip else f"the target's pip {target.version_of('pip')}"
    yield "options", f"via {delivery.via}, with {pip} ({delivery.why})"
    yield "jobs", f"{plan.jobs} ({plan.jobs_why})"
    if full:
        used = {
            "one job pool": plan.pooled,
            "modules side by side": plan.side_by_side,
            "trimmed headers": plan.trim_headers,
        }
        yield "speed-ups", ", ".join(name for name, on in used.items() if on) or "none"
        yield "target has", target.versions("pip", "setuptools", "wheel", "ninja")
        if target.torch and target.torch.cxx11_abi is not None:
            yield "C++ ABI", "C++11" if target.torch.cxx11_abi else "pre-C++11"
        gpus = ", ".join(gpu.name for gpu in target.gpus) or "none visible"
        yield "GPUs", gpus + (f"; the driver supports CUDA {target.driver}" if target.driver else "")
        yield "build layer", ", ".join(map(str, plan.build_requires)) or "nothing to add"
        yield "expects", ", ".join([*plan.expects, "every module that setup.py declares"])
        yield "command", process.describe(pip_command(plan, "WHEEL_DIR"), chosen_variables(plan, cuda_home))


def plan_json(plan: Plan, cuda_home: Path | None, downloads: Sequence[Download]) -> dict[str, object]:
    target, torch, cuda = plan.target, plan.target.torch, plan.cuda
    builds = plan.source.wheel is None
    return {
        "name": plan.name,
        "python": str(target.python),
        "python_version": target.python_version,
        "pip": target.version_of("pip"),
        "setuptools": target.version_of("setuptools"),
        "torch": torch.version if torch else None,
        "torch_cuda": torch.cuda if torch else None,
        "cxx11_abi": torch.cxx11_abi if torch else None,
        "gpus": [{"name": gpu.name, "arch": "{}.{}".format(*gpu.capability)} for gpu in target.gpus],
        "driver": target.driver,
        "source": plan.source.to_json(),
        "features": [feature.name for feature in plan.features],
        "cuda_home": str(cuda_home) if cuda_home else None,
        "toolkit": str(cuda.toolkit.root) if cuda else None,
        "nvcc": cuda.toolkit.version if cuda else None,
        "archs": [str(arch) for arch in plan.archs],
        "compiler": str(plan.toolchain.compiler) if builds else None,
        "downloads": [{"what": item.what, "from": item.origin, "bytes": item.size} for item in downloads],
        "via": plan.delivery.via if builds else None,
        "build_pip": ("private" if plan.delivery.private_pip else "target") if builds else None,
        "build_requires": [redact(str(item)) for item in plan.build_requires],
        "jobs": plan.jobs,
        "expects": list(plan.expects),
        "upstream_wheel": redact(plan.upstream_wheel) if plan.upstream_wheel else None,
        "reasons": {label: redact(text) for label, text in plan_rows(plan, cuda_home, downloads, full=True)},
    }
