"""The results of verifying and installing, in a form that is quick to import and can be stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from extinstall.reporting import ExtinstallError, Finding, errors_in

#: Causes that lie in the machine or the environment, so that another build of the package would fail too.
MACHINE_FAULTS = ("no-gpu", "not-run", "gpu-out-of-memory", "driver-too-old", "shadowed", "torch-missing")


@dataclass(frozen=True)
class PackageResult:
    name: str
    version: str | None
    #: "passed", "failed" or "skipped", by check.
    checks: Mapping[str, str]
    #: Each compiled module, with the archs of its device code.
    modules: Mapping[str, Sequence[str]]
    findings: Sequence[Finding]
    #: It came from the result cache: nothing that it depends on has changed since an earlier run.
    cached: bool = False
    #: For some checks, the words that the text report shows in place of the status, such as "passed on the CPU only".
    summaries: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not errors_in(self.findings)

    @property
    def rebuild_may_help(self) -> bool:
        return any(finding.code not in MACHINE_FAULTS for finding in errors_in(self.findings))

    def to_json(self) -> dict[str, Any]:
        own = {"checks": self.checks, "modules": self.modules, "cached": self.cached}
        return {"name": self.name, "version": self.version, "ok": self.ok, **own}

    def to_cached(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {**self.to_json(), "findings": findings, "summaries": self.summaries}

    @classmethod
    def from_cached(cls, stored: Mapping[str, Any]) -> PackageResult:
        findings = [Finding.from_json(item) for item in stored["findings"]]
        own = (stored["name"], stored["version"], stored["checks"], stored["modules"])
        return cls(*own, findings, cached=True, summaries=stored.get("summaries", {}))

    @property
    def is_cacheable(self) -> bool:
        """Whether it may be reused: it passed, and not with a GPU that torch could not use, which may soon be free."""
        return self.ok and not any(item.code == "no-gpu" and item.severity != "note" for item in self.findings)


@dataclass(frozen=True)
class Verification:
    packages: Sequence[PackageResult]
    #: The findings that belong to no single package.
    findings: Sequence[Finding] = ()
    cached: bool = False

    @property
    def ok(self) -> bool:
        return all(item.ok for item in self.packages) and not errors_in(self.findings)


@dataclass(frozen=True)
class Installation:
    """The outcome of an install that succeeded."""

    #: The folder of the environment.
    prefix: str
    #: Each plan as JSON, in the order of building. A recipe that another package requires has one too.
    plans: Sequence[Mapping[str, Any]]
    #: One for each plan.
    packages: Sequence[PackageResult]
    #: The names of the packages that were not in place already.
    changed: Sequence[str] = ()
    #: For `repair`: the metadata folders of the duplicates that were removed.
    removed: Sequence[str] = ()
    #: If the command lists packages that are not extensions: each that was installed, dependencies included.
    ordinary: Sequence[str] = ()
    #: For `sync` and `add`: extinstall.lock was written.
    lock_changed: bool = False


class ResultRefused(ExtinstallError):
    """A wheel or an installed package failed verification."""

    exit_code = 5

    def __init__(self, result: PackageResult, kept: Sequence[str] = (), is_undone: bool = True) -> None:
        """`kept` are lines that say where the build's log and wheel were saved. What uv installed is not undone."""
        cause = errors_in(result.findings)[0]
        super().__init__(cause.code, cause.message, cause.fix, cause.evidence)
        self.result, self.kept, self.is_undone = result, tuple(kept), is_undone
