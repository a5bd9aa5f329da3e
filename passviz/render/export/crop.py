"""Finds the connected components of a cropped graph, and those that repeat.

Throughout, `sources` maps each node to its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from networkx.utils import UnionFind

Sources = Mapping[int, Sequence[int]]


def components(sources: Sources) -> list[list[int]]:
    """Return the connected components, keeping the nodes in the order of `sources`."""
    joined = UnionFind()
    for node_id, inputs in sources.items():
        joined.union(node_id, *(source for source in inputs if source in sources))
    found: dict[int, list[int]] = {}
    for node_id in sources:
        found.setdefault(joined[node_id], []).append(node_id)
    return list(found.values())


def repeats(sources: Sources, signature: Callable[[int], Hashable]) -> list[list[int]]:
    """Return the components that have the same edges and node signatures as an earlier one."""
    seen, repeated = set(), []
    for component in components(sources):
        place = {node_id: index for index, node_id in enumerate(component)}
        pattern = tuple((signature(i), tuple(map(place.get, sources[i]))) for i in component)
        if pattern in seen:
            repeated.append(component)
        seen.add(pattern)
    return repeated
