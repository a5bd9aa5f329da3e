"""Reads from a loop's source whether it repeats, what bounds it, and which worklist it has."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

# A loop over one of these attributes is part of one edit, and never a series of edits.
_OPERANDS = frozenset({"users", "args", "kwargs", "all_input_nodes", "shape", "meta"})
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOPS = (ast.For, ast.While)


class LoopSite(NamedTuple):
    """The static facts about a loop. Whether it is a fixpoint loop is known only once it has
    run."""

    path: str
    line: int
    repeats: bool  # it is a `while` loop, or a counted loop that can end early or ignores its index
    limited: bool  # its number of turns is bounded, and it can also end early
    ignores_index: bool  # its turns do not depend on an index
    takes: int | None = None  # for a worklist, the index that it pops
    counts: bool = False  # it is a `while` loop that is bounded by a counter
    retries: bool = False  # it repeats the same attempt until that fails, and advances no cursor
    function: str = ""  # the name of the function that contains it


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
    ignores_index = not any(index & _names(statement) for statement in loop.body)
    return LoopSite(
        path, loop.lineno, ignores_index or (leaves and not indexes), leaves, ignores_index
    )


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def bounds_of(loop: ast.While) -> list[tuple[ast.Compare, bool]]:
    """Return the comparisons of a counter that end the loop, each with the result that ends it."""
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
        # `changes == 0` tests whether a turn did anything, and is not a bound.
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
    """Return whether a turn reads a variable and then advances it, as in `node = node.args[0]`."""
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
    """Return the name of the list that the loop tests, pops and refills, and the index it pops."""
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
