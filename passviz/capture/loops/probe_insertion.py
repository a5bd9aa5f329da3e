"""Compiles a pass's source with a probe around each loop. Lines and behaviour stay the same."""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from types import CodeType
from typing import Any

from passviz.capture.loops.loop_sites import (
    LOOPS,
    SCOPES,
    LoopSite,
    bounds_of,
    own_nodes,
    site_of,
    worklist_of,
)

SLOT = "the loop probe goes here"


def compile_probed(source: str, path: str) -> CodeType:
    """Compile a file with probes. The result has only the functions that contain one."""
    tree = ast.parse(source)
    _Prober(source, path).probe_within(tree)
    return compile(tree, path, "exec", dont_inherit=True)


class _Prober:
    """Inserts the probes. Walking a whole syntax tree is slow, so a text search narrows it down."""

    def __init__(self, source: str, path: str) -> None:
        self._path = path
        lines = list(enumerate(source.split("\n"), 1))
        self._loops = [n for n, line in lines if line.lstrip().startswith(("for", "while"))]
        self._yields = [n for n, line in lines if "yield" in line]

    def probe_within(self, parent: Any, function: str = "", nested: bool = False) -> bool:
        """Probe the loops below `parent`, and return whether it contains any probe afterwards.
        Loops are probed only inside a plain function, whose name is `function`."""
        if isinstance(parent, SCOPES):
            plain = isinstance(parent, ast.FunctionDef) and not self._is_generator(parent)
            function = getattr(parent, "name", "") if plain else ""
        nested |= isinstance(parent, (ast.FunctionDef, ast.AsyncFunctionDef))
        found = False
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            block = getattr(parent, field, [])
            for index, inner in enumerate(block):
                site = site_of(inner, self._path) if function and isinstance(inner, LOOPS) else None
                holds = _spans(inner, self._loops) and self.probe_within(inner, function, nested)
                found |= holds or site is not None
                if site:
                    block[index] = _probed(inner, site._replace(function=function))
                elif not (holds or nested) and isinstance(inner, (ast.FunctionDef, ast.ClassDef)):
                    block[index] = ast.copy_location(ast.Pass(), inner)
        return found

    def _is_generator(self, function: ast.FunctionDef) -> bool:
        """Return whether a function yields. Its loops would stay open while other code runs."""
        return _spans(function, self._yields) and any(
            isinstance(node, (ast.Yield, ast.YieldFrom)) for node in own_nodes(function, SCOPES)
        )


def _spans(node: Any, lines: list[int]) -> bool:
    if isinstance(node, ast.match_case):
        return True
    return bisect_left(lines, node.lineno) < bisect_right(lines, node.end_lineno)


def _probed(loop: ast.For | ast.While, site: LoopSite) -> ast.stmt:
    def located(node: ast.AST) -> Any:
        line, column = loop.lineno, loop.col_offset
        vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
        return node

    def probe(method: str, *args: ast.expr) -> Any:
        function = located(ast.Attribute(located(ast.Constant(SLOT)), method, ast.Load()))
        return located(ast.Call(function, list(args), []))

    def statement(call: ast.expr) -> Any:
        return located(ast.Expr(call))

    if isinstance(loop, ast.For):
        loop.iter = probe("over", loop.iter)
    else:
        worklist, bounds = worklist_of(loop), bounds_of(loop)

        class Bounds(ast.NodeTransformer):
            def visit_Compare(self, node: ast.Compare) -> ast.expr:
                ends = next((ends for bound, ends in bounds if bound is node), None)
                return node if ends is None else probe("bound", node, located(ast.Constant(ends)))

        Bounds().visit(loop)
        pending = [located(ast.Name(worklist[0], ast.Load()))] if worklist else []
        # The turn begins before the test, which may be where the work is done.
        again = probe("again", located(ast.Constant(isinstance(loop.test, ast.Call))), *pending)
        loop.test = located(ast.BoolOp(ast.And(), [again, loop.test]))
        if site.retries:
            loop.body.insert(0, statement(probe("body")))
    facts: Any = tuple(site)
    enter = statement(probe("enter", located(ast.Constant(facts))))
    reraise = [statement(probe("abort")), located(ast.Raise())]
    handler = located(ast.ExceptHandler(None, None, reraise))
    guarded = located(ast.Try([loop], [handler], [], [statement(probe("leave"))]))
    # `enter` is outside the `try`, because a debugger can quit on this line before it has run.
    return located(ast.If(located(ast.Constant(True)), [enter, guarded], []))
