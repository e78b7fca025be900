"""The copy of a package that the target holds now, and what replacing it would lose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator

from packaging.utils import canonicalize_name

from extinstall.environment.distributions import Distribution, applicable
from extinstall.environment.model import Environment, allows
from extinstall.environment.modules import libraries_of
from extinstall.model.receipt import Receipt, read_receipt
from extinstall.model.recipe import Recipe
from extinstall.model.spec import Location
from extinstall.plan.model import Plan
from extinstall.reporting.findings import Finding
from extinstall.reporting.redaction import redact
from extinstall.verify.copies import installed_copy, is_users
from extinstall.verify.spec import features_in


@dataclass(frozen=True)
class InstalledCopy:
    distribution: Distribution
    receipt: Receipt | None
    features: tuple[str, ...]
    modules: tuple[str, ...]

    def version_to_keep(self, target: Environment) -> str | None:
        """Its version, if we built it from the index and it still suits torch: adding a feature is no upgrade."""
        needs = [item for item in applicable(self.distribution.requires, target.markers) if item.name == "torch"]
        suits = target.torch is not None and all(allows(item, target.torch.version) for item in needs)
        source = self.receipt.source if self.receipt else {}
        # The sdist's own: a wheel's version may have a local part, which no sdist has.
        return (source.get("version") or self.distribution.version) if suits and source.get("kind") == "index" else None


def find_installed(recipe: Recipe, location: Location | None, target: Environment) -> InstalledCopy | None:
    distribution = installed_copy(recipe.distributions, target)
    if location and not recipe.distributions:  # Its setup.py computes its name, so only a receipt can tell.
        distribution = next((item for item in target.distributions.values() if _is_from(item, location)), None)
    if distribution is None:
        return None
    receipt, libraries = usable_receipt(distribution), libraries_of(distribution)
    features = receipt.features if receipt else features_in(recipe, libraries)
    if is_users(distribution, target) or (target.place and distribution.root not in target.sites):
        receipt = None  # However sound it is, it is not in the place that was asked for.
    return InstalledCopy(distribution, receipt, tuple(features), tuple(libraries))


def lost_settings(current: InstalledCopy | None, plan: Plan) -> Iterator[Finding]:
    """Warn, before compiling, of what the installed copy was built with and this plan is not."""
    if current is None or current.receipt is None or plan.source.wheel:
        return
    old, request = current.receipt, plan.request
    lost = [flag for flag in old.build_options if flag not in map(redact, request.build_options)]
    lost = [*(f"--build-option={flag}" for flag in lost), *(f"--env {name}" for name in old.env.keys() - request.env)]
    if lost and not request.exact:
        message = f"The installed {plan.name} was built with {', '.join(lost)}; this build is not."
        yield Finding("feature-dropped", message, "To keep them, give them again.", severity="warning")
    if not old.source.get("upstream") and plan.source.is_upstream:
        message = f"The installed {plan.name} came from {old.source.get('location')}; this one is upstream's."
        yield Finding("source-changed", message, "To stay with that, name it with --source.", severity="warning")


def lost_modules(current: InstalledCopy | None, new: Receipt) -> Iterator[Finding]:
    kept = {path.partition(".")[0].replace("/", ".") for path in new.files if path.endswith(".so")}
    lost = [module for module in current.modules if module not in kept] if current else []
    if current and lost:
        message = f"The {current.distribution.name} that Python found until now also had {', '.join(lost)}."
        yield Finding("feature-dropped", message, severity="warning")


def changed_dependency(new: Distribution, plan: Plan) -> Finding | None:
    """A warning if `new` replaces an installed version, naming the packages that need the old one."""
    target = plan.target
    if new.name not in target.distributions:
        return None
    broken = tuple(
        f"{item.name} requires {requirement}"
        for item in target.distributions.values()
        for requirement in applicable(item.requires, target.markers)
        if canonicalize_name(requirement.name) == new.name and not allows(requirement, new.version)
    )
    message = f"{plan.name} needs {new.name} {new.version} in place of the installed {target.version_of(new.name)}."
    return Finding("dependency-changed", message, "To keep that one, use --no-deps.", broken, "warning")


def usable_receipt(distribution: Distribution) -> Receipt | None:
    try:
        return read_receipt(distribution)
    except ValueError:  # Installing again is how a damaged receipt is mended.
        return None


def _is_from(distribution: Distribution, location: Location) -> bool:
    receipt = usable_receipt(distribution)
    place = (redact(location.where), location.subdirectory)
    return receipt is not None and (receipt.source.get("location"), receipt.source.get("subdirectory")) == place
