"""The instrumented places in a pass's source, and what static analysis knows about each."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from passviz.capture.loops.loop_probes import EDITING_NAMES

Kind = Literal[
    "outside",  # the pass as a whole, or a node of a retrace
    "function",
    "loop",
    "mark",  # after a loop, or before a `break`
    "test",  # of an `if`, a `while`, a `case` or a comprehension; also an `except`
    "item",  # what a comprehension yields, or the test of `a if b else c`
    "assign",
    "return",
    "do",  # a call made for its effect, or a `del`
    "log",  # a call that only logs
    "operand",  # of `and`, `or` and `not`; a statement with none of these has one
    "value",
]

_REPORTING = re.compile(
    r"(^|\.)_?(why|print|debug|info|warn(ing)?|log(_\w+)?|report\w*|ensures|requires)$"
)
_EXITS = (ast.Continue, ast.Break, ast.Return, ast.Raise)


@dataclass(eq=False)
class ConditionSite:
    """A place in a pass's source that calls a probe when it runs."""

    index: int
    kind: Kind
    path: str
    lines: tuple[int, int]
    text: str
    function: ConditionSite | None  # the enclosing function
    loops: tuple[ConditionSite, ...]  # the enclosing loops in that function
    guard: ConditionSite | None  # the innermost enclosing test

    # These three are keyed by a test's outcome.
    exits: dict[bool, str] = field(default_factory=dict)  # the early exit taken, such as "continue"
    skips: dict[bool, str] = field(default_factory=dict)  # the lines of work that are skipped
    works: dict[bool, bool] = field(default_factory=dict)  # whether the branch taken does work
    # A function's parameters, an assignment's targets or an operand's tested variable.
    names: frozenset[str] = frozenset()
    first_name: str = ""  # the first target of an unpacking, such as `ok, reason = check(node)`
    negated: bool = False  # an operand under an odd number of `not`
    constant: bool = False  # a return or an assignment that decides nothing itself
    operand: ConditionSite | None = None  # for a value, the operand that contains it
    is_base: bool = False  # a value that is evaluated only for its attribute or item
    is_clause: bool = False  # an `except` or a `case`, whose only outcome is that it is entered
    searches: bool = False  # a loop over a whole graph


OUTSIDE = ConditionSite(-1, "outside", "", (0, 0), "", None, (), None)


def describe_branches(site: ConditionSite, yes: Sequence[ast.stmt], no: Sequence[ast.stmt]) -> None:
    """Fill in `exits`, `skips` and `works` for a test whose branches are `yes` and `no`."""
    parameters = site.function.names if site.function else frozenset()
    for outcome, taken, other in ((True, yes, no), (False, no, yes)):
        chained = not outcome and len(taken) == 1 and isinstance(taken[0], ast.If)
        site.works[outcome] = _does_work(taken, parameters) and not chained
        if _leaves(taken, parameters):
            site.exits[outcome] = ast.unparse(taken[-1])
        elif _does_work(other, parameters) and not site.works[outcome]:
            first, last = other[0].lineno, other[-1].end_lineno
            site.skips[outcome] = f"line {first}" if first == last else f"lines {first} to {last}"


def is_inert(value: ast.expr | None, parameters: frozenset[str]) -> bool:
    """Return whether an expression only logs, or only returns what the pass was given."""
    match value:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("super")), name), args, keywords):
            forwarded = [*args, *(keyword.value for keyword in keywords)]
            same = (isinstance(a, ast.Constant) or ast.unparse(a) in parameters for a in forwarded)
            return name != "call" and all(same)
        case ast.Call(callee, args):
            if ast.unparse(callee).endswith("PassResult"):
                return all(is_inert(arg, parameters) for arg in args)
            return is_logging(value)
        case ast.Tuple(items) | ast.List(items):
            return all(is_inert(item, parameters) for item in items)
    return value is None or isinstance(value, ast.Constant | ast.Name | ast.JoinedStr)


def is_logging(call: ast.Call) -> bool:
    return bool(_REPORTING.search(ast.unparse(call.func)))


def tested_names(operand: ast.expr) -> frozenset[str]:
    """Return the variable that an operand tests directly, as in `ok` or `len(found) == 0`."""
    match operand:
        case ast.Name(name):
            return frozenset({name})
        case ast.Compare(inner, [_], [ast.Constant()]) | ast.Call(ast.Name("len"), [inner]):
            return tested_names(inner)
        case ast.Subscript(inner, ast.Constant()):
            return tested_names(inner)
    return frozenset()


def _leaves(block: Sequence[ast.stmt], parameters: frozenset[str]) -> bool:
    """Return whether a block exits early without editing the graph or computing a result."""
    if not block or not isinstance(block[-1], _EXITS):
        return False
    if isinstance(block[-1], ast.Return) and not is_inert(block[-1].value, parameters):
        return False
    return not any(_edits(node) for statement in block for node in ast.walk(statement))


def _edits(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in EDITING_NAMES


def _does_work(block: Sequence[ast.stmt], parameters: frozenset[str]) -> bool:
    return any(_is_work(node, parameters) for statement in block for node in ast.walk(statement))


def _is_work(node: ast.AST, parameters: frozenset[str]) -> bool:
    match node:
        case ast.Return(ast.Constant(value)) | ast.Assign(_, ast.Constant(True as value)):
            return bool(value)
        case ast.Return(value) | ast.Expr(value):
            return not is_inert(value, parameters)
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return True
        case ast.Assign([ast.Name("op" | "target" as name)]):
            return name in parameters  # a handler replaces the op and forwards the node
        case ast.AugAssign(value=ast.Call()):
            return True
    return _edits(node)
