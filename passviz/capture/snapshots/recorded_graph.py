"""Keeps the trace's current state of one graph, and computes the deltas that update it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from passviz.capture.locations import SourceLine
from passviz.trace import Delta, Node
from passviz.trace.change import Edit
from passviz.trace.graph import FRONT, Order


@dataclass(slots=True)
class Change:
    """A delta, with what is known about its cause."""

    delta: Delta
    edits: dict[int, Edit]  # the real edits; empty if nodes were only relabelled
    kind: Literal["edit", "rewrite", "between"] = "edit"  # consecutive edits make up one rewrite
    name: str = ""  # the name of a `between` step
    at: SourceLine | None = None
    current_node: int | None = None
    tick: int = 0
    of_unknown_origin: int = 0  # how many new nodes of a rebuilt graph have no known parent


class RecordedGraph:
    """One graph in its latest recorded state."""

    def __init__(self, graph: int, nodes: Iterable[Node]) -> None:
        self.graph = graph
        self.nodes = {node.id: node for node in nodes}
        self.order = Order(self.nodes)

    def commit(
        self,
        put: Iterable[Node],
        removed: Collection[int] = (),
        placed: Collection[tuple[int, int]] = (),
        moved: Iterable[int] = (),
    ) -> Change | None:
        nodes = self.nodes
        differing = tuple(
            [node for node in put if (old := nodes.get(node.id)) is not node and old != node]
        )
        if not (differing or removed or placed):
            return None
        delta = Delta(self.graph, differing, tuple(removed), tuple(placed), tuple(moved))
        edits = {node_id: Edit(nodes.pop(node_id), None) for node_id in delta.removed}
        edits.update((node.id, Edit(nodes.get(node.id), node)) for node in delta.put)
        nodes.update((node.id, node) for node in delta.put)
        for node_id in delta.moved:
            before = edits[node_id].before if node_id in edits else nodes[node_id]
            edits[node_id] = Edit(before, nodes[node_id], moved=True)
        self.order.apply(delta)
        return Change(delta, {node_id: edit for node_id, edit in edits.items() if edit.is_real})

    def is_same(self, nodes: list[Node]) -> bool:
        """Return whether nothing has changed, which is the usual case after a pass."""
        return nodes == [*map(self.nodes.get, self.order)]

    def moved(self, nodes: Sequence[Node]) -> list[int]:
        """Return the fewest nodes whose moving explains the new order. get_attr nodes are ignored,
        because every retrace moves them to their first user."""
        known = self.nodes
        ids = [
            node.id
            for node in nodes
            if node.id in known and node.call.op != "get_attr" != known[node.id].call.op
        ]
        settled = self._in_order(ids)
        return [node_id for node_id in ids if node_id not in settled]

    def shifted(self, placed: Sequence[tuple[int, int]], removed: Collection[int]) -> list[int]:
        """Return the existing nodes in `placed` that no longer follow the same existing node."""
        known, previous = self.nodes, self.order.previous
        anchors = dict(placed)
        shifted = []
        for node_id, anchor in placed:
            if node_id in known and known[node_id].op not in ("get_attr", "output"):
                was = previous[node_id]
                while was in removed:
                    was = previous[was]
                while anchor in anchors and anchor not in known:
                    anchor = anchors[anchor]
                if anchor != was:
                    shifted.append(node_id)
        return shifted

    def become(self, nodes: Sequence[Node], moved: Sequence[int]) -> Change | None:
        ids = [node.id for node in nodes]
        if ids == list(self.order):
            return self.commit(nodes)
        settled = self._in_order([i for i in ids if i in self.nodes and i not in moved])
        anchors = zip(ids, [FRONT, *ids], strict=False)
        placed = [pair for pair in anchors if pair[0] not in settled]
        present = set(ids)
        removed = [node_id for node_id in self.order if node_id not in present]
        return self.commit(nodes, removed, placed, moved)

    def _in_order(self, ids: Sequence[int]) -> Collection[int]:
        """Return the longest subsequence of `ids` that is in the recorded order."""
        rank = {node_id: index for index, node_id in enumerate(self.order)}
        ranks = [rank[node_id] for node_id in ids]
        if ranks == sorted(ranks):
            return set(ids)
        tails: list[int] = []
        ends: list[int] = []
        previous: dict[int, int] = {}
        for node_id in ids:
            length = bisect_left(tails, rank[node_id])
            previous[node_id] = ends[length - 1] if length else FRONT
            tails[length : length + 1] = [rank[node_id]]
            ends[length : length + 1] = [node_id]
        kept = set()
        node_id = ends[-1] if ends else FRONT
        while node_id != FRONT:
            kept.add(node_id)
            node_id = previous[node_id]
        return kept


def unknown_origins(changes: Sequence[Change]) -> tuple[str, ...]:
    if orphans := sum(change.of_unknown_origin for change in changes):
        return (
            f"Identity unknown for {orphans} new nodes: the graph was rebuilt in a way that does "
            "not show what they came from, so they may stand for removed ones.",
        )
    return ()
