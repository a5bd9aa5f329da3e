"""Decides which nodes get their own place in the diagram and which are listed under a host node.

A weight, or a short chain of ops that reads only weights, is hosted by its first user. An assert,
or a chain of removed nodes with no remaining user, trails its input and is hosted by it.
"""

from __future__ import annotations

from passviz.render.diagram.flow import DataFlow
from passviz.trace import Node

FOLD = "fold"  # the `op` of a node that represents a fold

_MAX_CHAIN_DEPTH = 3
_GHOST_CHAIN = 12
_GHOST_DISTANCE = 24
_ASSERTS = ("aten._assert", "aten.sym_constrain_range")


def is_stored(node: Node) -> bool:
    """Return whether a node is a weight or another attribute, such as a branch or a delegate."""
    return node.call.op == "get_attr" or node.is_weight


def is_assert(node: Node) -> bool:
    return node.call.target.startswith(_ASSERTS)


class NodeRoles:
    """Finds the host of each node on demand, and caches the result."""

    def __init__(self, flow: DataFlow, ghosts: frozenset[int], trailing: frozenset[int]) -> None:
        """`trailing` holds the removed nodes that may be listed under their input."""
        self.flow = flow
        self.ghosts = ghosts
        self._trailing_ghosts = trailing
        self._hosts: dict[int, int | None] = {}
        self._depths: dict[int, int] = {}

    def host(self, node_id: int) -> int | None:
        if node_id not in self._hosts:
            is_weight_chain = self.is_weight_chain(node_id)
            self._hosts[node_id] = (
                self._first_user(node_id) if is_weight_chain else self._trailing_host(node_id)
            )
        return self._hosts[node_id]

    def outermost_host(self, node_id: int) -> int:
        """Return the node whose box displays this one, which is itself if it has no host."""
        while (host := self.host(node_id)) is not None:
            node_id = host
        return node_id

    def is_weight_chain(self, node_id: int) -> bool:
        return self._depth(node_id, _MAX_CHAIN_DEPTH) <= _MAX_CHAIN_DEPTH

    def input_error(self, source: int, user: int) -> str:
        """Return why `user` cannot legally read `source`, or an empty string if it can."""
        position = self.flow.position
        if user in self.ghosts:
            return ""
        if source not in position or source in self.ghosts:
            return "gone"
        # A folded match has the position of its last member, so the user of an earlier member may
        # legally come before it.
        too_late = position[source] >= position[user] and self.flow.nodes[source].op != FOLD
        return "too late" if too_late else ""

    def _depth(self, node_id: int, budget: int) -> int:
        """Return the length of the weight chain that ends at a node, or more than the limit if
        none.
        """
        known = self._depths.get(node_id)
        if known is not None:
            return known
        depth = never = _MAX_CHAIN_DEPTH + 1
        node = self.flow.nodes.get(node_id)
        users = self.flow.users(node_id)
        if node is not None and users:
            if not node.inputs:
                depth = 0 if is_stored(node) else never
            elif self._depths.get(node.inputs[0]) == never or node.call.op == FOLD:
                depth = never
            elif len(users) == 1 or len(self._closest_users(node_id)) == 1:
                if not budget:
                    return never
                depth = 0
                for source in node.inputs:
                    depth = max(depth, self._depth(source, budget - 1) + 1)
                    if depth >= never:
                        break
        # Do not cache a failure from a nested search: with a full budget it might have succeeded.
        if depth < never or budget == _MAX_CHAIN_DEPTH:
            self._depths[node_id] = depth
        return depth

    def _closest_users(self, node_id: int) -> list[int]:
        users = self.flow.users(node_id)
        return [user for user in users if user not in self.ghosts] or list(users)

    def _first_user(self, node_id: int) -> int:
        return min(self._closest_users(node_id), key=self.flow.position.__getitem__)

    def _trailing_host(self, node_id: int) -> int | None:
        node = self.flow.nodes[node_id]
        if is_assert(node) and not self.flow.users(node_id):
            return self._only_source(node_id)
        may_trail = node_id in self._trailing_ghosts
        if may_trail and self._is_dead_end(node_id) and self._is_only_removed_chain(node_id):
            return self._only_source(node_id)
        return None

    def _only_source(self, node_id: int) -> int | None:
        sources = [s for s in self.flow.nodes[node_id].inputs if not self.is_weight_chain(s)]
        if len(sources) != 1 or self.input_error(sources[0], node_id):
            return None
        position = self.flow.position
        earlier = position.get(sources[0], len(position)) < position[node_id]
        return sources[0] if earlier else None

    def _is_dead_end(self, ghost: int) -> bool:
        for _ in range(_GHOST_CHAIN):
            users = self.flow.users(ghost)
            if not users:
                return True
            if len(users) > 1 or users[0] not in self.ghosts or not self._only_source(users[0]):
                return False
            ghost = users[0]
        return False

    def _is_only_removed_chain(self, ghost: int) -> bool:
        """Return whether a removed node is in the only removed chain that closely follows a kept
        node.
        """
        position = self.flow.position
        for _ in range(_GHOST_CHAIN):
            source = self._only_source(ghost)
            if source is None:
                return False
            if source not in self.ghosts:
                near = position[ghost] - position[source] <= _GHOST_DISTANCE
                siblings = self.ghosts.intersection(self.flow.users(source)) if near else ()
                return len(siblings) == 1 and self._is_dead_end(ghost)
            ghost = source
        return False
