"""`extinstall doctor`: show what this machine has, and whether it can build."""

from __future__ import annotations

import os
from argparse import Namespace

from extinstall.cli.commands import FAULT
from extinstall.cli.output import Output
from extinstall.cli.requests import to_options
from extinstall.operations.doctor import Diagnosis, diagnose
from extinstall.reporting import errors_in


def main(arguments: Namespace, out: Output) -> int:
    diagnosis = diagnose(to_options(arguments), out)
    out.document["machine"] = diagnosis.facts
    out.result(_bug_report(diagnosis) if arguments.report else _table(diagnosis))
    for finding in diagnosis.findings:
        out.finding(finding)
    return FAULT if errors_in(diagnosis.findings) else 0


def _table(diagnosis: Diagnosis) -> str:
    facts = diagnosis.facts.items()
    return "\n".join(f"{label if at == 0 else '':<12}{text}" for label, rows in facts for at, text in enumerate(rows))


def _bug_report(diagnosis: Diagnosis) -> str:
    """The diagnosis as Markdown. It holds only versions and paths; the home folder, which names the user, becomes ~."""
    findings = [f"{item.severity} [{item.code}]: {item.message}" for item in diagnosis.findings]
    text, home = "\n".join(["```text", _table(diagnosis), *findings, "```"]), os.path.expanduser("~").rstrip("/")
    return text.replace(f"{home}/", "~/") if home else text
