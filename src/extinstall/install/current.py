"""The copy of a package that the target holds now."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

from extinstall.findings import Finding
from extinstall.probe.distributions import Distribution
from extinstall.probe.target import Target
from extinstall.receipt import Receipt, read_receipt
from extinstall.recipe.model import Recipe
from extinstall.verify.files import libraries_of
from extinstall.verify.installed import features_in, installed_copy


@dataclass(frozen=True)
class Current:
    distribution: Distribution
    receipt: Receipt | None
    features: tuple[str, ...]
    modules: tuple[str, ...]

    @property
    def index_version(self) -> str | None:
        """Its version if we built it from the index: adding a feature should not be an upgrade."""
        return self.distribution.version if self.receipt and self.receipt.source.get("kind") == "index" else None


def find_current(recipe: Recipe, target: Target) -> Current | None:
    distribution = installed_copy(recipe, target)
    if distribution is None:
        return None
    try:
        receipt = read_receipt(distribution)
    except ValueError:  # Installing again is how a damaged receipt is mended.
        receipt = None
    features = receipt.features if receipt else features_in(recipe, distribution)
    return Current(distribution, receipt, tuple(features), tuple(libraries_of(distribution)))


def replacement_findings(current: Current | None, new: Receipt) -> Iterator[Finding]:
    """Say so if the copy that was replaced had something that the new one has not."""
    if current is None:
        return
    name = current.distribution.name
    files = {path.partition(".")[0].replace("/", ".") for path in new.files if path.endswith(".so")}
    lost = [module for module in current.modules if module not in files]
    if lost:
        yield Finding(
            "feature-dropped", f"The {name} that was replaced also had {', '.join(lost)}.", severity="warning"
        )
    old = current.receipt.source if current.receipt else None
    if old and not old.get("upstream") and new.source["upstream"]:
        message = f"The {name} that was replaced came from {old.get('location')}; this one is upstream's."
        yield Finding("source-changed", message, "To go back, name that with --source.", severity="warning")
