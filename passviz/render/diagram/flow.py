"""Indexes the nodes of a diagram by position and by user.

This is the only work on the whole graph that a diagram does for each step, so its loops run in C.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, count
from operator import is_not

from passviz.trace import Node


class DataFlow:
    """The nodes to draw, including ghosts, with the position and the users of each."""

    def __init__(
        self, nodes: Mapping[int, Node], order: Sequence[int], previous: DataFlow | None
    ) -> None:
        """`previous` is a similar data flow whose user index is reused, only for speed."""
        self.nodes = nodes
        self.order = order
        self.position: Mapping[int, int] = dict(zip(order, count()))
        self._users: dict[int, tuple[int, ...]] = (
            _patched_users(previous._users, previous.nodes, nodes)
            if previous and len(previous.nodes) < 2 * len(nodes)
            else _patched_users({}, {}, nodes)
        )

    def users(self, node_id: int) -> Sequence[int]:
        """Return the distinct users of a node, in no particular order."""
        return self._users.get(node_id, ())


def _patched_users(
    users: Mapping[int, tuple[int, ...]], old: Mapping[int, Node], new: Mapping[int, Node]
) -> dict[int, tuple[int, ...]]:
    lost: dict[int, set[int]] = defaultdict(set)
    gained: dict[int, list[int]] = defaultdict(list)
    for node in compress(new.values(), map(is_not, new.values(), map(old.get, new))):
        was = old.get(node.id)
        if was is not None:
            if was.inputs == node.inputs:
                continue
            for source in was.inputs:
                lost[source].add(node.id)
        for source in set(node.inputs):
            gained[source].append(node.id)
    for node_id in old.keys() - new.keys():
        for source in old[node_id].inputs:
            lost[source].add(node_id)
    patched = dict(users)
    for source, readers in lost.items():
        patched[source] = tuple([user for user in patched[source] if user not in readers])
    for source, more in gained.items():
        patched[source] = patched.get(source, ()) + tuple(more)
    return patched
