"""Keep `extinstall list` and the like working for a user whose own recipe has the name of a newer command."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Sequence

from extinstall.cli.arguments import command_of, parse
from extinstall.reporting import Finding, Reporter, UsageError

#: The commands whose names an earlier release took for targets.
_ONCE_TARGETS = ("add", "completion", "help", "list", "uninstall")


def parse_command_or_recipe(words: Sequence[str], reporter: Reporter) -> Namespace:
    """Parse `words` as the command if they can be one, with a warning, and otherwise as an install of the recipe."""
    name = command_of(words)
    if name not in _ONCE_TARGETS or not _is_own_recipe(str(name)):
        return parse(words)
    try:
        arguments = parse(words)
    except UsageError:
        return parse(["install", *words])
    message = f"'{name}' is a recipe of your own, and is taken for the command here."
    reporter.finding(Finding("usage", message, f"To install it: extinstall install {name}", severity="warning"))
    return arguments


def _is_own_recipe(name: str) -> bool:
    from extinstall.model.recipe_lookup import own_recipe_folders

    return any(os.path.isfile(folder / f"{name}.toml") for folder in own_recipe_folders())
