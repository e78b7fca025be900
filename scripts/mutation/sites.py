"""Find the checks in a source file, and put each behind a switch."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path

#: A statement that holds one of these names reports something.
_REPORTS = {"Finding", "Unresolved", "finding", "failures", "_crash"}
_LISTS = ("faults", "findings", "invalid", "untested")
_CHECKER = re.compile(r"_?(require|refuse|expect|check)(_|$)|compare$")
# Through files, so that it works in every process that a test starts, whatever its variables.
_SWITCH = """
def _removed(number, reached=True):
    try:
        with open({reached!r}, "a") as stream:
            stream.write(f"{{number}} " if reached else "")
        with open({removed!r}) as stream:
            return stream.read() == str(number)
    except OSError:
        return False
"""
_AROUND_CALL = """
if not _removed({0}, reached=False):
    try:
        pass
    except Exception:
        _removed({0})
        raise
"""


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    #: Its function and its code, which outlast edits elsewhere in the file.
    text: str
    #: The cause codes that are written nearest to it: in its statement, else its function, else its file.
    codes: list[str]


def instrument(root: Path, file: str, sites: list[Site], known: set[str]) -> None:
    """Rewrite the file. Its checks are appended to `sites`, and their places in that list are their numbers.

    `known` are all the cause codes.
    """
    tree = ast.parse((root / file).read_text(encoding="utf-8"))
    _Switches(file, tree, sites, known).visit(tree)
    start = next((at for at, node in enumerate(tree.body) if not _must_come_first(node)), len(tree.body))
    tree.body[start:start] = ast.parse(_SWITCH.format(reached=f"{root}/reached", removed=f"{root}/removed")).body
    (root / file).write_text(ast.unparse(ast.fix_missing_locations(tree)), encoding="utf-8")


class _Switches(ast.NodeTransformer):
    """A check is a `raise`, a statement that reports a finding, a call of a checker, or one `or` of their guard."""

    def __init__(self, file: str, tree: ast.Module, sites: list[Site], known: set[str]) -> None:
        self.file, self.tree, self.sites, self.known = file, tree, sites, known
        self.function = ast.parse("def module(): ...").body[0]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, self.function = self.function, node
        self.generic_visit(node)
        self.function = outer
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        guarded = any(map(self._is_check, node.body))
        if guarded and isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.Or):
            node.test.values = [ast.BoolOp(ast.And(), [part, self._kept(part)]) for part in node.test.values]
        return self.generic_visit(node)

    def visit(self, node: ast.AST) -> ast.AST:
        if not self._is_check(node):
            return super().visit(node)
        kept = self._kept(node)
        if _calls_checker(node):  # Nearly every test passes through it. It is reached only when it objects.
            switch = ast.parse(_AROUND_CALL.format(len(self.sites) - 1)).body[0]
            switch.body[0].body = [node]
            return switch
        return ast.If(kept, [node], [ast.Return()] if isinstance(node, ast.Return) and self._may_be_silent() else [])

    def _is_check(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Raise):
            return node.exc is not None
        reports = any(_name(item) in _REPORTS for item in ast.walk(node))
        if isinstance(node, ast.Return):  # Where there must be an answer, the last one only words it.
            return reports and (self._may_be_silent() or node is not self.function.body[-1])
        if isinstance(node, ast.Assign):
            return isinstance(node.targets[0], ast.Subscript) and "_crash" in map(_name, ast.walk(node))
        if not isinstance(node, ast.Expr):
            return False
        callee = getattr(node.value, "func", None)
        return reports or _calls_checker(node) or (_name(callee) == "append" and _name(callee.value) in _LISTS)

    def _may_be_silent(self) -> bool:
        return ast.unparse(self.function.returns or ast.Name("")).endswith("| None")

    def _kept(self, node: ast.AST) -> ast.expr:
        text = f"{self.function.name}: {ast.unparse(node)}"
        while any((site.file, site.text) == (self.file, text) for site in self.sites):
            text += " (again)"
        around = (node, self.function, self.tree)
        written = ({item.value for item in ast.walk(part) if isinstance(item, ast.Constant)} for part in around)
        codes = next(filter(None, (self.known & values for values in written)), ())
        self.sites.append(Site(self.file, node.lineno, text, sorted(codes)))
        return ast.parse(f"not _removed({len(self.sites) - 1})", mode="eval").body


def _calls_checker(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and bool(_CHECKER.match(_name(getattr(node.value, "func", None))))


def _name(node: ast.AST | None) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _must_come_first(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
