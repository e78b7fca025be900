"""Find the variables from which a setup.py takes its list of archs, and the spelling that it expects."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Iterable, Iterator, Sequence

#: The name of a variable of a project's own that is about archs.
ARCH_VARIABLE = re.compile(r"^(?!TORCH_CUDA_ARCH_LIST$)\w*(ARCH(S|ITECTURES?|_LIST)?$|COMPUTE_CAP)")
#: ARCH alone may well mean the processor's, or AMD's.
_ABOUT_NVIDIA = re.compile(r"CUDA|NVCC|COMPUTE_CAP|(^|_)SM_")
_SEPARATORS = (";", ",", " ")


@dataclass(frozen=True)
class ArchVariable:
    name: str
    separator: str
    #: It spells an arch as 8.6, and not as 86.
    is_dotted: bool

    def value_for(self, capabilities: Iterable[tuple[int, int]]) -> str:
        dot = "." if self.is_dotted else ""
        return self.separator.join(f"{major}{dot}{minor}" for major, minor in sorted(set(capabilities)))


def cuda_arch_names(variables: Iterable[str]) -> list[str]:
    """Those of `variables` whose names say that they hold NVIDIA's archs."""
    return sorted(item for item in variables if ARCH_VARIABLE.search(item) and _ABOUT_NVIDIA.search(item))


def arch_variables(module: ast.Module, variables: Iterable[str]) -> Iterator[ArchVariable]:
    """Those of `variables` that list archs, have no default, and that setup.py is seen to split and to parse."""
    nodes = list(ast.walk(module))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for name in cuda_arch_names(variables):
        if any(_gives_default(call, name) for call in calls):
            continue
        holders = _holders(name, nodes)
        uses = [(_called(call), call) for call in calls if _mentions(_subject(call), name, holders)]
        split_at = {text for called, call in uses if called == "split" for text in _separators(call, nodes)}
        parsers = {called for called, _ in uses} & {"float", "int"}
        separator = next((text for text in _SEPARATORS if text in split_at), None)
        if separator and parsers:
            yield ArchVariable(name, separator, is_dotted="float" in parsers or _looks_for_dots(uses))


def _gives_default(call: ast.Call, variable: str) -> bool:
    """Whether the call is like `getenv(variable, "80;90")`. Such a list is the project's own choice."""
    values = [getattr(item, "value", item) for item in call.args]
    return len(values) == 2 and values[0] == variable and bool(values[1])


def _holders(variable: str, nodes: Sequence[ast.AST]) -> set[str]:
    """The Python names that the variable's value, or a part of it, can reach."""
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    flows: list[tuple[ast.AST, str]] = []
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            flows += [(node.value, item.id) for item in targets if isinstance(item, ast.Name)]
        elif isinstance(node, (ast.For, ast.comprehension)) and isinstance(node.target, ast.Name):
            flows.append((node.iter, node.target.id))
        elif isinstance(node, ast.Call) and _called(node) in functions:
            flows += zip(node.args, (item.arg for item in functions[_called(node)].args.args))
    holders: set[str] = set()
    while more := {name for value, name in flows if name not in holders and _mentions(value, variable, holders)}:
        holders |= more
    return holders


def _mentions(expression: ast.AST, variable: str, holders: set[str]) -> bool:
    return any(
        node.id in holders if isinstance(node, ast.Name) else isinstance(node, ast.Constant) and node.value == variable
        for node in ast.walk(expression)
    )


def _called(call: ast.Call) -> str:
    """The name of the function that is called, or that `map` is given."""
    function = call.args[0] if getattr(call.func, "id", "") == "map" and call.args else call.func
    return str(getattr(function, "id", getattr(function, "attr", "")))


def _subject(call: ast.Call) -> ast.AST:
    """What a call works on: a method's object, or else all of it."""
    return call.func.value if isinstance(call.func, ast.Attribute) else call


def _separators(split: ast.Call, nodes: Sequence[ast.AST]) -> list[object]:
    """The separator of a call of `split`: a literal, or the literals that are assigned to its name."""
    if not split.args:
        return [" "]
    name = getattr(split.args[0], "id", None)
    bound = [x.value for x in nodes if isinstance(x, ast.Assign) and name and getattr(x.targets[0], "id", "") == name]
    return [item.value for item in (split.args[0], *bound) if isinstance(item, ast.Constant)]


def _looks_for_dots(uses: Sequence[tuple[str, ast.Call]]) -> bool:
    """Whether the value is split at a dot, or has its dots removed, before `int` sees it."""
    searches = (call for called, call in uses if called in ("split", "partition", "replace") and call.args)
    return any(getattr(call.args[0], "value", None) == "." for call in searches)
