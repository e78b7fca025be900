"""`Finding`, the one form in which every problem is reported."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Literal, Mapping

from extinstall.reporting.redaction import Redactor

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    fix: str = ""
    evidence: tuple[str, ...] = ()
    severity: Severity = "error"

    def to_json(self) -> dict[str, object]:
        redactor = Redactor()
        return {
            "code": self.code,
            "severity": self.severity,
            "message": redactor(self.message),
            "evidence": [redactor(line) for line in self.evidence],
            "fix": redactor(self.fix),
        }

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> Finding:
        return cls(item["code"], item["message"], item["fix"], tuple(item["evidence"]), item["severity"])


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence naming the nearest known word, with a trailing space; empty if none is near."""
    import difflib

    near = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {prefix}{near[0]}? " if near else ""


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """The findings sorted by severity: errors, then warnings, then notes."""
    return sorted(findings, key=lambda finding: ("error", "warning", "note").index(finding.severity))
