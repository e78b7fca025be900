"""The plan for one package."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extinstall._util.process import Variables
from extinstall.environment.installed import InstalledCopy
from extinstall.environment.model import Environment
from extinstall.model.archs import Arch
from extinstall.model.ports import Rule
from extinstall.model.recipe import Feature
from extinstall.model.request import PackageRequest, RunOptions
from extinstall.model.settings import Setting
from extinstall.model.versions import applicable
from extinstall.plan.delivery import Delivery
from extinstall.plan.flags import Replacements
from extinstall.plan.identity import BuildIdentity
from extinstall.plan.speed import SpeedUps
from extinstall.reporting import Finding
from extinstall.source.model import Source
from extinstall.toolchain.model import Facts, Toolchain


@dataclass(frozen=True)
class Plan:
    """What will be built, with which tools, and how. It keeps its inputs, so that it can be made again."""

    request: PackageRequest
    options: RunOptions
    source: Source
    facts: Facts
    #: The copy that the target has now; None if it has none, or if that is to be ignored.
    installed: InstalledCopy | None

    features: tuple[Feature, ...]
    #: A group leaves members out. The machine may be able to build them later, so the plan is not final.
    has_incomplete_group: bool
    #: The compiled modules that must result, as far as is known before the build declares its own.
    expects: tuple[str, ...]
    #: Decides whether the installed copy is this very build, and is the core of the cached wheel's key.
    identity: BuildIdentity
    #: The URL of a wheel that, if it exists and passes verification, stands in for the build.
    upstream_wheel: str | None
    toolchain: Toolchain
    delivery: Delivery
    #: The variables that switch features on and off. None removes one.
    env: Variables
    #: The shell's variables that setup.py or a compiler may read, as far as can be told before it is observed.
    watched: tuple[str, ...]
    #: Flags and variables that a setup.py without a recipe reads and is not given: a hint if it builds nothing.
    unused_flags: tuple[str, ...]
    #: The build requirements that the target lacks.
    build_requires: tuple[Requirement, ...]
    jobs: int
    jobs_why: str
    speed_ups: SpeedUps
    replacements: Replacements
    #: The porting rules that the build may use.
    ports: tuple[Rule, ...]
    #: No GPU is visible, and setup.py is shown one for each of the planned archs.
    pretends_gpus: bool
    #: Warnings and notes, other than those on the tools, which are in `toolchain.findings`.
    findings: tuple[Finding, ...]
    #: The porting rules that every file gets, since an earlier attempt at the whole build failed without them.
    ports_everywhere: tuple[Rule, ...] = ()

    @property
    def name(self) -> str:
        return self.source.recipe.name

    @property
    def names(self) -> set[str]:
        """The names that the package may be installed under."""
        return {self.name, *self.source.recipe.distributions}

    @property
    def target(self) -> Environment:
        return self.facts.target

    @property
    def archs(self) -> tuple[Arch, ...]:
        return self.toolchain.arch_choice.archs

    @property
    def store(self) -> Setting | None:
        """Where a team keeps its wheels."""
        return self.facts.setting("store", self.options.store or None)

    @property
    def required_recipes(self) -> list[str]:
        """The other recipes that the package needs in order to be imported."""
        needs = applicable(self.source.recipe.needs, self.target.markers, self.source.spec.extras)
        return [canonicalize_name(item.name) for item in needs]

    @property
    def checkout(self) -> Path | None:
        """For an editable install, the user's own project folder."""
        return Path(os.path.normpath(self.source.location.project_folder)) if self.request.editable else None

    @property
    def is_already_installed(self) -> bool:
        """Whether this very build is installed and --force was not given. Its inputs or files may have changed."""
        receipt = self.installed.receipt if self.installed else None
        return receipt is not None and not self.options.force and not self.identity.differences(receipt)
