"""The nodes to draw, in order, with who reads whom.

This is the only work that a step does on the whole graph, so it is left to loops that run in C.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import compress, count
from operator import is_not

from passviz.trace import Graph, Node
from passviz.trace.graph import FRONT


class DataFlow:
    """The nodes to draw, ghosts included, in order and with the users of each."""

    def __init__(
        self, nodes: Mapping[int, Node], order: Sequence[int], like: DataFlow | None
    ) -> None:
        """`like` is any flow with much the same nodes. It saves time and alters nothing."""
        self.nodes = nodes
        self.order = order
        self.position: Mapping[int, int] = dict(zip(order, count()))
        self._users: dict[int, tuple[int, ...]] = (
            _patched_users(like._users, like.nodes, nodes)
            if like and len(like.nodes) < 2 * len(nodes)
            else _patched_users({}, {}, nodes)
        )

    def users(self, node_id: int) -> Sequence[int]:
        """Without repeats, and in no particular order."""
        return self._users.get(node_id, ())


def with_ghosts(
    after: Graph, before: Graph, ghosts: Collection[Node], like: DataFlow | None
) -> DataFlow:
    """Each removed node goes back behind the survivor that it used to follow."""
    gone = {ghost.id: ghost for ghost in ghosts}
    was, now = list(before.nodes), list(after.nodes)
    followers: dict[int, list[int]] = defaultdict(list)
    anchor = FRONT
    for index in _indexes(was, gone):
        if index and was[index - 1] not in gone:
            anchor = was[index - 1]
        followers[anchor].append(was[index])
    order, done = list(followers[FRONT]), 0
    for index in _indexes(now, followers):
        order += now[done : index + 1]
        order += followers[now[index]]
        done = index + 1
    return DataFlow({**after.nodes, **gone}, order + now[done:], like)


def _indexes(ids: Iterable[int], wanted: Mapping[int, object]) -> Iterator[int]:
    return compress(count(), map(wanted.__contains__, ids))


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
