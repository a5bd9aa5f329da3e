"""Cuts a graph down to a change and its neighbours. `sources` gives each node its inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from networkx.utils import UnionFind

_NEIGHBOURS = 6  # of one node, in each direction: a mask that 30 layers read must not bring all 30

Sources = Mapping[int, Sequence[int]]


def with_neighbours(start: Iterable[int], sources: Sources, reach: int) -> set[int]:
    """These nodes, and those within so many edges of them."""
    users: dict[int, list[int]] = {}
    for node_id, inputs in sources.items():
        for source in inputs:
            users.setdefault(source, []).append(node_id)
    shown = rim = set(start)
    while rim and reach > 0:
        near: set[int] = set()
        for node_id in rim:
            for side in (sources[node_id], users.get(node_id, ())):
                near.update([i for i in side if i in sources and i not in shown][:_NEIGHBOURS])
        shown, rim, reach = shown | near, near, reach - 1
    return shown


def pieces(sources: Sources) -> list[list[int]]:
    """The connected parts, each in the order given."""
    joined = UnionFind()
    for node_id, inputs in sources.items():
        joined.union(node_id, *(source for source in inputs if source in sources))
    found: dict[int, list[int]] = {}
    for node_id in sources:
        found.setdefault(joined[node_id], []).append(node_id)
    return list(found.values())


def repeats(sources: Sources, look: Callable[[int], Hashable]) -> list[list[int]]:
    """The pieces that have the wiring and the looks of an earlier one."""
    seen, again = set(), []
    for piece in pieces(sources):
        place = {node_id: index for index, node_id in enumerate(piece)}
        pattern = tuple((look(i), tuple(map(place.get, sources[i]))) for i in piece)
        if pattern in seen:
            again.append(piece)
        seen.add(pattern)
    return again
