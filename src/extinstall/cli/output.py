"""Everything that the user sees: results on stdout, progress and problems on stderr."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from typing import TYPE_CHECKING, Any, Mapping, TextIO

from extinstall.cli.progress import ProgressDisplay
from extinstall.model.results import PackageResult, Verification
from extinstall.reporting import STOP_SIGNALS, Finding, Redactor, Reporter, by_severity

if TYPE_CHECKING:
    from rich.console import Console

SCHEMA = 1
#: The rows of a plan that only `plan` and --verbose show.
_DETAIL_ROWS = ("CUDA_HOME", "speed-ups", "target has", "C++ ABI", "GPUs", "build layer", "expects", "command")
_STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
#: Escape codes and control characters. They are removed from the output, so that a log cannot drive the terminal.
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Output(Reporter):
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.verbosity = 0
        self.findings: list[Finding] = []
        #: The keys that the command adds to the JSON document, beside "schema", "ok" and "findings".
        self.document: dict[str, Any] = {}
        #: Show the whole plan, as the command's result.
        self.plan_is_result = False
        #: Findings go to stdout, as the command's result.
        self.findings_are_result = False
        self._target = ""
        self._rows_shown: set[tuple[str, str, str]] = set()
        self._redactor = Redactor()
        self._console = _terminal()
        self._progress = ProgressDisplay(self._console, self._say)

    def target(self, description: str) -> None:
        if description != self._target:
            self._target = description
            self._write(sys.stderr, f"Target: {description}")

    def plan(self, document: Mapping[str, Any]) -> None:
        self._progress.close()
        name = document["name"]
        self.document["plans"] = list({item["name"]: item for item in (*self.document["plans"], document)}.values())
        show = self.result if self.plan_is_result else self._say
        for label, text in document["reasons"].items():
            is_wanted = label not in _DETAIL_ROWS or self.plan_is_result or self.verbosity > 0
            if is_wanted and (name, label, text) not in self._rows_shown:
                self._rows_shown.add((name, label, text))
                show(f"  {label:<12}{text}")

    def downloading(self, name: str, done: int, total: int) -> None:
        if self.verbosity >= 0:
            self._progress.download(name, done, total)

    def step(self, text: str) -> None:
        self._progress.close()
        self._say(text)

    def compiling(self, done: int, total: int, seconds_left: float | None) -> None:
        if self.verbosity >= 0:
            self._progress.compile(done, total, seconds_left)

    def output(self, line: str) -> None:
        if self.verbosity > 0:
            self._write(sys.stderr, line)

    def finding(self, finding: Finding) -> None:
        if finding in self.findings:  # A package that is planned or staged again repeats its notes.
            return
        self.findings.append(finding)
        if finding.severity == "error":
            self._progress.close()
        stream = sys.stdout if self.findings_are_result and not self.as_json else sys.stderr
        if finding.severity != "note" or self.verbosity >= 0 or self.findings_are_result:
            self._write(stream, f"{finding.severity} [{finding.code}]: {finding.message}", _STYLES[finding.severity])
            for line in finding.evidence:
                self._write(stream, f"    {line}", "dim")
            if finding.fix:
                self._write(stream, f"  fix: {finding.fix}")

    def committing(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def report(self, report: PackageResult) -> None:
        """Show a package's verification, and add it to the JSON document."""
        self._progress.close()
        self.document.setdefault("packages", []).append(report.to_json())
        shown = {**report.checks, **report.summaries}
        checks = ", ".join(f"{name.replace('_', ' ')} {status}" for name, status in shown.items())
        checks += " (cached)" if report.cached else ""
        if self.verbosity >= 0:
            self.result(f"{' '.join(filter(None, [report.name, report.version]))}: {checks}")
        for finding in report.findings:
            self.finding(finding)

    def verification(self, result: Verification) -> None:
        for finding in result.findings:
            self.finding(finding)
        for package in result.packages:
            self.report(package)

    def result(self, text: str) -> None:
        """Print a result, even with --quiet. With --json it goes to stderr, since stdout is for the document."""
        self._write(sys.stderr if self.as_json else sys.stdout, text)

    def verbatim(self, text: str) -> None:
        """Print a line for a shell to read, with no redaction or escaping."""
        sys.stdout.buffer.write(os.fsencode(f"{text}\n"))
        sys.stdout.flush()

    def end_progress(self) -> None:
        self._progress.close()

    def done(self, text: str) -> None:
        """Print a closing line, unless --quiet was given."""
        if self.verbosity >= 0:
            self.result(text)

    def finish(self, ok: bool) -> None:
        self._progress.close()
        if self.as_json:
            findings = [finding.to_json() for finding in by_severity(self.findings)]
            document = {"schema": SCHEMA, "ok": ok, "findings": findings, **self.document}
            _print(sys.stdout, json.dumps(document, indent=2))

    def _say(self, text: str) -> None:
        if self.verbosity >= 0:
            self._write(sys.stderr, text)

    def _write(self, stream: TextIO, text: str, style: str | None = None) -> None:
        text = self._redactor(_CONTROL.sub("", text))  # In this order: a colour code can split a password.
        encoding = stream.encoding or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        if self._console and stream is sys.stderr:
            self._console.print(text, style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)
        else:
            _print(stream, text)


def _print(stream: TextIO, text: str) -> None:
    """Print a line, and ignore a closed pipe: it does not change what was done, so it must not change the exit code."""
    try:
        print(text, file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _terminal() -> Console | None:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return None
    from rich.console import Console

    # rich's own reading of NO_COLOR keeps bold and dim text, and differs between its versions on an empty value.
    return Console(stderr=True, no_color=False, color_system=None if os.environ.get("NO_COLOR") else "auto")
