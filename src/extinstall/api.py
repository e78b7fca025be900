"""The Python API, which docs/reference/api.md describes. Nothing else in this package is public."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import os
import sys
from dataclasses import dataclass, fields
from typing import Any, Iterable, Iterator, Mapping, Sequence

from extinstall._util.storage import temporary_cache_warning
from extinstall.model.request import CheckOptions, PackageRequest, RunOptions
from extinstall.model.results import PackageResult, ResultRefused
from extinstall.reporting import (
    ExtinstallError,
    Finding,
    Redactor,
    Reporter,
    UsageError,
    by_severity,
    errors_in,
    require_linux,
)

__all__ = ["Error", "Finding", "Package", "Plan", "Result", "explain", "install", "plan", "verify"]

_LOG = logging.getLogger("extinstall")


@dataclass(frozen=True)
class Plan:
    """What would be built. The fields are those of a plan in the JSON output."""

    name: str
    features: Sequence[str]
    python: str
    pip: str | None
    torch: str | None
    torch_cuda: str | None
    cuda_home: str | None
    nvcc: str | None
    archs: Sequence[str]
    via: str | None
    expects: Sequence[str]


@dataclass(frozen=True)
class Package:
    """One verified package. The fields are those of a package in the JSON output."""

    name: str
    version: str | None
    ok: bool
    #: "passed", "failed" or "skipped", by check.
    checks: Mapping[str, str]
    #: Each compiled module, with the archs of its device code.
    modules: Mapping[str, Sequence[str]]
    cached: bool


@dataclass(frozen=True)
class Result:
    """The outcome of a call. It is true only if no finding is an error."""

    #: The root cause comes first.
    findings: Sequence[Finding]
    plans: Sequence[Plan] = ()
    packages: Sequence[Package] = ()
    #: The environment was changed.
    changed: bool = False

    @property
    def ok(self) -> bool:
        return not errors_in(self.findings)

    def __bool__(self) -> bool:
        return self.ok


class Error(Exception):
    """Raised where the command would have exited with `exit_code`, from 2 to 5. The environment is as it was."""

    def __init__(self, exit_code: int, findings: Sequence[Finding]) -> None:
        super().__init__(exit_code, findings)
        self.exit_code = exit_code
        #: The root cause comes first.
        self.findings = findings

    def __str__(self) -> str:
        cause = self.findings[0]
        return f"[{cause.code}] {cause.message} {cause.fix}".rstrip()


def plan(
    target: str | os.PathLike[str],
    *,
    python: str | os.PathLike[str] | None = None,
    features: Sequence[str] = (),
    source: str | os.PathLike[str] | None = None,
    ref: str | None = None,
    arch: str | None = None,
    build_options: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    offline: bool = False,
    patches: Sequence[str | os.PathLike[str]] = (),
) -> Result:
    """Decide everything for `install`, and compile nothing."""
    with _collecting() as collector:
        from extinstall.operations.prepare import plan_packages

        request = _request(target, features, source, ref, build_options, env, patches)
        plan_packages([request], RunOptions(_python(python), arch=arch, offline=offline), collector)
        return collector.result(collector.plans)


def install(
    target: str | os.PathLike[str],
    *,
    python: str | os.PathLike[str] | None = None,
    features: Sequence[str] = (),
    source: str | os.PathLike[str] | None = None,
    ref: str | None = None,
    arch: str | None = None,
    build_options: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    offline: bool = False,
    require_gpu: bool = False,
    patches: Sequence[str | os.PathLike[str]] = (),
) -> Result:
    """Build, verify and install. If this returns, the compiled code is there and works."""
    with _collecting() as collector:
        from extinstall.operations.install import install_packages

        request = _request(target, features, source, ref, build_options, env, patches)
        options = RunOptions(_python(python), arch=arch, offline=offline, checks=CheckOptions(require_gpu))
        done = install_packages([request], options, collector)
        importlib.invalidate_caches()  # The target may be this very process's environment.
        return collector.result(done.plans, done.packages, bool(done.changed))


def verify(*names: str, python: str | os.PathLike[str] | None = None, require_gpu: bool = False) -> Result:
    """Check installed packages. A failed check is a finding in the result, and is not raised."""
    with _collecting() as collector:
        from extinstall.operations.verify import verify_packages

        options = RunOptions(_python(python), checks=CheckOptions(require_gpu))
        found = verify_packages(_strings(names, "names"), options, collector)
        collector.findings += found.findings
        return collector.result(packages=found.packages)


def explain(log: str | bytes) -> list[Finding]:
    """The causes in the text of a build log or a traceback, root first. Empty if none is known."""
    from extinstall.diagnose import explain as causes

    return _public_findings(causes.explain(log if isinstance(log, str) else io.BytesIO(log)))


class _Collector(Reporter):
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.plans: list[Mapping[str, Any]] = []
        self._redactor = Redactor()

    def target(self, description: str) -> None:
        _LOG.info("Target: %s", description)

    def plan(self, document: Mapping[str, Any]) -> None:
        self.plans.append(document)

    def step(self, text: str) -> None:
        _LOG.info("%s", self._redactor(text))

    def compiling(self, done: int, total: int, seconds_left: float | None) -> None:
        _LOG.info("%d of %d files compiled", done, total)

    def output(self, line: str) -> None:
        _LOG.debug("%s", self._redactor(line))

    def finding(self, finding: Finding) -> None:
        self.findings.append(finding)

    def result(
        self, plans: Iterable[Mapping[str, Any]] = (), packages: Sequence[PackageResult] = (), changed: bool = False
    ) -> Result:
        return Result(
            _public_findings([*self.findings, *(finding for item in packages for finding in item.findings)]),
            [Plan(**{key.name: item[key.name] for key in fields(Plan)}) for item in plans],
            [Package(item.name, item.version, item.ok, item.checks, item.modules, item.cached) for item in packages],
            changed,
        )


@contextlib.contextmanager
def _collecting() -> Iterator[_Collector]:
    """Yield a collector for one call that needs Linux, and turn an internal error into the public `Error`."""
    collector = _Collector()
    try:
        require_linux()
        if warning := temporary_cache_warning():
            collector.finding(warning)
        yield collector
    except ExtinstallError as error:
        causes = [error.finding]
        if isinstance(error, ResultRefused):
            causes = [*error.result.findings, Finding("refused", "The result was refused.", "", error.kept, "note")]
        # Not chained, since the original error's text may hold a URL's credentials.
        raise Error(error.exit_code, _public_findings([*causes, *collector.findings])) from None


def _public_findings(findings: Iterable[Finding]) -> list[Finding]:
    """The findings as the JSON output has them: errors first, with no duplicates and no credentials."""
    return [Finding.from_json(finding.to_json()) for finding in by_severity(dict.fromkeys(findings))]


def _request(
    target: str | os.PathLike[str],
    features: Sequence[str],
    source: str | os.PathLike[str] | None,
    ref: str | None,
    build_options: Sequence[str],
    env: Mapping[str, str] | None,
    patches: Sequence[str | os.PathLike[str]],
) -> PackageRequest:
    for name, value in (env or {}).items():
        if not (isinstance(name, str) and name.isidentifier() and isinstance(value, str)):
            raise UsageError("bad-usage", f"env's entry {name!r} is not a variable.", "Write env={'NAME': 'text'}.")
    return PackageRequest(
        _as_argument(target),
        source=None if source is None else _as_argument(source),
        ref=ref,
        patches=_strings(patches if isinstance(patches, str) else [_as_argument(path) for path in patches], "patches"),
        features=_strings(features, "features"),
        build_options=_strings(build_options, "build_options"),
        env=dict(env or {}),
    )


def _as_argument(value: str | os.PathLike[str]) -> str:
    """A string as it is, or a Path made absolute, since Path("./apex") loses its dot and would name a recipe."""
    return value if isinstance(value, str) else os.path.abspath(value)


def _python(value: str | os.PathLike[str] | None) -> str:
    return sys.executable if value is None else _as_argument(value)


def _strings(values: Sequence[str], name: str) -> tuple[str, ...]:
    words = tuple(values)
    if isinstance(values, str) or not all(isinstance(word, str) for word in words):
        raise UsageError("bad-usage", f"{name} is {values!r}, which is no list of strings.", "Give each word apart.")
    return words
