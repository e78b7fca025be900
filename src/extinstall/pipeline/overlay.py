"""The packages of a command, laid out in scratch folders and waiting for the transaction."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Sequence

from packaging.requirements import Requirement

from extinstall.build.wheel import BuiltWheel
from extinstall.environment.distributions import Distribution
from extinstall.environment.resolver import Terms
from extinstall.environment.staging import StagedWheel
from extinstall.plan.model import Plan
from extinstall.reporting import Finding
from extinstall.verify.model import Report, VerifySpec


@dataclass(frozen=True)
class Dependencies:
    """The dependencies of a package and of all before it. They are resolved together, so that they suit each."""

    needs: frozenset[Requirement] = frozenset()
    #: The wheels of those that the target lacks.
    wheels: Sequence[StagedWheel] = ()


@dataclass(frozen=True)
class StagedOrdinary:
    """The staged wheels of the packages that are not extensions."""

    terms: Terms = field(default_factory=Terms)
    #: The wheels that no resolution may replace: those from a path or a URL, and those that a hash pins.
    fixed: Sequence[StagedWheel] = ()
    #: All of them, with their dependencies. The extensions' dependencies are resolved on top of these.
    dependencies: Dependencies = Dependencies()


@dataclass(frozen=True)
class StagedPackage:
    """One package, as it is to be after the transaction."""

    #: What to verify. If there is a `wheel`, the paths are those of its staged files.
    spec: VerifySpec
    #: Its verification before the transaction; None if it has had none that it passed.
    report: Report | None = None
    #: Its new files; None if the installed copy stays.
    wheel: StagedWheel | None = None
    dependencies: Dependencies = Dependencies()
    #: The installed copy stays, but its duplicates are removed and its missing dependencies are added.
    needs_touch_up: bool = False
    #: The plan that it was staged for, and the wheel file that it came from. `repair` also stages packages without.
    plan: Plan | None = None
    built: BuiltWheel | None = None

    @property
    def changes_environment(self) -> bool:
        """If not, the package only has to go on working after the others have changed."""
        return self.wheel is not None or self.needs_touch_up

    @property
    def is_unverified(self) -> bool:
        """It is a cached wheel that has not been verified in this run."""
        return self.built is not None and self.built.log is None and self.report is None


@dataclass(frozen=True)
class Overlay:
    """The packages that a command has staged so far. Later builds and checks see them in front of the target's own."""

    packages: tuple[StagedPackage, ...] = ()
    #: For `fetch`, which stages nothing: the names of the command's other packages, which no index is asked for.
    unstaged: frozenset[str] = frozenset()
    ordinary: StagedOrdinary = StagedOrdinary()

    def adding(self, package: StagedPackage) -> Overlay:
        return replace(self, packages=(*self.packages, package))

    def depending_on(self, dependencies: Dependencies) -> Overlay:
        """The overlay with a later resolution of all its dependencies."""
        if not self.packages:
            return replace(self, ordinary=replace(self.ordinary, dependencies=dependencies))
        return replace(self, packages=(*self.packages[:-1], replace(self.packages[-1], dependencies=dependencies)))

    @property
    def plans(self) -> list[Plan]:
        return [item.plan for item in self.packages if item.plan]

    @property
    def own_distributions(self) -> list[Distribution]:
        """Its packages, and the ordinary ones that no resolution may replace."""
        fixed = (item.distribution for item in self.ordinary.fixed)
        return [*(item.spec.distribution for item in self.packages), *fixed]

    @property
    def own_wheels(self) -> list[StagedWheel]:
        """The wheels of the packages themselves."""
        return [item.wheel for item in self.packages if item.wheel]

    @property
    def dependencies(self) -> Dependencies:
        """Dependencies are resolved cumulatively, so the last package's set covers every package."""
        resolved = (item.dependencies for item in reversed(self.packages) if item.dependencies.needs)
        return next(resolved, self.ordinary.dependencies)

    @property
    def wheels(self) -> list[StagedWheel]:
        return [*self.own_wheels, *self.dependencies.wheels]

    @property
    def versions(self) -> dict[str, str]:
        """The version that each of its packages will have, by name."""
        return {item.name: item.version for item in self.own_distributions}


@dataclass(frozen=True)
class Placement:
    """Where the files of a staged package go. Only an editable install has `outdated` files and `findings`."""

    #: The files to move into place; None if the installed copy stays.
    wheel: StagedWheel | None
    #: What to verify once they are there.
    spec: VerifySpec
    #: Modules in the checkout that would hide the new ones, or that only our last build there had.
    outdated: Sequence[Path] = ()
    findings: Sequence[Finding] = ()
