"""The places in a pass's source that report as they run, and what the source says of each."""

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
    "log",  # a call that only reports
    "operand",  # of `and`, `or` and `not`; a statement with none of these has one
    "value",
]

_REPORTING = re.compile(
    r"(^|\.)_?(why|print|debug|info|warn(ing)?|log(_\w+)?|report\w*|ensures|requires)$"
)
_EXITS = (ast.Continue, ast.Break, ast.Return, ast.Raise)


@dataclass(eq=False)
class ConditionSite:
    """A place in a pass's source that reports as it runs."""

    index: int
    kind: Kind
    path: str
    lines: tuple[int, int]
    text: str
    function: ConditionSite | None  # the one around it
    loops: tuple[ConditionSite, ...]  # those around it, within that function
    guard: ConditionSite | None  # the innermost test that it lies under

    exits: dict[bool, str] = field(default_factory=dict)  # by a test's outcome: "continue"
    skips: dict[bool, str] = field(default_factory=dict)  # by outcome: the work passed over
    works: dict[bool, bool] = field(default_factory=dict)  # by outcome: whether work follows
    names: frozenset[str] = frozenset()  # a function's parameters; bound by an assignment; tested
    first_name: str = ""  # of an assignment that unpacks, such as `ok, reason = check(node)`
    negated: bool = False  # an operand under an odd number of `not`
    constant: bool = False  # a return or an assignment that decides nothing itself
    operand: ConditionSite | None = None  # that a value is part of
    is_base: bool = False  # a value that is only there for its attribute or item
    searches: bool = False  # a loop over a whole graph


OUTSIDE = ConditionSite(-1, "outside", "", (0, 0), "", None, (), None)


def describe_branches(site: ConditionSite, yes: Sequence[ast.stmt], no: Sequence[ast.stmt]) -> None:
    given = site.function.names if site.function else frozenset()
    for outcome, taken, other in ((True, yes, no), (False, no, yes)):
        chained = not outcome and len(taken) == 1 and isinstance(taken[0], ast.If)
        site.works[outcome] = _does_work(taken, given) and not chained
        if _leaves(taken, given):
            site.exits[outcome] = ast.unparse(taken[-1])
        elif _does_work(other, given) and not site.works[outcome]:
            first, last = other[0].lineno, other[-1].end_lineno
            site.skips[outcome] = f"line {first}" if first == last else f"lines {first} to {last}"


def is_idle(value: ast.expr | None, given: frozenset[str]) -> bool:
    """True for what only logs, or hands back what the pass was given."""
    match value:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("super")), name), args, keywords):
            handed = [*args, *(keyword.value for keyword in keywords)]
            same = (isinstance(a, ast.Constant) or ast.unparse(a) in given for a in handed)
            return name != "call" and all(same)
        case ast.Call(callee, args):
            if ast.unparse(callee).endswith("PassResult"):
                return all(is_idle(arg, given) for arg in args)
            return is_logging(value)
        case ast.Tuple(items) | ast.List(items):
            return all(is_idle(item, given) for item in items)
    return value is None or isinstance(value, ast.Constant | ast.Name | ast.JoinedStr)


def is_logging(call: ast.Call) -> bool:
    return bool(_REPORTING.search(ast.unparse(call.func)))


def tested_names(operand: ast.expr) -> frozenset[str]:
    """The variable that an operand merely reads out: `ok`, `found is None`, `len(found) == 0`."""
    match operand:
        case ast.Name(name):
            return frozenset({name})
        case ast.Compare(inner, [_], [ast.Constant()]) | ast.Call(ast.Name("len"), [inner]):
            return tested_names(inner)
        case ast.Subscript(inner, ast.Constant()):
            return tested_names(inner)
    return frozenset()


def _leaves(block: Sequence[ast.stmt], given: frozenset[str]) -> bool:
    if not block or not isinstance(block[-1], _EXITS):
        return False
    if isinstance(block[-1], ast.Return) and not is_idle(block[-1].value, given):
        return False
    return not any(_edits(node) for statement in block for node in ast.walk(statement))


def _edits(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in EDITING_NAMES


def _does_work(block: Sequence[ast.stmt], given: frozenset[str]) -> bool:
    return any(_is_work(node, given) for statement in block for node in ast.walk(statement))


def _is_work(node: ast.AST, given: frozenset[str]) -> bool:
    match node:
        case ast.Return(ast.Constant(value)) | ast.Assign(_, ast.Constant(True as value)):
            return bool(value)
        case ast.Return(value) | ast.Expr(value):
            return not is_idle(value, given)
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return True
        case ast.Assign([ast.Name("op" | "target" as name)]):
            return name in given  # a handler swaps the op, and hands the node on
        case ast.AugAssign(value=ast.Call()):
            return True
    return _edits(node)
