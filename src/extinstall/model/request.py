"""What the user asked for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Mapping

DEFAULT_CHECK_TIMEOUT = 120.0


@dataclass(frozen=True)
class CheckOptions:
    require_gpu: bool = False
    timeout: float = DEFAULT_CHECK_TIMEOUT
    #: The wheel is for other machines, so it need not run on this one's GPUs.
    portable: bool = False
    #: A list of archs that device code is checked against, in place of the visible GPUs.
    archs: str | None = None


@dataclass(frozen=True)
class Request:
    #: Empty for the commands that build nothing themselves.
    target: str = ""
    python: str | None = None
    #: As in pip.
    user: bool = False
    prefix: str | None = None
    editable: bool = False
    features: tuple[str, ...] = ()
    exact: bool = False
    #: The installed copy plays no part.
    fresh: bool = False
    source: str | None = None
    ref: str | None = None
    #: What the source must be: a commit, or an archive's SHA-256.
    digest: str | None = None
    arch: str | None = None
    #: Those of the build that is being replaced. They are kept as far as the toolkit can compile them.
    earlier_archs: tuple[str, ...] = ()
    cuda_home: str | None = None
    allow_minor_mismatch: bool = False
    via: str = "auto"
    build_options: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    #: Variables that count as inherited, though this shell may lack them.
    assumed: Mapping[str, str] = field(default_factory=dict)
    expect: tuple[str, ...] = ()
    jobs: int | None = None
    stock: bool = False
    force: bool = False
    no_cache: bool = False
    #: A team's store of wheels: a folder or a URL.
    store: str | None = None
    #: Build, even where upstream publishes a wheel that fits.
    no_binary: bool = False
    no_deps: bool = False
    offline: bool = False
    break_system_packages: bool = False
    checks: CheckOptions = field(default_factory=CheckOptions)

    def without_source(self) -> Request:
        """Only where to install and how to build, and not what."""
        unset = ("target", "editable", "features", "exact", "source", "ref", "digest", "via", "build_options", "expect")
        return replace(self, **{name: getattr(Request, name) for name in unset})
