"""Decide whether an existing build is the one asked for: an installed copy by its receipt, a wheel by its key."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from extinstall._util.hashing import json_digest
from extinstall.model.archs import Arch, all_built
from extinstall.model.receipt import Receipt
from extinstall.model.request import PackageRequest
from extinstall.model.spec import Location
from extinstall.model.torch import Torch, compare_torch
from extinstall.reporting import MASK, redact, redact_settings, redact_variables


@dataclass(frozen=True)
class BuildIdentity:
    """The requested source and settings, to compare with a receipt or to make a cache key of."""

    #: Of the request, only `build_options`, `config_settings`, `env`, `stock`, `editable` and `no_binary` count.
    request: PackageRequest
    #: The source's commit, or the hash of its archive or folder.
    digest: str
    #: The sha256 of each patch, in order.
    patches: Sequence[str]
    #: None for a recipe's upstream that has not been fetched.
    location: Location | None
    #: The source is a wheel, so how it was built is not ours to choose.
    is_wheel: bool
    features: Collection[str]
    #: The compiled modules that the build must have.
    modules: Collection[str]
    #: The shell's variables that setup.py or a compiler may read. They count where a receipt has no observed inputs.
    inherited: Mapping[str, str]
    torch: Torch | None
    #: Only archs that the user named. For any others, verification shows whether the build suits this machine.
    named_archs: Collection[Arch]
    #: The build must have no other archs than `named_archs`.
    exact_archs: bool
    #: The `Toolkit.record` of the toolkit that --cuda-home names. Otherwise any toolkit will do.
    named_toolkit: Mapping[str, str] | None
    #: A recipe names the features, so they cannot be compared with those of a build that had none.
    has_recipe: bool

    def differences(self, receipt: Receipt) -> list[str]:
        """The ways in which the build with this receipt differs from the one asked for.

        If there is none, it is that build as long as its observed inputs are unchanged: see `Surroundings.changes`.
        """
        found = [*self._source_differences(receipt), *self._content_differences(receipt)]
        return found if self.is_wheel else [*found, *self._setting_differences(receipt)]

    def cache_key(self, commit: str | None, fingerprint: Mapping[str, object]) -> str:
        """The wheel's key. It is stricter than `differences`: `wheel_key` adds the exact tools as `fingerprint`."""
        own = {
            "source": [self.digest, self._subdirectory, commit, *self.patches],
            "features": sorted(self.features),
            "flags": self.request.build_options,
            **({"settings": self.request.config_settings} if self.request.config_settings else {}),
            "stock": self.request.stock,
        }
        return json_digest({**own, **fingerprint})

    @property
    def _subdirectory(self) -> str | None:
        return self.location.subdirectory if self.location else None

    def _source_differences(self, receipt: Receipt) -> Iterator[str]:
        folder = redact(self.location.where) if self.location and self.location.kind == "folder" else None
        if not receipt.was_built_from(self.digest):
            source = f"{folder} as that is now" if folder else f"the source with the commit or hash {self.digest[:12]}"
            yield f"it was not built from {source}"
        elif self.request.editable and receipt.source.get("location") != folder:
            yield f"it was built from {receipt.source.get('location')}"
        if not self.is_wheel and [item["sha256"] for item in receipt.patches or ()] != list(self.patches):
            yield "it was built with other patches"
        if receipt.is_editable != self.request.editable:
            yield "it is editable, which is not asked for" if receipt.is_editable else "it is not editable"
        if not self.is_wheel and receipt.source.get("subdirectory") != self._subdirectory:
            yield "it was built from another folder of its source"

    def _content_differences(self, receipt: Receipt) -> Iterator[str]:
        wanted, present = set(self.features), set(receipt.features)
        if wanted != present and self.has_recipe and receipt.recipe is None and not self.is_wheel:
            yield "it was built without its recipe"
            return
        if wanted - present:
            yield f"it lacks the features {_listed(wanted - present)}"
        if present - wanted and not self.is_wheel:
            yield f"it has features that are not asked for: {_listed(present - wanted)}"
        if lacking := set(self.modules) - receipt.modules.keys():
            yield f"it was not built to hold {_listed(lacking)}"

    def _setting_differences(self, receipt: Receipt) -> Iterator[str]:
        request = self.request
        if receipt.is_upstreams_wheel and request.no_binary:
            yield "it is upstream's wheel, and not a build of the source"
        if receipt.build_options != [redact(flag) for flag in request.build_options]:
            yield f"it was built with other build-options: {' '.join(receipt.build_options) or 'none'}"
        if (receipt.config_settings or []) != redact_settings(request.config_settings):
            yield f"it was built with other config settings: {' '.join(receipt.config_settings or ['none'])}"
        if changed := redact_variables(request.env).items() ^ receipt.env.items():
            yield f"its env differs in {_listed(name for name, _ in changed)}"
        if receipt.inputs is None:
            yield from self._unobserved_differences(receipt)
        if mismatch := compare_torch(receipt.torch, self.torch):
            yield f"it was built for {mismatch.built_for}"
        if request.stock and not receipt.stock:
            yield "it was not built with --stock"
        has_others = self.exact_archs and not {*map(str, self.named_archs)}.issuperset(receipt.archs)
        if has_others or not all_built(self.named_archs, receipt.archs):
            yield f"it was built for the archs {' '.join(receipt.archs) or 'none'}"
        if self.named_toolkit not in (None, receipt.toolkit):
            yield "it was built with another toolkit than the one that --cuda-home names"

    def _unobserved_differences(self, receipt: Receipt) -> Iterator[str]:
        """For upstream's wheel, and for a receipt of a release that did not observe builds."""
        if changed := redact_variables(self.inherited).items() - receipt.inherited.items():
            yield f"it was not built with this shell's {_listed(name for name, _ in changed)}"
        if any(MASK in text for text in (*receipt.inherited.values(), *receipt.env.values(), *receipt.build_options)):
            yield "it was built with a secret, and its receipt cannot tell which"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))
