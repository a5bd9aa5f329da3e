"""Estimates how much of a pattern a graph contains, looking past the first difference.

The real matcher stops at that difference. The estimate is used only to rank patterns and to decide
which attempts involve a node. The reasons shown always come from the real matcher.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from torch import fx
from torch._inductor import pattern_matcher as pm

Op = Any  # a part of a pattern that stands for one node, such as a `CallFunction`
Pairs = dict[Op, fx.Node]

_DIFFERENCES = 2  # how many ops may be extra, missing or different on the path to one input


def is_op(part: Any) -> bool:
    return isinstance(part, pm._TargetExpr)


def same_op(op: Op, node: Any) -> bool:
    return bool(op._match_fns(node))


def ops_in(part: Any) -> list[Op]:
    """Return the top-level ops of a pattern, or of one argument in a pattern."""
    if isinstance(part, list | tuple):
        return [op for each in part for op in ops_in(each)]
    if isinstance(part, pm.MultiOutputPattern):
        return ops_in(part.outputs)
    if isinstance(part, pm.ListOf | pm.RepeatedExpr):
        return ops_in(part.pattern if isinstance(part, pm.ListOf) else part.inner_pattern)
    return [part] if is_op(part) else []


def inputs_of(op: Op) -> list[Op]:
    return ops_in([*getattr(op, "args", ()), *getattr(op, "kwargs", {}).values()])


class PatternShape:
    """The ops of one pattern, and the edges between them."""

    def __init__(self, pattern: Any) -> None:
        self.outputs = ops_in(pattern)
        self.ops = _reachable(self.outputs)

    @cached_property
    def first_ops(self) -> list[Op]:
        """The ops that compute the first output. The rest of a training pattern is gradients."""
        return _reachable(self.outputs[:1])

    @cached_property
    def users_of(self) -> dict[Op, list[Op]]:
        users_of: dict[Op, list[Op]] = {op: [] for op in self.ops}
        for op in self.ops:
            for each in dict.fromkeys(inputs_of(op)):
                users_of[each].append(op)
        return users_of

    def closeness(self, pairs: Pairs) -> int:
        """Score a partial match: +1 per matched op, -1 per op that is missing or shared."""
        lacking = sum(op not in pairs for op in self.first_ops)
        inner = ((op, node) for op, node in pairs.items() if op not in self.outputs)
        shared = sum(op.users not in (pm.MULTIPLE, len(node.users)) for op, node in inner)
        return len(pairs) - lacking - shared

    def ends(self, node: fx.Node) -> Iterator[tuple[Op, fx.Node]]:
        """Yield where a match through the node would end.

        Start at each pattern op that equals the node's, and follow users for as long as the graph
        agrees with the pattern.
        """
        pending = [(op, node) for op in self.ops if same_op(op, node)]
        seen = set(pending)
        while pending:
            op, current = pending.pop()
            onward = [(r, u) for r in self.users_of[op] for u in current.users if same_op(r, u)]
            if op in self.outputs or not onward:
                yield op, current
            pending += [each for each in onward if each not in seen]
            seen.update(onward)


class Aligner:
    """Pairs a pattern's ops with a graph's nodes.

    It caches, so replace it when the graph changes.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[Op, fx.Node, int], Pairs] = {}

    def pairs(self, op: Op, node: fx.Node, slack: int = _DIFFERENCES) -> Pairs:
        key = op, node, slack
        if key not in self._known:
            options: list[Pairs] = [{}]
            if same_op(op, node):
                options.append(self._of_arguments(op, node, slack) | {op: node})
            elif slack:
                options.append(self._of_arguments(op, node, slack - 1))
                options += [self.pairs(op, each, slack - 1) for each in node.all_input_nodes]
                options += [self.pairs(each, node, slack - 1) for each in inputs_of(op)]
            self._known[key] = max(options, key=len)
        return self._known[key]

    def _of_arguments(self, op: Op, node: fx.Node, slack: int) -> Pairs:
        wanted, named = getattr(op, "args", ()), getattr(op, "kwargs", {})
        orders = [node.args, node.args[::-1]] if len(wanted) == 2 else [node.args]
        found = max((self._of_parts(wanted, given, slack) for given in orders), key=len)
        return found | self._of_parts([*named.values()], [*map(node.kwargs.get, named)], slack)

    def _of_parts(self, wanted: Iterable[Any], given: Iterable[Any], slack: int) -> Pairs:
        found: Pairs = {}
        for part, value in zip(wanted, given, strict=False):
            if isinstance(value, list | tuple):
                parts = part if isinstance(part, list | tuple) else ops_in(part) * len(value)
                found = self._of_parts(parts, value, slack) | found
            elif isinstance(value, fx.Node) and (ops := ops_in(part)):
                found = self.pairs(ops[0], value, slack) | found
        return found


def _reachable(ops: list[Op]) -> list[Op]:
    found = list(dict.fromkeys(ops))
    for op in found:
        found += [each for each in dict.fromkeys(inputs_of(op)) if each not in found]
    return found
