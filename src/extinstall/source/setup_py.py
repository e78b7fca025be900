"""What a setup.py says, read without running it."""

from __future__ import annotations

import ast
import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Mapping

from extinstall._util import limits
from extinstall.source.arch_variables import ArchVariable, arch_variables

_FLAG = re.compile(r"--[a-z][\w-]*", re.I)
_VARIABLE_READ = re.compile(
    r"""(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)["']|["'](\w+)["'] (?:not )?in (?:os\.)?environ"""
)
_MAX_HELPERS = 50


class Computed:
    """The value of an argument that only running setup.py would give."""


@dataclass(frozen=True)
class SetupPy:
    #: The string literals and identifiers of setup.py and its helpers: the project's modules that it imports.
    words: frozenset[str] = frozenset()
    #: The top-level names that setup.py and its helpers import.
    imports: frozenset[str] = frozenset()
    #: The flags that setup.py and its helpers look for on the command line.
    flags: frozenset[str] = frozenset()
    #: The environment variables that setup.py itself looks up by a literal name.
    variables: frozenset[str] = frozenset()
    #: The keyword arguments of setup(); None if some cannot be seen.
    arguments: Mapping[str, object] | None = field(default_factory=dict)
    #: The names that setup() chooses among, as in `name="pkg" if with_ops else "pkg-lite"`.
    possible_names: frozenset[str] = frozenset()
    #: The compiled modules that setup.py and its helpers name outright, as in `CUDAExtension("pkg._C", ...)`.
    extensions: frozenset[str] = frozenset()
    #: The variables from which setup.py takes its archs.
    arch_variables: tuple[ArchVariable, ...] = ()


def read_setup_py(path: Path) -> SetupPy:
    if not path.is_file():
        return SetupPy()
    limits.check_packaging_file(path)
    module, text = parse_python(path), path.read_text("utf-8", "replace")
    if module is None:  # It may be written for a newer Python than ours.
        words = frozenset(re.findall(r"[\w.-]+", re.sub(r"#.*", "", text)))
        flags = frozenset(filter(_FLAG.fullmatch, words))
        return SetupPy(words, words, flags=flags, variables=words & variables_read(text), arguments=None)
    nodes = [node for tree in _with_helpers(module, path.parent) for node in ast.walk(tree)]
    words = frozenset(_words(nodes))
    variables = words & variables_read(text)  # Not those in comments.
    return SetupPy(
        words=words,
        imports=frozenset(name.partition(".")[0] for node in nodes for name in _imports(node)),
        flags=frozenset(_flags(nodes)),
        variables=variables,
        arguments=_setup_arguments(module),
        possible_names=_possible_names(module),
        extensions=frozenset(_extensions(nodes)),
        arch_variables=tuple(arch_variables(module, variables)),
    )


def variables_read(text: str) -> set[str]:
    """The environment variables that Python code looks up by a literal name."""
    return {match[1] or match[2] for match in _VARIABLE_READ.finditer(text)}


def parse_python(path: Path) -> ast.Module | None:
    """The file's syntax tree; None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # The last two for deep nesting.
        return None


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module:
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return []


def _with_helpers(module: ast.Module, folder: Path) -> list[ast.Module]:
    """The syntax trees of setup.py and of the project's own modules that it imports, directly or indirectly."""
    found, seen = [(module, folder)], {folder / "versioneer.py"}  # versioneer is skipped: its flags are git's.
    for importer, home in found:
        for node in ast.walk(importer):
            base = home if getattr(node, "level", 0) else folder
            stems = [base / name.replace(".", "/") for name in _imports(node)]
            for file in (file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py")):
                if file not in seen and len(seen) < _MAX_HELPERS and is_readable(file):
                    seen.add(file)
                    if helper := parse_python(file):
                        found.append((helper, file.parent))
    return [tree for tree, _ in found]


def is_readable(file: Path) -> bool:
    """Whether this is a file, and small enough to parse."""
    return os.path.isfile(file) and file.stat().st_size <= limits.PACKAGING_FILE_BYTES


def _function_name(call: ast.Call) -> str:
    return str(getattr(call.func, "id", getattr(call.func, "attr", "")))


def _words(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.keyword) and node.arg == "optional":
            yield node.arg
        for name in _imports(node):
            yield from name.split(".")


def _flags(nodes: list[ast.AST]) -> Iterator[str]:
    """The flags that setup.py tests, as in `"--x" in sys.argv` or `has_flag("--x")`; not compiler flags in lists."""
    for node in nodes:
        candidates: list[ast.expr] = []
        if isinstance(node, ast.Compare):
            candidates = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and _function_name(node) not in ("append", "insert", "startswith"):
            candidates = node.args[:1]
        for item in candidates:
            if isinstance(item, ast.Constant) and isinstance(item.value, str) and _FLAG.fullmatch(item.value):
                yield item.value


def _extensions(nodes: list[ast.AST]) -> Iterator[str]:
    for call in (node for node in nodes if isinstance(node, ast.Call) and _function_name(node).endswith("Extension")):
        names = [*call.args[:1], *(item.value for item in call.keywords if item.arg == "name")]
        yield from (item.value for item in names if isinstance(item, ast.Constant) and isinstance(item.value, str))


def _setup_calls(module: ast.Module) -> list[ast.Call]:
    return [node for node in ast.walk(module) if isinstance(node, ast.Call) and _function_name(node) == "setup"]


def _possible_names(module: ast.Module) -> frozenset[str]:
    """Every value that the `name` of setup() can have. Empty if one of them is computed."""
    nodes = [item.value for call in _setup_calls(module) for item in call.keywords if item.arg == "name"]
    for node in nodes:  # The list grows meanwhile.
        nodes += [node.body, node.orelse] if isinstance(node, ast.IfExp) else []
    values = [_literal(node, module) for node in nodes if not isinstance(node, ast.IfExp)]
    return frozenset(map(str, values)) if all(isinstance(value, str) for value in values) else frozenset()


def _setup_arguments(module: ast.Module) -> dict[str, object] | None:
    calls = _setup_calls(module)
    if len(calls) != 1 or any(keyword.arg is None for keyword in calls[0].keywords):
        return None
    return {str(keyword.arg): _literal(keyword.value, module) for keyword in calls[0].keywords}


def _literal(node: ast.expr, module: ast.Module) -> object:
    """The value of a literal, or of a name that is bound once to a constant; else `Computed`."""
    if isinstance(node, ast.Name):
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
    except (ValueError, TypeError, RecursionError):
        return Computed
