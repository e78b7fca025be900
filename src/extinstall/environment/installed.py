"""Find the installed copy of a package, and its duplicates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Sequence

from extinstall.environment.distributions import Distribution, egg_links, scan
from extinstall.environment.model import Environment
from extinstall.environment.modules import features_in, libraries_of
from extinstall.model.receipt import FILE_NAME, Receipt
from extinstall.model.recipe import Recipe
from extinstall.model.spec import Location
from extinstall.model.versions import allows, applicable
from extinstall.reporting import redact


@dataclass(frozen=True)
class InstalledCopy:
    distribution: Distribution
    receipt: Receipt | None
    features: tuple[str, ...]
    modules: tuple[str, ...]

    def version_to_keep(self, target: Environment) -> str | None:
        """The installed version, if we built it from the index and it suits torch: adding a feature is no upgrade."""
        needs = [item for item in applicable(self.distribution.requires, target.markers) if item.name == "torch"]
        suits = all(target.torch and allows(item, target.torch.version) for item in needs)
        source = self.receipt.source if self.receipt else {}
        # Prefer the sdist's version: a wheel's may have a local part, which no sdist has.
        return (source.get("version") or self.distribution.version) if suits and source.get("kind") == "index" else None


def find_installed(recipe: Recipe, location: Location | None, target: Environment) -> InstalledCopy | None:
    distribution = find_distribution(recipe.distributions, target)
    if location and not recipe.distributions:  # Its setup.py computes its name, so only a receipt can tell.
        distribution = next((item for item in target.distributions.values() if _is_from(item, location)), None)
    if distribution is None:
        return None
    receipt, libraries = distribution.receipt, libraries_of(distribution)
    features = receipt.features if receipt else features_in(recipe, libraries)
    if _is_in_user_site(distribution, target) or (target.place and distribution.root not in target.sites):
        receipt = None  # However sound it is, it is not in the place that was asked for.
    return InstalledCopy(distribution, receipt, tuple(features), tuple(libraries))


def find_distribution(names: Sequence[str], target: Environment) -> Distribution | None:
    """The copy that extinstall installed, if any; else the one that Python finds first, unless it is a checkout."""
    own = own_copies(names, target)
    first = next((item for item in target.copies if item.name in names), None)
    if first and _is_in_user_site(first, target):
        return first
    if own and first and first not in own and first.info.suffix == ".egg-info":
        first = own[0]
    return next((item for item in own if (item.info / FILE_NAME).is_file()), first)


def duplicates_of(distribution: Distribution, names: Collection[str], target: Environment) -> list[Distribution]:
    """The other copies in the target's own folders. A venv's or user's copy is meant to hide the system's."""
    others = [] if _is_in_user_site(distribution, target) else own_copies({*names, distribution.name}, target)
    return [item for item in others if item.info.resolve() != distribution.info.resolve()]


def _is_in_user_site(distribution: Distribution, target: Environment) -> bool:
    """Whether the distribution was installed with --user, while this command has neither --user nor --prefix."""
    return not target.place and distribution.root == target.user_site


def _is_from(distribution: Distribution, location: Location) -> bool:
    receipt = distribution.receipt
    place = (redact(location.where), location.subdirectory)
    return receipt is not None and (receipt.source.get("location"), receipt.source.get("subdirectory")) == place


def own_copies(names: Collection[str], target: Environment) -> list[Distribution]:
    """The distributions with these names in the target's own folders, or linked there by `setup.py develop`."""
    checkouts = scan(egg_links(target.sites, names).values())
    return [item for item in dict.fromkeys([*target.own_copies, *checkouts]) if item.name in names]
