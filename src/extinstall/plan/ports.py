"""Choose the porting rules that a build may use, and whether setup.py is shown GPUs that are not there."""

from __future__ import annotations

from extinstall.model.ports import RULES, Rule
from extinstall.model.request import PackageRequest
from extinstall.source.model import Source
from extinstall.toolchain.model import Facts, Toolchain


def usable_rules(request: PackageRequest, facts: Facts, toolchain: Toolchain) -> tuple[Rule, ...]:
    """The rules for this torch and CUDA. Which of them are applied depends on what fails to compile."""
    rules = () if request.stock or toolchain.compiler is None else RULES.values()
    return tuple(
        rule
        for rule in rules
        if facts.target.meets(rule) and (toolchain.toolkit or not rule.cuda) and (facts.target.torch or not rule.torch)
    )


def pretends_gpus(request: PackageRequest, source: Source, facts: Facts, toolchain: Toolchain) -> bool:
    """Whether setup.py is shown GPUs of the planned archs. A shipped recipe has upstream's own switch for that."""
    has_archs = toolchain.toolkit is not None and bool(toolchain.arch_choice.archs)
    return has_archs and not (facts.target.gpus or request.stock or source.recipe.shipped)
