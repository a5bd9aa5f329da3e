"""Compiles a pass's source with a probe around each loop. Lines and behaviour stay the same."""

from __future__ import annotations

import ast
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

SLOT = "the loop probe goes here"

# A loop over these is part of one edit, never a series of them.
_OPERANDS = frozenset({"users", "args", "kwargs", "all_input_nodes", "shape", "meta"})
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.While)


class Site(NamedTuple):
    """What the source says of a loop. Whether it is a fixpoint shows only as it runs."""

    path: str
    line: int
    repeats: bool  # `while`, or a count that can end early or whose index is unused
    limited: bool  # it has a bound on its turns as well as another way out
    blind: bool  # its turns do not depend on an index
    takes: int | None = None  # for a worklist, the end that it takes from
    counts: bool = False  # its bound is a counter of its own
    retries: bool = False  # it tries the same thing until that fails, and walks along nothing


def compile_probed(source: str, path: str) -> CodeType:
    """Only the functions that hold a probe are in it."""
    tree = ast.parse(source)
    _Prober(source, path).probe_within(tree)
    return compile(tree, path, "exec", dont_inherit=True)


class _Prober:
    """Walking a whole syntax tree is slow, so the text says where it is worth looking."""

    def __init__(self, source: str, path: str) -> None:
        self._path = path
        lines = list(enumerate(source.split("\n"), 1))
        self._loops = [n for n, line in lines if line.lstrip().startswith(("for", "while"))]
        self._yields = [n for n, line in lines if "yield" in line]

    def probe_within(self, parent: Any, probing: bool = False, nested: bool = False) -> bool:
        """True if it holds any probe afterwards."""
        if isinstance(parent, _SCOPES):
            probing = isinstance(parent, ast.FunctionDef) and not self._is_generator(parent)
        nested |= isinstance(parent, (ast.FunctionDef, ast.AsyncFunctionDef))
        found = False
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            block = getattr(parent, field, [])
            for index, inner in enumerate(block):
                site = _site(inner, self._path) if probing and isinstance(inner, _LOOPS) else None
                holds = _spans(inner, self._loops) and self.probe_within(inner, probing, nested)
                found |= holds or site is not None
                if site:
                    block[index] = _probed(inner, site)
                elif not (holds or nested) and isinstance(inner, (ast.FunctionDef, ast.ClassDef)):
                    block[index] = ast.copy_location(ast.Pass(), inner)
        return found

    def _is_generator(self, function: ast.FunctionDef) -> bool:
        """A generator leaves its loops open while other code runs."""
        return _spans(function, self._yields) and any(
            isinstance(node, (ast.Yield, ast.YieldFrom)) for node in _own_nodes(function, _SCOPES)
        )


def _spans(node: Any, lines: list[int]) -> bool:
    if isinstance(node, ast.match_case):
        return True
    return bisect_left(lines, node.lineno) < bisect_right(lines, node.end_lineno)


def _own_nodes(root: ast.AST, barriers: tuple[type, ...]) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(root))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, barriers):
            pending += ast.iter_child_nodes(node)


def _site(loop: ast.For | ast.While, path: str) -> Site | None:
    if isinstance(loop, ast.While):
        worklist = _worklist(loop)
        takes = worklist[1] if worklist else None
        counts = bool(_bounds(loop))
        retries = not worklist and _is_flag(loop.test, _bounds(loop)) and not _has_cursor(loop)
        return Site(path, loop.lineno, True, counts, True, takes, counts, retries)
    attributes = {node.attr for node in ast.walk(loop.iter) if isinstance(node, ast.Attribute)}
    if attributes & _OPERANDS and "nodes" not in attributes:
        return None
    callee = loop.iter.func if isinstance(loop.iter, ast.Call) else None
    if getattr(callee, "id", getattr(callee, "attr", "")) not in ("range", "count", "repeat"):
        return Site(path, loop.lineno, False, False, False)
    leaves = any(isinstance(node, ast.Break) for node in _own_nodes(loop, _SCOPES + _LOOPS))
    leaves |= any(isinstance(node, ast.Return) for node in _own_nodes(loop, _SCOPES))
    index = _names(loop.target)
    indexes = any(
        isinstance(node, ast.Subscript) and index & _names(node.slice) for node in ast.walk(loop)
    )
    blind = not any(index & _names(statement) for statement in loop.body)
    return Site(path, loop.lineno, blind or (leaves and not indexes), leaves, blind)


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _bounds(loop: ast.While) -> list[tuple[ast.Compare, bool]]:
    """The comparisons of a counter that end the loop, each with the value at which it does."""
    nodes = list(_own_nodes(loop, _SCOPES + _LOOPS))
    counters = {
        ast.unparse(node.target)
        for node in nodes
        if isinstance(node, ast.AugAssign) and isinstance(node.op, (ast.Add, ast.Sub))
    }
    exits = [(loop.test, False)] + [
        (node.test, True)
        for node in nodes
        if isinstance(node, ast.If) and isinstance(node.body[-1], (ast.Break, ast.Return))
    ]
    return [
        (node, ends)
        for test, ends in exits
        for node in ast.walk(test)
        if isinstance(node, ast.Compare)
        and not counters.isdisjoint(map(ast.unparse, (node.left, *node.comparators)))
        # `changes == 0` asks whether a turn did anything.
        and not (isinstance(node.ops[0], ast.Eq) and ast.unparse(node.comparators[0]) == "0")
    ]


def _is_flag(test: ast.expr, bounds: list[tuple[ast.Compare, bool]]) -> bool:
    if isinstance(test, ast.BoolOp):
        parts = [part for part in test.values if all(part is not bound for bound, _ in bounds)]
        return bool(parts) and all(_is_flag(part, bounds) for part in parts)
    if isinstance(test, ast.UnaryOp):
        return _is_flag(test.operand, bounds)
    return isinstance(test, (ast.Constant, ast.Name, ast.Call))


def _has_cursor(loop: ast.While) -> bool:
    """True if a turn reads a variable and then moves it on, as in `node = node.args[0]`."""
    nodes = list(_own_nodes(loop, _SCOPES))
    first_read: dict[str, int] = {}
    first_set: dict[str, int] = {}
    for node in nodes:
        if isinstance(node, ast.Name):
            first = first_read if isinstance(node.ctx, ast.Load) else first_set
            first[node.id] = min(node.lineno, first.get(node.id, node.lineno))
    flags = _names(loop.test) if not isinstance(loop.test, ast.Call) else set()
    return any(
        name not in flags and first_read.get(name, first_set[name] + 1) <= first_set[name]
        for node in nodes
        if isinstance(node, ast.Assign) and not isinstance(node.value, (ast.Constant, ast.BoolOp))
        for name in (target.id for target in node.targets if isinstance(target, ast.Name))
    )


def _worklist(loop: ast.While) -> tuple[str, int] | None:
    """The name that the loop tests, takes from and adds to, and the index that it takes."""
    tested = _names(loop.test)
    taken: dict[str, int] = {}
    refilled = set()
    for node in _own_nodes(loop, _SCOPES):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "pop" | "popleft" as how), args):
                taken[name] = 0 if how == "popleft" or args else -1
            case ast.Call(ast.Attribute(ast.Name(name))) | ast.AugAssign(ast.Name(name)):
                refilled.add(name)
    return next(((name, end) for name, end in taken.items() if name in tested & refilled), None)


def _probed(loop: ast.For | ast.While, site: Site) -> ast.stmt:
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
        worklist, bounds = _worklist(loop), _bounds(loop)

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
    return located(ast.Try([enter, loop], [handler], [], [statement(probe("leave"))]))
