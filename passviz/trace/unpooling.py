"""Turns the rows of a trace file back into nodes and steps."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import asdict, astuple, replace

from passviz.trace import limits, records
from passviz.trace.graph import FRONT
from passviz.trace.node import Call, Node
from passviz.trace.step import Match, Step

_NO_NODE = Node(FRONT, "", Call(""))


class Unpooler:
    """Turns rows into nodes and steps. Each row builds on earlier ones, so pass them in order."""

    def __init__(self) -> None:
        self._pool = records.Pool()
        self._last: dict[int, Node] = {}  # for each id, its latest version in any graph
        self._operand_counts: list[int] = []

    def step(self, row: records.StepRow) -> Step:
        like = self._pool.steps[row.like]
        match = Match(**asdict(row.match), graph=row.graph or 0) if row.match else like.match
        return replace(
            like,
            name=like.name or (self._last[row.current_node].name if row.current_node else ""),
            graph=row.graph,
            seconds=row.seconds,
            tick=row.tick,
            current_node=row.current_node,
            match=match,
        )

    def extend(self, more: records.Pool | None) -> None:
        if more is None:
            return
        limits.check_nesting(more)
        for name in records.Pool.__struct_fields__:
            getattr(self._pool, name).extend(getattr(more, name))
        self._operand_counts += [call.operand_count() for call in more.calls]

    def nodes(self, rows: Iterable[records.Row]) -> tuple[Node, ...]:
        return tuple(map(self._node, rows))

    def _node(self, row: records.Row) -> Node:
        pool = self._pool
        last = self._last[row.id] if None in astuple(row) else _NO_NODE
        inputs = last.inputs if row.inputs is None else row.inputs
        call = last.call if row.call is None else pool.calls[row.call]
        if len(inputs) != (
            len(last.inputs) if row.call is None else self._operand_counts[row.call]
        ):
            raise ValueError(f"the inputs of node {row.id} do not fit its arguments")
        node = self._last[row.id] = Node(
            row.id,
            last.name if row.name is None else row.name,
            call,
            inputs,
            last.val if row.val is None else pool.values[row.val],
            last.meta if row.meta is None else pool.metas[row.meta],
            last.origin if row.origin is None else pool.origins[row.origin],
            last.binding if row.binding is None else pool.bindings[row.binding],
            last.parents if row.parents is None else row.parents,
        )
        return node
