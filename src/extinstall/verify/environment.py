"""Verify the packages of an environment: the named ones, those that the project declares, or every extension."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Sequence

from extinstall.environment.interpreter import own_program
from extinstall.environment.model import Environment
from extinstall.environment.recovery import interruptions
from extinstall.model.config import Declaration, config_candidates, find_config
from extinstall.model.recipe_lookup import own_recipe_paths, shipped_recipes
from extinstall.model.request import CheckOptions
from extinstall.reporting import Finding, UsageError
from extinstall.verify.checks import verify
from extinstall.verify.discover import discover
from extinstall.verify.model import Outcome, Report, VerifySpec
from extinstall.verify.spec import find_spec


@dataclass(frozen=True)
class EnvironmentReport:
    #: Each package's spec and report. The spec is None if there was nothing to check, as when it is not installed.
    packages: list[tuple[VerifySpec | None, Report]]
    #: Findings about the environment as a whole.
    findings: list[Finding]
    #: The files and folders that the verdict rests on.
    consulted: set[Path]


def verify_environment(
    names: Sequence[str], target: Environment, options: CheckOptions, work: Path, hook: bool = False
) -> EnvironmentReport:
    """Verify `names`, else the project's packages, else all. With `hook`, only shipped smoke tests are run."""
    if "--prefix" in target.place and not target.site.is_dir():  # A typo must not pass as an empty environment.
        message = f"Nothing is installed for this Python in {target.site}."
        raise UsageError("bad-usage", message, "Check the folder of --prefix.")
    config = None if names else find_config()
    declared = {item.name: item for item in config.packages} if config else {}
    found = None if names or declared else discover(target)
    wanted = [(name, find_spec(name, target, not found)) for name in (found.names if found else names or declared)]
    if found:
        wanted += [("", spec) for spec in found.loose]
    program = own_program() if hook else ["extinstall"]
    packages: list[tuple[VerifySpec | None, Report]] = []
    for name, spec in wanted:
        # The fix is one command for all the packages, so that nobody has to repair them one by one.
        words = ["sync"] if declared else ["repair", *names]
        if isinstance(spec, Report):  # It cannot be checked.
            fix = target.command(*words, program=program)
            with_fix = {"files": Outcome.of(replace(item, fix=fix) for item in spec.findings)}
            packages.append((None, replace(spec, outcomes=with_fix) if declared else spec))
        elif not any(other and other.distribution == spec.distribution for other, _ in packages):
            if declared or (hook and spec.receipt):
                fix = target.command(*words, of=spec.distribution, program=program)
                spec = replace(spec, rebuild=fix, rebuild_is_command=True)
            report = _verify_installed(_with_shipped_smoke_test(spec) if hook else spec, target, options, work)
            packages.append((spec, _against_declaration(declared[name], spec, report) if declared else report))

    reports, findings = [report for _, report in packages], list(interruptions(target))
    if options.require_gpu and all(report.ok and not report.ran_on_gpu for report in reports):
        message = "--require-gpu was given, and no extension here has a kernel that could be run."
        findings.append(Finding("not-run", message, "Install one with --cuda-ext, or leave --require-gpu out."))
    consulted = {*config_candidates(), *own_recipe_paths()}.union(
        found.consulted if found else (), *(report.consulted for report in reports)
    )
    return EnvironmentReport(packages, findings, consulted)


def _verify_installed(spec: VerifySpec, target: Environment, options: CheckOptions, work: Path) -> Report:
    # --require-gpu does not apply to a package that was only discovered and has no smoke test.
    own = options if spec.demanded or spec.recipe.smoke else replace(options, require_gpu=False)
    return verify(replace(spec, folder=Path.cwd()), target, own, work)


def _with_shipped_smoke_test(spec: VerifySpec) -> VerifySpec:
    """Replace the recipe's smoke test with that of the shipped recipe of the same name, or with none."""
    ours = shipped_recipes().get(spec.recipe.name)
    return replace(spec, recipe=replace(spec.recipe, smoke=ours.smoke if ours else None))


def _against_declaration(declared: Declaration, spec: VerifySpec, report: Report) -> Report:
    """Fail the `files` check if a declared feature or module is missing. Only `sync` checks for being up to date."""
    lacking = list(_declared_but_missing(declared, spec)) if spec.libraries else []
    if not lacking:
        return report
    message = f"The installed {report.name} lacks what the project declares: {', '.join(lacking)}."
    files = Outcome.of([*report.outcome("files").findings, Finding("out-of-sync", message, spec.rebuild)])
    return replace(report, outcomes={**report.outcomes, "files": files})


def _declared_but_missing(declared: Declaration, spec: VerifySpec) -> Iterator[str]:
    have, known = {feature.name for feature in spec.features}, spec.recipe.features
    for name in declared.features:
        # Without a receipt, a feature can be detected only by its modules.
        if name not in have and (spec.receipt or (name in known and known[name].modules)):
            yield name
    yield from (name for name in declared.expect if name not in spec.libraries)
