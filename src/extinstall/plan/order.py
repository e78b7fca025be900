"""The order in which the packages of one command are built."""

from __future__ import annotations

from typing import Sequence

from packaging.utils import canonicalize_name

from extinstall.model.versions import applicable
from extinstall.plan.model import Plan


def in_build_order(plans: Sequence[Plan]) -> list[Plan]:
    """Put each plan after the plans that it needs. Packages that need each other keep the command line's order."""
    ordered: dict[str, Plan] = {}

    def add(plan: Plan, waiting: set[str]) -> None:
        needed = _required_names(plan)
        for other in plans:
            if other.names & needed and other.name not in waiting:
                add(other, {*waiting, other.name})
        ordered.setdefault(plan.name, plan)

    for plan in plans:
        add(plan, {plan.name})
    return list(ordered.values())


def _required_names(plan: Plan) -> set[str]:
    """The packages that this one needs to build or to run, according to its source and its installed copy."""
    project, installed = plan.source.project, plan.target.distributions.get(plan.name)
    lines = [*(project.metadata.requires or ()), *project.build_requires, *(installed.requires if installed else ())]
    stated = (item.name for item in applicable(lines, plan.target.markers, plan.source.spec.extras))
    return set(map(canonicalize_name, (*stated, *project.setup.imports, *plan.required_recipes)))
