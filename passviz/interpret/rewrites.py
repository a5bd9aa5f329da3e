"""Rebuilds the graph as it stood after each rewrite of a pass, once the pass has ended.

Copying the graph after every rewrite would take quadratic time. Instead only the edited nodes are
kept, and the recorder's deltas are applied to the graph that the pass started from.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import fx

from passviz.capture.observer import LivePart, Observer
from passviz.capture.snapshots.constants import version_of
from passviz.interpret.frozen import BrokenGraph, FrozenGraph, Op, runnable_order
from passviz.trace import Node
from passviz.trace.graph import Order


class _Version(NamedTuple):
    """A node at one moment. The nodes or Ops in `op`'s arguments only mark where `inputs` go."""

    op: Op
    inputs: tuple[Any, ...]  # node ids, in operand order
    node: Node | None = None  # what the recorder wrote for it
    held_version: int | None = None  # of its weight, to detect a later write


class EditedNodes(Observer):
    """Keeps the live form of each node that the recorder describes during a step."""

    def __init__(self) -> None:
        self._versions: dict[int, _Version] = {}  # by the identity of the recorder's Node

    def node_described(self, node: Node, live: fx.Node, held: Any) -> None:
        facts = (live.op, live.target, live.args, live.kwargs, (), dict(live.meta), held)
        op = Op(node.id, live.name, *facts)
        self._versions[id(node)] = _Version(op, node.inputs, node, version_of(held))

    def take(self, parts: Sequence[LivePart], substitutes: Mapping[Any, Any]) -> Rewrites:
        """Return the rewrites of the step that has just ended, and start afresh."""
        versions, self._versions = self._versions, {}
        return Rewrites(parts, versions, substitutes)


@dataclass(frozen=True, eq=False)
class Rewrites:
    """The innermost steps of one pass, from which the graph after each can be rebuilt."""

    parts: Sequence[LivePart] = ()
    versions: Mapping[int, _Version] = field(default_factory=dict)
    substitutes: Mapping[Any, Any] = field(default_factory=dict)  # as for `freeze`

    def graph_after(self, index: int, before: FrozenGraph, after: FrozenGraph) -> FrozenGraph:
        """Return the graph after one part, given the graphs around the pass. Raises BrokenGraph."""
        nodes = {op.id: _Version(op, tuple(i.id for i in op.inputs)) for op in before.walk()}
        orders = {plan.id: Order(op.id or 0 for op in plan.ops) for plan in _graphs(before)}
        try:
            for delta in (delta for part in self.parts[: index + 1] for delta in part.deltas):
                for node in delta.put:
                    # A node that was only given other operands has no live form of its own.
                    known = self.versions.get(id(node)) or nodes[node.id]
                    nodes[node.id] = known._replace(inputs=node.inputs)
                orders[delta.graph].apply(delta)
            plan = _Builder(nodes, orders, after, self.substitutes).graph(before)
        except (KeyError, StopIteration) as error:
            raise BrokenGraph("a node cannot be rebuilt") from error
        ops = {op.id: op for op in plan.ops}
        buffers = {ops[op.id]: key for op, key in before.buffers.items() if op.id in ops}
        updates = {i: ops[op.id] for i, op in (before.updates or {}).items() if op.id in ops}
        return replace(plan, buffers=buffers, updates=before.updates and updates)


def _graphs(plan: FrozenGraph) -> Iterator[FrozenGraph]:
    return iter((plan, *(op.held for op in plan.bodies)))


class _Builder:
    def __init__(
        self,
        nodes: Mapping[Any, _Version],
        orders: Mapping[Any, Order],
        after: FrozenGraph,
        substitutes: Mapping[Any, Any],
    ) -> None:
        self._nodes, self._orders, self._substitutes = nodes, orders, substitutes
        self._final = {op.id: op for op in after.walk()}

    def graph(self, like: FrozenGraph) -> FrozenGraph:
        """Build the current version of one graph. `like` is another version of it."""
        order = runnable_order({i: self._nodes[i].inputs for i in self._live(like)})
        ops: dict[int, Op] = {}
        for node_id in sorted(order, key=lambda i: self._nodes[i].op.kind == "output"):
            version = self._nodes[node_id]
            inputs = tuple(ops[source] for source in version.inputs)
            fill = partial(_filled, iter(inputs))
            args, kwargs = fx.node.map_aggregate((version.op.args, version.op.kwargs), fill)
            held = self._held(version)
            ops[node_id] = replace(version.op, args=args, kwargs=kwargs, inputs=inputs, held=held)
        if not any(op.kind == "output" for op in ops.values()):
            raise BrokenGraph("the graph has no output")
        return replace(like, ops=tuple(ops.values()))

    def _live(self, plan: FrozenGraph) -> list[int]:
        """Leave out dead nodes, which a pass may break before it removes them at its end."""
        order = list(self._orders[plan.id])
        pending = [i for i in order if not _is_removable(self._nodes[i].op)]
        needed = set(pending)
        while pending:
            new = set(self._nodes[pending.pop()].inputs) - needed
            needed |= new
            pending += new
        return [i for i in order if i in needed]

    def _held(self, version: _Version) -> Any:
        op, final = version.op, self._final.get(version.op.id)
        if op.kind == "call_function":
            return self._substitutes.get(op.target) if isinstance(op.target, partial) else None
        if version.held_version not in (None, version_of(op.held)):
            raise BrokenGraph(f"a later rewrite wrote to {op.name}")
        held = op.held
        # A new weight may be registered only later. Subgraphs and delegates are known when frozen.
        if (
            version.node
            and final
            and (held is None or hasattr(held, "graph") or hasattr(held, "backend_id"))
        ):
            held = final.held
        if isinstance(held, FrozenGraph) and held.id in self._orders:
            return self.graph(held)
        return held.detach() if isinstance(held, torch.Tensor) else held


def _filled(operands: Iterator[Op], argument: Any) -> Any:
    return next(operands) if isinstance(argument, Op | fx.Node) else argument


def _is_removable(op: Op) -> bool:
    is_pure = op.overload is not None and not (op.overload._schema.is_mutable or op.may_draw)
    return is_pure or op.target is getitem
