"""`extinstall recipes`: list the recipes, or describe one."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from dataclasses import asdict
from typing import Iterator

from extinstall.cli.output import Output
from extinstall.model.recipe import RESULTS, Recipe
from extinstall.model.recipe_lookup import all_recipes, recipe_named
from extinstall.reporting import redact


def main(arguments: Namespace, out: Output) -> int:
    recipes = list(all_recipes().values()) if arguments.name is None else [recipe_named(arguments.name)]
    out.document["recipes"] = [_as_json(recipe) for recipe in recipes]
    for recipe in recipes:
        out.result(f"{recipe.name}: {recipe.summary}")
        out.result("\n".join(_wrapped(line, "    ") for line in _origin_and_trials(recipe)))
        flags = " ".join(f"--{name}" for name in recipe.features)
        out.result(_wrapped(flags, "  ") if arguments.name is None else "\n".join(_features_and_notes(recipe)))
    return 0


def _as_json(recipe: Recipe) -> dict[str, object]:
    features = [
        {
            "name": item.name,
            "summary": item.summary,
            "needs": item.needs,
            "includes": item.includes,
            "cuda": item.cuda,
            "default": item.default,
            "modules": [*item.modules, *item.later_modules],
        }
        for item in recipe.features.values()
    ]
    return {
        "name": recipe.name,
        "summary": recipe.summary,
        "source": {"index": recipe.index, "git": recipe.git and redact(recipe.git)},
        "features": features,
        "notes": recipe.notes,
        "needs": recipe.needs,
        "file": str(recipe.file),
        "tested": [asdict(item) for item in recipe.tested],
    }


def _origin_and_trials(recipe: Recipe) -> Iterator[str]:
    if not recipe.shipped:
        yield f"from {recipe.file}"
    for item in recipe.tested:
        features = "".join(f" --{name}" for name in item.features)
        note = f" ({item.note})" if item.note else ""
        yield f"{RESULTS[item.result]} with torch {item.torch}{':' if features else ''}{features}{note}"
    if not recipe.tested:
        yield "no trial is on record"


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent="  ", subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _features_and_notes(recipe: Recipe) -> Iterator[str]:
    width = max(map(len, recipe.features)) + 2
    for item in recipe.features.values():
        needs = f" (brings {' '.join(f'--{name}' for name in item.needs)})" if item.needs else ""
        yield f"  --{item.name:<{width}}{item.summary}{needs}"
    yield from recipe.notes
