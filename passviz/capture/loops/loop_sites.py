"""What a loop's source says of it: whether it repeats, what bounds it, and its worklist."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

# A loop over these is part of one edit, never a series of them.
_OPERANDS = frozenset({"users", "args", "kwargs", "all_input_nodes", "shape", "meta"})
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)


class LoopSite(NamedTuple):
    """What the source says of a loop. Whether it is a fixpoint shows only as it runs."""

    path: str
    line: int
    repeats: bool  # `while`, or a count that can end early or whose index is unused
    limited: bool  # it has a bound on its turns as well as another way out
    blind: bool  # its turns do not depend on an index
    takes: int | None = None  # for a worklist, the end that it takes from
    counts: bool = False  # its bound is a counter of its own
    retries: bool = False  # it tries the same thing until that fails, and walks along nothing
    function: str = ""  # the one that it is in


def own_nodes(root: ast.AST, barriers: tuple[type, ...]) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(root))
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, barriers):
            pending += ast.iter_child_nodes(node)


def site_of(loop: ast.For | ast.While, path: str) -> LoopSite | None:
    if isinstance(loop, ast.While):
        worklist = worklist_of(loop)
        takes = worklist[1] if worklist else None
        counts = bool(bounds_of(loop))
        retries = not worklist and _is_flag(loop.test, bounds_of(loop)) and not _has_cursor(loop)
        return LoopSite(path, loop.lineno, True, counts, True, takes, counts, retries)
    attributes = {node.attr for node in ast.walk(loop.iter) if isinstance(node, ast.Attribute)}
    if attributes & _OPERANDS and "nodes" not in attributes:
        return None
    callee = loop.iter.func if isinstance(loop.iter, ast.Call) else None
    if getattr(callee, "id", getattr(callee, "attr", "")) not in ("range", "count", "repeat"):
        return LoopSite(path, loop.lineno, False, False, False)
    leaves = any(isinstance(node, ast.Break) for node in own_nodes(loop, SCOPES + LOOPS))
    leaves |= any(isinstance(node, ast.Return) for node in own_nodes(loop, SCOPES))
    index = _names(loop.target)
    indexes = any(
        isinstance(node, ast.Subscript) and index & _names(node.slice) for node in ast.walk(loop)
    )
    blind = not any(index & _names(statement) for statement in loop.body)
    return LoopSite(path, loop.lineno, blind or (leaves and not indexes), leaves, blind)


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def bounds_of(loop: ast.While) -> list[tuple[ast.Compare, bool]]:
    """The comparisons of a counter that end the loop, each with the value at which it does."""
    nodes = list(own_nodes(loop, SCOPES + LOOPS))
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
    nodes = list(own_nodes(loop, SCOPES))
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


def worklist_of(loop: ast.While) -> tuple[str, int] | None:
    """The name that the loop tests, takes from and adds to, and the index that it takes."""
    tested = _names(loop.test)
    taken: dict[str, int] = {}
    refilled = set()
    for node in own_nodes(loop, SCOPES):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "pop" | "popleft" as how), args):
                taken[name] = 0 if how == "popleft" or args else -1
            case ast.Call(ast.Attribute(ast.Name(name))) | ast.AugAssign(ast.Name(name)):
                refilled.add(name)
    return next(((name, end) for name, end in taken.items() if name in tested & refilled), None)
