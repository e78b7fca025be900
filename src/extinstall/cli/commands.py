"""What each command does. Imports are local, so that a command pays only for what it uses."""

from __future__ import annotations

import os
import shlex
import textwrap
from argparse import Namespace
from pathlib import Path

from extinstall.cli.arguments import to_checks, to_request, to_toolchain_request
from extinstall.cli.output import Output
from extinstall.errors import UsageError
from extinstall.findings import Finding, errors_in
from extinstall.storage import cache_root, scratch

FAULT = 1


def install(arguments: Namespace, out: Output) -> int:
    from extinstall.pipeline import Pipeline

    out.document.update(plans=[], packages=[])
    with scratch() as work:
        pipeline = Pipeline(to_request(arguments), work, out, recover=True)
        changed, report = pipeline.install()
    out.document["changed"] = changed
    out.report(report)
    state = "Installed" if changed else "Already in place:"
    modules = f"{len(report.binaries)} compiled module{'s' * (len(report.binaries) != 1)}"
    out.done(f"{state} {report.name} {report.version} with {modules}, in {pipeline.target.prefix}")
    return 0


def plan(arguments: Namespace, out: Output) -> int:
    from extinstall.pipeline import Pipeline

    out.document.update(plans=[])
    out.plan_is_result = True
    with scratch() as work:
        Pipeline(to_request(arguments), work, out).plan()
    return 0


def build(arguments: Namespace, out: Output) -> int:
    from extinstall.pipeline import Pipeline

    out.document.update(plans=[], packages=[])
    with scratch() as work:
        wheel, report = Pipeline(to_request(arguments), work, out).build(Path(os.path.abspath(arguments.output)))
    out.document["wheels"] = [str(wheel)]
    out.report(report)
    out.done(f"Built {wheel}")
    return 0


def fetch(arguments: Namespace, out: Output) -> int:
    from extinstall.pipeline import Pipeline

    out.document.update(plans=[])
    with scratch() as work:
        Pipeline(to_request(arguments), work, out).fetch()
    out.done(f"The downloads for this install are in {cache_root()}. Add --offline to use only those.")
    return 0


def env(arguments: Namespace, out: Output) -> int:
    out.document["env"] = _shell_variables(arguments, out)
    for name, value in out.document["env"].items() if not arguments.json else ():
        out.verbatim(f"export {name}={shlex.quote(value)}")
    return 0


def run(arguments: Namespace, out: Output) -> int:
    from extinstall import process

    variables = _shell_variables(arguments, out)
    try:
        process.become(arguments.program, variables)
    except OSError as error:
        message = f"'{arguments.program[0]}' cannot be run: {error.strerror}."
        raise UsageError("bad-usage", message, "Check its name and its permissions.") from error


def _shell_variables(arguments: Namespace, out: Output) -> dict[str, str]:
    from extinstall.shell import shell_variables

    with scratch() as work:
        variables = shell_variables(to_toolchain_request(arguments), work, out)
    out.end_progress()
    return variables


def doctor(arguments: Namespace, out: Output) -> int:
    from extinstall.doctor import diagnose
    from extinstall.probe.target import probe_target

    with scratch() as work:
        target = probe_target(arguments.python, work)
        out.target(target)
        diagnosis = diagnose(to_toolchain_request(arguments), target, work)
    out.document["machine"] = diagnosis.facts
    lines = [
        f"{label if at == 0 else '':<12}{text}"
        for label, rows in diagnosis.facts.items()
        for at, text in enumerate(rows)
    ]
    if arguments.report:  # Only versions and paths are in it, and the home folder would name the user.
        lines = [
            "```text",
            *lines,
            *(f"{item.severity} [{item.code}]: {item.message}" for item in diagnosis.findings),
            "```",
        ]
        lines = [
            line.replace(os.path.expanduser("~").rstrip("/") + "/", "~/") if os.path.expanduser("~") != "/" else line
            for line in lines
        ]
    out.result("\n".join(lines))
    for finding in diagnosis.findings:
        out.finding(finding)
    return FAULT if errors_in(diagnosis.findings) else 0


def verify(arguments: Namespace, out: Output) -> int:
    from extinstall.install.journal import is_unfinished
    from extinstall.probe.target import probe_target
    from extinstall.verify.installed import verify_installed

    out.document.update(packages=[])
    with scratch() as work:
        target = probe_target(arguments.python, work)
        out.target(target)
        sound = not is_unfinished(target.site)
        if not sound:
            message = "An install into this environment is running, or was cut short."
            out.finding(Finding("interrupted", message, "Run that install again: it first restores the old state."))
        for name in arguments.names:
            report = verify_installed(name, target, to_checks(arguments), work)
            out.report(report)
            sound &= report.ok
    return 0 if sound else FAULT


def recipes(arguments: Namespace, out: Output) -> int:
    from extinstall.recipe.load import all_recipes, recipe_named

    out.document["recipes"] = []
    for recipe in all_recipes().values() if arguments.name is None else [recipe_named(arguments.name)]:
        features = recipe.features.values()
        source = {"index": recipe.index, "git": recipe.git}
        listed = [
            {
                "name": item.name,
                "summary": item.summary,
                "needs": item.needs,
                "cuda": item.cuda,
                "default": item.default,
                "modules": [*item.modules, *item.later_modules],
            }
            for item in features
        ]
        out.document["recipes"].append(
            {
                "name": recipe.name,
                "summary": recipe.summary,
                "source": source,
                "features": listed,
                "notes": recipe.notes,
            }
        )
        out.result(f"{recipe.name}: {recipe.summary}")
        if arguments.name is None:
            out.result(
                textwrap.fill(
                    " ".join(f"--{item.name}" for item in features),
                    100,
                    initial_indent="  ",
                    subsequent_indent="  ",
                    break_on_hyphens=False,
                )
            )
            continue
        width = max(len(item.name) for item in features) + 2
        for item in features:
            needs = f" (brings {' '.join(f'--{name}' for name in item.needs)})" if item.needs else ""
            out.result(f"  --{item.name:<{width}}{item.summary}{needs}")
        for note in recipe.notes:
            out.result(note)
    return 0
