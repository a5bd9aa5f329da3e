"""A graph at one moment, and the delta from one moment to the next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from passviz.trace.node import Data, Node

FRONT = 0  # in Delta.placed, the anchor before the first node; no node has this id

GraphRole = Literal["", "pre-grad", "joint", "forward", "backward"]


class GraphInfo(Data, frozen=True):
    """A method, a partition, or a branch or body of control flow."""

    id: int
    name: str
    kind: Literal["method", "partition", "branch"] = "method"
    parent: int | None = None
    backend: str = ""  # a partition's delegate
    role: GraphRole = ""  # for a graph of torch.compile, its stage
    source: int | None = None  # for such a graph, the earlier one that it was made from


class Delta(Data, frozen=True):
    """Turns one state of a graph into the next."""

    graph: int
    put: tuple[Node, ...] = ()  # new nodes, and new versions of old ones
    removed: tuple[int, ...] = ()
    placed: tuple[tuple[int, int], ...] = ()  # (node, the node it now follows), applied in order
    moved: tuple[int, ...] = ()  # old nodes whose new place is a change, not bookkeeping


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph at one moment. Iterating gives the nodes in program order."""

    info: GraphInfo
    nodes: Mapping[int, Node]  # in program order

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes.values())

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def users(self) -> Mapping[int, list[int]]:
        """For each node, the nodes that read it, in program order and without repeats."""
        users: dict[int, list[int]] = {node_id: [] for node_id in self.nodes}
        for node in self:
            for source in dict.fromkeys(node.inputs):
                # A faulty pass can leave a reference to a node that is gone.
                if source in users:
                    users[source].append(node.id)
        return users

    def applying(self, deltas: Iterable[Delta]) -> Graph:
        nodes = dict(self.nodes)
        order: Order | None = None
        for delta in deltas:
            if order is None and delta.placed:
                order = Order(nodes)
            for node_id in delta.removed:
                del nodes[node_id]
            nodes.update((node.id, node) for node in delta.put)
            if order is not None:
                order.apply(delta)
        return Graph(self.info, nodes if order is None else {i: nodes[i] for i in order})


class Order:
    """A circular linked list of node ids, so that a delta need not walk the whole graph."""

    def __init__(self, ids: Iterable[int]) -> None:
        ring = [FRONT, *ids]
        following = [*ring[1:], FRONT]
        self.next = dict(zip(ring, following, strict=True))
        self.previous = dict(zip(following, ring, strict=True))

    def __iter__(self) -> Iterator[int]:
        node_id = self.next[FRONT]
        while node_id != FRONT:
            yield node_id
            node_id = self.next[node_id]

    def apply(self, delta: Delta) -> None:
        for node_id in delta.removed:
            self.remove(node_id)
        for node_id, anchor in delta.placed:
            self.place(node_id, anchor)

    def remove(self, node_id: int) -> None:
        before, after = self.previous.pop(node_id), self.next.pop(node_id)
        self.next[before] = after
        self.previous[after] = before

    def place(self, node_id: int, anchor: int) -> None:
        if node_id in self.next:
            self.remove(node_id)
        after = self.next[anchor]
        self.next[anchor], self.next[node_id] = node_id, after
        self.previous[after], self.previous[node_id] = node_id, anchor
