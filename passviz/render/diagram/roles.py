"""Which nodes stand in the flow of data, and which only ride in the box of another, their host.

Feeders are weights and short chains that read nothing else; their host is their user. Trailers are
asserts and ghosts that lead nowhere; their host is their input.
"""

from __future__ import annotations

from passviz.render.diagram.flow import DataFlow
from passviz.trace import Node

FOLD = "fold"  # the op of a node that stands for a fold

_FEEDER_DEPTH = 3
_GHOST_CHAIN = 12
_GHOST_DISTANCE = 24
_ASSERTS = ("aten._assert", "aten.sym_constrain_range")


def is_stored(node: Node) -> bool:
    """A weight, or an attribute such as a branch or a delegate."""
    return node.call.op == "get_attr" or node.is_weight


def is_assert(node: Node) -> bool:
    return node.call.target.startswith(_ASSERTS)


class NodeRoles:
    """Tells which nodes have a place in the flow of data, and which ride in another's box."""

    def __init__(self, flow: DataFlow, ghosts: frozenset[int], trailing: frozenset[int]) -> None:
        """`trailing` are the ghosts that may ride in the box of their input."""
        self.flow = flow
        self.ghosts = ghosts
        self._trailing_ghosts = trailing
        self._hosts: dict[int, int | None] = {}
        self._depths: dict[int, int] = {}

    def host(self, node_id: int) -> int | None:
        if node_id not in self._hosts:
            feeds = self.feeds(node_id)
            self._hosts[node_id] = self._fed(node_id) if feeds else self._trailed(node_id)
        return self._hosts[node_id]

    def home(self, node_id: int) -> int:
        """The node in the flow whose box shows this one."""
        while (host := self.host(node_id)) is not None:
            node_id = host
        return node_id

    def feeds(self, node_id: int) -> bool:
        return self._depth(node_id, _FEEDER_DEPTH) <= _FEEDER_DEPTH

    def fault(self, source: int, user: int) -> str:
        """Why a node may not read another, or nothing if it may."""
        position = self.flow.position
        if user in self.ghosts:
            return ""
        if source not in position or source in self.ghosts:
            return "gone"
        # A folded match stands where its last node did, which a user of another may precede.
        too_late = position[source] >= position[user] and self.flow.nodes[source].op != FOLD
        return "too late" if too_late else ""

    def _depth(self, node_id: int, budget: int) -> int:
        """How many ops lie between a feeder and its weights. Over the limit for other nodes."""
        known = self._depths.get(node_id)
        if known is not None:
            return known
        depth = never = _FEEDER_DEPTH + 1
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
        # A search that ran out of budget proves nothing about the nodes on its way.
        if depth < never or budget == _FEEDER_DEPTH:
            self._depths[node_id] = depth
        return depth

    def _closest_users(self, node_id: int) -> list[int]:
        users = self.flow.users(node_id)
        return [user for user in users if user not in self.ghosts] or list(users)

    def _fed(self, node_id: int) -> int:
        return min(self._closest_users(node_id), key=self.flow.position.__getitem__)

    def _trailed(self, node_id: int) -> int | None:
        node = self.flow.nodes[node_id]
        if is_assert(node) and not self.flow.users(node_id):
            return self._only_source(node_id)
        may_trail = node_id in self._trailing_ghosts
        if may_trail and self._ends_nowhere(node_id) and self._hangs_alone(node_id):
            return self._only_source(node_id)
        return None

    def _only_source(self, node_id: int) -> int | None:
        sources = [s for s in self.flow.nodes[node_id].inputs if not self.feeds(s)]
        if len(sources) != 1 or self.fault(sources[0], node_id):
            return None
        position = self.flow.position
        earlier = position.get(sources[0], len(position)) < position[node_id]
        return sources[0] if earlier else None

    def _ends_nowhere(self, ghost: int) -> bool:
        for _ in range(_GHOST_CHAIN):
            users = self.flow.users(ghost)
            if not users:
                return True
            if len(users) > 1 or users[0] not in self.ghosts or not self._only_source(users[0]):
                return False
            ghost = users[0]
        return False

    def _hangs_alone(self, ghost: int) -> bool:
        """Whether it is in the one chain of ghosts that starts close behind a living node."""
        position = self.flow.position
        for _ in range(_GHOST_CHAIN):
            source = self._only_source(ghost)
            if source is None:
                return False
            if source not in self.ghosts:
                near = position[ghost] - position[source] <= _GHOST_DISTANCE
                siblings = self.ghosts.intersection(self.flow.users(source)) if near else ()
                return len(siblings) == 1 and self._ends_nowhere(ghost)
            ghost = source
        return False
