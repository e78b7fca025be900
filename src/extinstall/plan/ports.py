"""Choose the porting rules that a build may use, and say which it will probably need."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from extinstall._util.storage import files_and_links, text_or_empty
from extinstall.model.ports import RULES, Rule
from extinstall.model.request import PackageRequest
from extinstall.reporting import Finding
from extinstall.source.file_kinds import is_source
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


def expected_ports(rules: Sequence[Rule], source: Source) -> Iterator[Finding]:
    """A note for each rule whose old API the source seems to use. It reads every C++ and CUDA file."""
    waiting = {rule.name: rule for rule in rules if rule.expected}
    for file in sorted(path for path in files_and_links(source.tree) if is_source(path.name)):
        text = text_or_empty(file)
        for rule in list(waiting.values()):
            if use := re.search(rule.expected, text):
                del waiting[rule.name]
                line = text.count("\n", 0, use.start()) + 1
                place = f"{file.relative_to(source.tree)}:{line}"
                yield Finding("ported", f"The port {rule.name} is expected: {rule.why}.", "", (place,), "note")
