"""A plan as it is shown to people and to programs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterator, Sequence

from extinstall._util import process
from extinstall._util.files import files_and_links, text_or_empty
from extinstall.build.build_env import chosen_variables
from extinstall.build.run_pip import pip_command
from extinstall.model.archs import Arch
from extinstall.model.ports import Rule
from extinstall.pipeline.context import Context
from extinstall.plan.changes import Action, Changes
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, redact
from extinstall.source.file_kinds import is_source
from extinstall.source.model import Source
from extinstall.toolchain.cuda_home import compose_cuda_home
from extinstall.toolchain.downloads import Download
from extinstall.toolchain.model import Origin


def report_plan(
    plan: Plan, context: Context, downloads: Sequence[Download] | None = None, changes: Changes | None = None
) -> None:
    """Show a plan, with its warnings and notes. `plan` passes the `downloads` and `changes` that it does not make."""
    context.reporter.plan(plan_document(plan, downloads or (), changes))
    # What is said of a tool that is not here yet may turn out wrong, so it waits for the plan that has the tool.
    of_tools = plan.toolchain.findings if downloads is not None or not plan.toolchain.missing else ()
    ports = _expected_ports(plan.ports, plan.source) if downloads is not None else ()
    for finding in (*of_tools, *plan.findings, *ports):
        context.reporter.finding(finding)


def plan_document(plan: Plan, downloads: Sequence[Download] = (), changes: Changes | None = None) -> dict[str, object]:
    """The plan as JSON. docs/reference/formats.md describes the keys."""
    target, torch, toolkit, compiler = plan.target, plan.target.torch, plan.toolchain.toolkit, plan.toolchain.compiler
    cuda_home = compose_cuda_home(plan.toolchain, plan.source.work)
    reasons = [*_reasons(plan, cuda_home, downloads), *(_change_reasons(plan, changes) if changes else ())]
    return {
        "name": plan.name,
        "python": str(target.python),
        "python_version": target.python_version,
        "pip": target.version_of("pip"),
        "setuptools": target.version_of("setuptools"),
        "torch": torch.version if torch else None,
        "torch_cuda": target.torch_cuda,
        "cxx11_abi": torch.cxx11_abi if torch else None,
        "gpus": [{"name": gpu.name, "arch": str(Arch(gpu.capability))} for gpu in target.gpus],
        "driver": target.driver,
        "source": plan.source.to_json(),
        "features": [feature.name for feature in plan.features],
        "cuda_home": str(cuda_home) if cuda_home else None,
        "toolkit": str(toolkit.root) if toolkit else None,
        "nvcc": toolkit.version if toolkit else None,
        "archs": [str(arch) for arch in plan.archs],
        "compiler": str(compiler) if compiler else None,
        "downloads": [{"what": item.what, "from": item.registry.value, "bytes": item.size} for item in downloads],
        "via": plan.delivery.via if compiler else None,
        "build_pip": ("private" if plan.delivery.private_pip else "target") if compiler else None,
        "build_requires": [redact(str(item)) for item in plan.build_requires],
        "jobs": plan.jobs,
        "expects": list(plan.expects),
        "upstream_wheel": redact(plan.upstream_wheel) if plan.upstream_wheel else None,
        **(_changes_document(changes) if changes else {}),
        "reasons": {label: redact(text) for label, text in reasons},
    }


def _changes_document(changes: Changes) -> dict[str, object]:
    return {
        "dependencies": [
            {
                "requirement": redact(str(item.requirement)),
                "installed": item.installed,
                "action": item.action.name.lower(),
            }
            for item in changes.dependencies
        ],
        "dependencies_complete": changes.is_complete,
        "replaces": [{"name": item.name, "version": item.version} for item in changes.replaced],
    }


def _change_reasons(plan: Plan, changes: Changes) -> Iterator[tuple[str, str]]:
    unknown = [] if changes.is_complete else ["whatever its build backend names when it runs"]
    yield "depends on", ", ".join([*map(str, changes.dependencies), *unknown]) or "nothing, torch aside"
    outdated = {item.requirement.name: item.installed for item in changes.dependencies if item.action is Action.REPLACE}
    going = [f"{item.name} {item.version} ({_why_replaced(plan)})" for item in changes.replaced]
    yield "replaces", ", ".join([*going, *(f"{name} {version}" for name, version in outdated.items())]) or "nothing"
    if plan.installed and not changes.replaced:
        own = plan.installed.distribution
        fate = "stays, if it passes verification and what its build read is unchanged"
        fate = fate if plan.is_already_installed else f"is in {own.root}, and is left there"
        yield "installed", f"{own.name} {own.version} {fate}"


def _why_replaced(plan: Plan) -> str:
    receipt = plan.installed.receipt if plan.installed else None
    return ("; ".join(plan.identity.differences(receipt)) or "--force") if receipt else "extinstall did not build it"


def _reasons(plan: Plan, cuda_home: Path | None, downloads: Sequence[Download]) -> Iterator[tuple[str, str]]:
    """Each decision with its reason, under a label."""
    source, target, delivery, toolchain = plan.source, plan.target, plan.delivery, plan.toolchain
    revision = " ".join(filter(None, [source.project.metadata.version, source.commit and f"at {source.commit[:8]}"]))
    recipe = "no recipe" if source.recipe.generic else f"recipe {plan.name}"
    yield "source", f"{source.location.where} {revision}".strip() + f" ({recipe}; {source.location.why})"
    if plan.request.editable:
        yield "editable", "the folder is used in place, and gets the compiled modules"
    if source.patches:
        yield "patches", ", ".join(str(patch.file) for patch in source.patches)
    yield "features", " ".join(f"--{feature.name}" for feature in plan.features) or "none"
    if plan.required_recipes:
        yield "needs", ", ".join(plan.required_recipes)
    if plan.upstream_wheel:
        yield "wheel", f"{plan.upstream_wheel}, if it exists and passes verification (--no-binary builds)"
    if toolkit := toolchain.toolkit:
        is_missing = toolkit.origin is Origin.TO_FETCH
        origin = "to be fetched, as none here will do" if is_missing else f"found through {toolkit.origin}"
        yield "toolkit", f"CUDA {toolkit.version} in {toolkit.root} ({origin})"
        if cuda_home:
            own, every = toolkit.parts, toolkit.all_parts
            headers, libraries = len(every.headers) - len(own.headers), len(every.libraries) - len(own.libraries)
            yield "CUDA_HOME", f"{cuda_home} (that toolkit, and {headers} headers and {libraries} libraries it lacks)"
    if plan.archs:
        yield "archs", f"{toolchain.arch_choice} ({toolchain.arch_choice.why})"
    if toolchain.compiler is None:
        return
    yield "compiler", f"{toolchain.compiler} as {' '.join(toolchain.compiler.cxx)} ({toolchain.compiler.origin})"
    if supplied := [str(item) for item in (toolchain.library_headers, toolchain.python_headers) if item]:
        yield "supplied", f"{' and '.join(supplied)}, which this machine lacks"
    if downloads:
        yield "downloads", "; ".join(map(str, downloads))
    pip = "a private pip" if delivery.private_pip else f"the target's pip {target.version_of('pip')}"
    yield "options", f"via {delivery.via}, with {pip} ({delivery.why})"
    yield "jobs", f"{plan.jobs} ({plan.jobs_why})"
    if plan.store:
        yield "store", f"{plan.store.value} ({plan.store.why})"
    used = {
        "one job pool": plan.speed_ups.pooled,
        "modules side by side": plan.speed_ups.side_by_side,
        "trimmed headers": plan.speed_ups.trim_headers,
    }
    yield "speed-ups", ", ".join(name for name, on in used.items() if on) or "none"
    yield "target has", target.versions("pip", "setuptools", "wheel", "ninja")
    if target.torch and target.torch.cxx11_abi is not None:
        yield "C++ ABI", "C++11" if target.torch.cxx11_abi else "pre-C++11"
    gpus = ", ".join(gpu.name for gpu in target.gpus) or "none visible"
    gpus += "; setup.py is shown one of each arch" if plan.pretends_gpus else ""
    yield "GPUs", gpus + (f"; the driver supports CUDA {target.driver}" if target.driver else "")
    yield "build layer", ", ".join(map(str, plan.build_requires)) or "nothing to add"
    yield "expects", ", ".join([*plan.expects, "every module that setup.py declares"])
    yield "command", process.describe(pip_command(plan, "WHEEL_DIR"), chosen_variables(plan, cuda_home))


def _expected_ports(rules: Sequence[Rule], source: Source) -> Iterator[Finding]:
    """A note for each rule whose old API the source seems to use. It reads every C++ and CUDA file."""
    waiting = {rule.name: rule for rule in rules if rule.expected}
    for file in sorted(path for path in files_and_links(source.tree) if is_source(path.name)):
        text = text_or_empty(file)
        for rule in list(waiting.values()):
            if use := re.search(rule.expected, text):
                del waiting[rule.name]
                line = text.count("\n", 0, use.start()) + 1
                place = f"{file.relative_to(source.tree)}:{line}"
                yield Finding("ported", f"The port {rule.name} is expected: {rule.why}.", "", (place,), "note")
