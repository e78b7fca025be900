"""What a setup.py says, read without running it."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Mapping

_FLAG = re.compile(r"--[a-z][\w-]*", re.I)


class Computed:
    """The value of an argument that only running setup.py would give."""


@dataclass(frozen=True)
class SetupPy:
    #: Its string literals and identifiers, and those of the modules beside it that it imports.
    words: frozenset[str] = frozenset()
    #: The flags that it looks for among its arguments.
    flags: frozenset[str] = frozenset()
    #: The keyword arguments of setup(); None if some cannot be seen.
    arguments: Mapping[str, object] | None = field(default_factory=dict)


def read_setup_py(path: Path) -> SetupPy:
    if not path.is_file():
        return SetupPy()
    module = _parse(path)
    if module is None:  # It may be written for a newer Python than ours.
        words = frozenset(re.findall(r"[\w.-]+", re.sub(r"#.*", "", path.read_text("utf-8", "replace"))))
        return SetupPy(words, frozenset(filter(_FLAG.fullmatch, words)), None)
    helpers = [_parse(file) for file in _local_imports(module, path.parent)]
    nodes = [node for tree in (module, *helpers) if tree for node in ast.walk(tree)]
    return SetupPy(frozenset(_words(nodes)), frozenset(_flags(nodes)), _setup_arguments(module))


def _parse(path: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return None


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module:
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return []


def _local_imports(module: ast.Module, folder: Path) -> list[Path]:
    names = {name for node in ast.walk(module) for name in _imports(node)}
    files = [folder / f"{name.replace('.', '/')}.py" for name in sorted(names)]
    return [file for file in files if file.is_file()]


def _words(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        for name in _imports(node):
            yield from name.split(".")


def _flags(nodes: list[ast.AST]) -> Iterator[str]:
    """As in `"--x" in sys.argv` or `has_flag("--x")`; not the compiler flags that it puts in lists."""
    for node in nodes:
        candidates: list[ast.expr] = []
        if isinstance(node, ast.Compare):
            candidates = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") not in (
            "append",
            "insert",
            "startswith",
        ):
            candidates = node.args[:1]
        for item in candidates:
            if isinstance(item, ast.Constant) and isinstance(item.value, str) and _FLAG.fullmatch(item.value):
                yield item.value


def _setup_arguments(module: ast.Module) -> dict[str, object] | None:
    calls = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", "")) == "setup"
    ]
    if len(calls) != 1 or any(keyword.arg is None for keyword in calls[0].keywords):
        return None
    return {str(keyword.arg): _literal(keyword.value, module) for keyword in calls[0].keywords}


def _literal(node: ast.expr, module: ast.Module) -> object:
    if isinstance(node, ast.Name):  # A constant such as NAME = "x", if it is bound only once.
        bindings = [
            item
            for item in ast.walk(module)
            if isinstance(item, ast.Name) and item.id == node.id and isinstance(item.ctx, ast.Store)
        ]
        for statement in module.body:
            if isinstance(statement, ast.Assign) and statement.targets == bindings:
                return statement.value.value if isinstance(statement.value, ast.Constant) else Computed
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return Computed
