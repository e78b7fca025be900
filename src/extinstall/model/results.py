"""What verification found, in a form that is quick to import and can be stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Mapping, Sequence

from extinstall.reporting.findings import Finding, errors_in


@dataclass(frozen=True)
class PackageResult:
    name: str
    version: str | None
    #: "passed", "failed" or "skipped", by check.
    checks: Mapping[str, str]
    #: Each compiled module, with the archs of its device code.
    modules: Mapping[str, Sequence[str]]
    findings: Sequence[Finding]
    #: It is an earlier result, and nothing that it rests on has changed.
    cached: bool = False

    @property
    def ok(self) -> bool:
        return not errors_in(self.findings)

    def to_json(self) -> dict[str, Any]:
        own = {"checks": self.checks, "modules": self.modules, "cached": self.cached}
        return {"name": self.name, "version": self.version, "ok": self.ok, **own}

    def to_cached(self) -> dict[str, Any]:
        return {**self.to_json(), "findings": [finding.to_json() for finding in self.findings]}

    @classmethod
    def from_cached(cls, stored: Mapping[str, Any]) -> PackageResult:
        findings = [Finding.from_json(item) for item in stored["findings"]]
        return cls(stored["name"], stored["version"], stored["checks"], stored["modules"], findings, cached=True)

    @property
    def is_cacheable(self) -> bool:
        """Whether it may be reused. A GPU that torch could not use may be free a moment later."""
        return self.ok and not any(item.code == "no-gpu" and item.severity != "note" for item in self.findings)


@dataclass(frozen=True)
class Verification:
    packages: Sequence[PackageResult]
    #: Those that concern no one package.
    findings: Sequence[Finding] = ()
    cached: bool = False

    @property
    def ok(self) -> bool:
        return all(item.ok for item in self.packages) and not errors_in(self.findings)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Errors, then warnings, then notes."""
    return sorted(findings, key=lambda finding: ("error", "warning", "note").index(finding.severity))
