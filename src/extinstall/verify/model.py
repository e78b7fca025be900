"""What to verify, and the verdict."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Iterable, Literal, Mapping, Sequence

from extinstall.diagnose.logs.signatures import catalogue
from extinstall.environment.distributions import Distribution
from extinstall.environment.modules import editable_homes, packages_of
from extinstall.environment.staging import StagedWheel
from extinstall.model.archs import Arch
from extinstall.model.binary import Binary
from extinstall.model.receipt import Receipt
from extinstall.model.recipe import Feature, Recipe
from extinstall.model.results import PackageResult
from extinstall.reporting import Finding, errors_in

Status = Literal["passed", "failed", "skipped"]
#: The checks that every report lists, in this order, as skipped if they did not run.
CHECKS = ("files", "symbols", "device_code", "import", "run")


@dataclass(frozen=True)
class VerifySpec:
    """A staged or an installed package, and what it should hold."""

    recipe: Recipe
    distribution: Distribution
    #: Its shared libraries, by the module names that they would have.
    libraries: Mapping[str, Path]
    features: Sequence[Feature]
    #: Each module that must be there, and whether it must hold device code.
    modules: Mapping[str, bool]
    #: The fix for a broken install: usually the command that builds it again.
    rebuild: str
    #: `rebuild` is a command, to which options can be added, and not a sentence.
    rebuild_is_command: bool = True
    archs: Sequence[Arch] = ()
    receipt: Receipt | None = None
    #: The package was named, declared or installed by extinstall, and not only discovered. The checks are stricter.
    demanded: bool = True
    #: The other environment that built the wheel. The package must load no library from there.
    built_in: Path | None = None
    #: Other installed copies.
    duplicates: Sequence[Distribution] = ()
    #: The user's current folder, if a source tree in it matters.
    folder: Path | None = None
    #: Wheels to import from ahead of the target's own packages.
    staged: Sequence[StagedWheel] = ()
    #: Those of `archs` that the user has just named. A module that lacks one is refused.
    named_archs: Sequence[Arch] = ()
    #: The package has just been built, so building it again is no fix.
    fresh: bool = False
    #: Flags and variables that its setup.py reads and was not given.
    unused_flags: Sequence[str] = ()
    #: The file of the user's recipe for this name, if the package was built without it.
    unused_recipe: Path | None = None

    @property
    def fix(self) -> str:
        """The fix to suggest for a fault in the binaries."""
        unfit = "This source does not work in this environment: correct it, or choose another."
        return unfit if self.fresh else self.rebuild

    def fix_for(self, code: str) -> str:
        """The fix to suggest for a module that does not load or run, by its cause code."""
        if code == "wrong-result" and self.receipt and self.recipe.smoke:  # `repair` would build the same code.
            if self.recipe.shipped:
                return "Try another revision, or report it upstream."
            return f"Correct the source and install it again, or correct the smoke test in {self.recipe.smoke}."
        return catalogue().verify_fixes.get(code) or self.fix

    @property
    def untried_switches(self) -> str:
        """A fix that lists `unused_flags` and says how to pass them; empty if there are none."""
        ways = {"--build-option=FLAG" if name.startswith("-") else "--env NAME=VALUE" for name in self.unused_flags}
        names = ", ".join(self.unused_flags)
        return f"Its setup.py also reads {names}: pass what you need with {' or '.join(sorted(ways))}." if ways else ""

    @cached_property
    def homes(self) -> dict[str, Path]:
        """The folder of each package that is not beside the dist-info, as in an editable install."""
        return editable_homes(self.distribution)

    @cached_property
    def packages(self) -> list[str]:
        """The packages that its users import. Where no file is listed, they are those that hold its libraries."""
        if self.distribution.files:
            return packages_of(self.distribution)
        return sorted({name.partition(".")[0] for name in self.libraries if "." in name})

    @property
    def any_arch(self) -> set[str]:
        """The modules that work on a GPU which they hold no code for."""
        return {name for feature in self.features for name in feature.any_arch}

    def package_of(self, module: str) -> str | None:
        return next((name for name in self.packages if module.startswith(f"{name}.")), None)

    def home_of(self, package: str) -> Path:
        return self.homes.get(package, self.distribution.root / package)


@dataclass(frozen=True)
class Outcome:
    """The result of one check."""

    status: Status
    findings: tuple[Finding, ...] = ()
    #: What to show in place of `status`, where that word alone would mislead.
    summary: str = ""

    @classmethod
    def of(cls, findings: Iterable[Finding], ran: bool = True) -> Outcome:
        found = tuple(findings)
        return cls("failed" if errors_in(found) else "passed" if ran else "skipped", found)


@dataclass(frozen=True)
class Report:
    """The outcomes of the checks on one package. A check without an outcome counts as skipped."""

    name: str
    version: str | None
    outcomes: Mapping[str, Outcome]
    binaries: Sequence[Binary] = ()
    #: The files that the verdict rests on.
    consulted: frozenset[Path] = frozenset()
    #: When the checks began, in nanoseconds since the epoch.
    begun: int = 0
    ran_on_gpu: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [finding for outcome in self.outcomes.values() for finding in outcome.findings]

    @property
    def errors(self) -> list[Finding]:
        return errors_in(self.findings)

    @property
    def ok(self) -> bool:
        return not self.errors

    def outcome(self, check: str) -> Outcome:
        return self.outcomes.get(check, Outcome("skipped"))

    @property
    def result(self) -> PackageResult:
        checks = {check: self.outcome(check).status for check in (*CHECKS, *self.outcomes)}
        modules = {binary.module: [str(arch) for arch in binary.archs] for binary in self.binaries}
        summaries = {check: outcome.summary for check, outcome in self.outcomes.items() if outcome.summary}
        return PackageResult(self.name, self.version, checks, modules, self.findings, summaries=summaries)
