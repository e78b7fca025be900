"""The facts that planning starts from, and the plan that it ends with."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from packaging.requirements import Requirement

from extinstall._util.process import Variables
from extinstall._util.storage import FROM_CACHE
from extinstall.environment.machine import Machine
from extinstall.environment.model import Environment
from extinstall.model.archs import NAMED, Arch
from extinstall.model.recipe import Feature
from extinstall.model.request import Request
from extinstall.model.spec import PackageSpec
from extinstall.plan.delivery import Delivery
from extinstall.reporting.findings import Finding
from extinstall.source.fetch import Source
from extinstall.toolchain.compilers import Compiler
from extinstall.toolchain.toolkits import Parts, Toolkit

#: The origin of a toolkit or a compiler that is not here yet.
TO_FETCH = "a download"


@dataclass(frozen=True)
class Facts:
    target: Environment
    machine: Machine
    toolkits: tuple[Toolkit, ...]
    wheel_parts: Parts
    compilers: tuple[Compiler, ...]
    torch_gcc_limits: Mapping[str, int]
    newest_loadable_gcc: int | None
    #: Our environment, with --env on top.
    environ: Mapping[str, str]
    #: A toolkit or a compiler may be downloaded.
    can_fetch: bool
    #: The oldest C++ that torch's headers accept, as 17.
    torch_cxx_standard: int | None = None


@dataclass(frozen=True)
class Cuda:
    toolkit: Toolkit
    #: What the toolkit lacks and torch's wheels supply.
    filling: Parts
    archs: tuple[Arch, ...]
    archs_why: str

    @property
    def archs_named(self) -> bool:
        """The user chose them, by option or by variable."""
        return self.archs_why.startswith(NAMED)


@dataclass(frozen=True)
class Toolchain:
    cuda: Cuda | None = None
    #: None if nothing is compiled.
    compiler: Compiler | None = None
    #: Warnings and notes on these choices.
    findings: tuple[Finding, ...] = ()

    @property
    def missing(self) -> list[Toolkit | Compiler]:
        return [tool for tool in self._tools if tool.origin == TO_FETCH]

    @property
    def fetched(self) -> list[Toolkit | Compiler]:
        return [tool for tool in self._tools if tool.origin == FROM_CACHE]

    @property
    def local(self) -> list[Toolkit | Compiler]:
        """Those that belong to this machine, and are not in the cache."""
        return [tool for tool in self._tools if tool.origin not in (TO_FETCH, FROM_CACHE)]

    @property
    def _tools(self) -> list[Toolkit | Compiler]:
        return [tool for tool in (self.cuda.toolkit if self.cuda else None, self.compiler) if tool]


@dataclass(frozen=True)
class Plan:
    request: Request
    wanted: PackageSpec
    target: Environment
    source: Source
    features: tuple[Feature, ...]
    #: The modules known to be due before the build has declared its own.
    expects: tuple[str, ...]
    toolchain: Toolchain
    delivery: Delivery
    #: The variables that switch features on and off.
    env: Variables
    #: The variables of our own environment that this build will read.
    inherited: Mapping[str, str]
    #: Flags and variables that a setup.py without a recipe reads and is not given: a hint if it builds nothing.
    unused_flags: tuple[str, ...]
    #: What the build layer supplies.
    build_requires: tuple[Requirement, ...]
    jobs: int
    jobs_why: str
    #: PATH as it is with the target activated.
    path: str
    #: Its compilers go through our job pool.
    pooled: bool
    #: They all do, and no module is optional, so every file may be started at once and wait there.
    queue_all: bool
    side_by_side: bool
    trim_headers: bool
    #: Warnings and notes.
    findings: tuple[Finding, ...]
    #: Other recipes that it needs in order to be imported.
    required_recipes: tuple[str, ...] = ()
    #: Compiler flags of upstream's, and what stands in for each. An empty string drops it.
    replaced_flags: Mapping[str, str] = field(default_factory=dict)
    #: Upstream hard-codes its archs, and the plan's take their place.
    replaces_archs: bool = False
    #: The URL of a wheel that, if it exists and passes verification, stands in for the build.
    upstream_wheel: str | None = None

    @property
    def name(self) -> str:
        return self.source.recipe.name

    @property
    def cuda(self) -> Cuda | None:
        return self.toolchain.cuda

    @property
    def archs(self) -> tuple[Arch, ...]:
        return self.cuda.archs if self.cuda else ()
