"""Say why a build failed, in terms of the user's own files and of what its setup.py reads."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from extinstall._util.files import files_and_links, text_or_empty
from extinstall.diagnose.complaints import Complaints
from extinstall.diagnose.explain import read_log
from extinstall.diagnose.logs.scan import shown
from extinstall.model.ports import RULES
from extinstall.plan.model import Plan
from extinstall.reporting import Finding, StepFailed
from extinstall.source.arch_variables import ARCH_VARIABLE
from extinstall.source.model import Source

_PATCH_FIX = "Edit the source, or give your change as a diff with --patch FILE."
_IN_A_SOURCE_FILE = re.compile(r"(:\d+:|\(\d+\):) (fatal )?error")
#: Causes that stop a compiler at any point, so that its other errors say nothing about the source.
_MACHINE_FAULTS = ("disk-full", "compiler-killed", "io-error")


@dataclass(frozen=True)
class _OwnVariable:
    """A kind of variable that projects' setup.py files read, and the failures that setting it can cure."""

    #: Matches the variable's name.
    pattern: str
    #: Completes "Its setup.py reads NAME for ...".
    purpose: str
    #: The cause codes of those failures, and a pattern for one whose cause is unknown.
    codes: tuple[str, ...]
    symptom: str


_OWN_VARIABLES = (
    _OwnVariable(
        pattern=ARCH_VARIABLE.pattern,
        purpose="its archs",
        codes=("no-arch", "unsupported-arch"),
        symptom=r"(?i)compute capabilit|\barch(s|itectures?)?\b(?![=:/])",
    ),
    _OwnVariable(
        pattern="FORCE_BUILD",
        purpose="whether it downloads a wheel or compiles",
        codes=("fetch-failed",),
        symptom="URLError|HTTPError|Guessing wheel URL",
    ),
)


def build_failure(plan: Plan, log: Path) -> StepFailed:
    """The error for a failed build. The log is rewritten to name the user's files, since the copy will be gone."""
    log.write_bytes(_with_users_paths(log.read_bytes(), plan.source))
    complaints, error = Complaints.read(text_or_empty(log)), failure_in_log(plan.name, log)
    if error.finding.code in _MACHINE_FAULTS:
        return error
    is_unexplained = error.finding.code == "build-failed"
    cause = _changed_api(plan, complaints) or (_own_header(plan, complaints) if is_unexplained else None)
    if cause:
        error.finding = replace(
            cause, message=f"Building {plan.name} failed. {cause.message} The whole log is in {log}"
        )
    else:
        error.finding = _with_own_variable(error.finding, plan)
    return error


def failure_in_log(name: str, log: Path) -> StepFailed:
    """The error for a failed build: the cause that `explain` finds in the log, or else the log's first error."""
    failed, where = f"Building {name} failed.", f"The whole log is in {log}"
    with log.open("rb") as stream:
        explanation = read_log(stream, known=["own"])
    if explanation.findings:
        cause = explanation.findings[0]
        return StepFailed(cause.code, f"{failed} {cause.message} {where}", cause.fix, cause.evidence)
    fix = "Start from the error above; the log has the command that gave it."
    return StepFailed("build-failed", f"{failed} {where}", fix, explanation.first_error or explanation.last_lines)


def _with_users_paths(log: bytes, source: Source) -> bytes:
    """Replace the copy's paths with those in the user's folder, or with relative ones if the source is no folder."""
    places = {f"{place}/": os.path.join(original, "") for place, original in source.mirrored.items()}
    for place, original in sorted((places or {f"{source.root}/": ""}).items(), reverse=True):
        log = log.replace(os.fsencode(place), os.fsencode(original))
    return log


def _changed_api(plan: Plan, complaints: Complaints) -> Finding | None:
    """A finding if the errors are about a changed API that has no port, or whose port --stock turned off."""
    rules = [part for rule in RULES.values() if plan.target.meets(rule) for part in rule.parts()]
    fixes = [(rule, f"{rule.instead} {_PATCH_FIX}") for rule in rules if rule.instead]
    if plan.request.stock:
        fixes += [(rule, f"Leave --stock out: the port {rule.name} cures this.") for rule in rules if not rule.instead]
    for rule, fix in fixes:
        if error := complaints.sign_of(rule):
            message = f"It was written for an older torch, CUDA or compiler: {rule.why}."
            return Finding("source-version-mismatch", message, fix, (shown(error),))
    return None


def _own_header(plan: Plan, complaints: Complaints) -> Finding | None:
    """A finding if a missing header is in the source, in a folder that is not on the include path."""
    files = [path for path in files_and_links(plan.source.tree) if path.suffix] if complaints.headers else []
    for header, error in complaints.headers.items():
        for file in (path for path in files if str(path).endswith(f"/{header}")):
            folder = os.path.relpath(str(file)[: -len(header)], plan.source.tree)
            message = f"Its own header {header} is in {folder}, which is not on the include path."
            return Finding("build-failed", message, f"Add that folder to include_dirs. {_PATCH_FIX}", (shown(error),))
    return None


def _with_own_variable(finding: Finding, plan: Plan) -> Finding:
    """Make the fix name a variable of the project's setup.py, if that can cure the failure."""
    said, setup = " ".join(finding.evidence), plan.source.project.setup
    is_from_setup = finding.code == "build-failed" and not _IN_A_SOURCE_FILE.search(said)
    for kind in _OWN_VARIABLES:
        names = [name for name in sorted(setup.variables) if re.search(kind.pattern, name)]
        if names and (finding.code in kind.codes or (is_from_setup and re.search(kind.symptom, said))):
            fix = f"Its setup.py reads {' and '.join(names)} for {kind.purpose}. Set that with --env {names[0]}=VALUE."
            return replace(finding, fix=fix)
    return finding
