"""Cuts the node order into sections that can be laid out independently.

A cut is placed where fewer wires cross than anywhere nearby. Because that is a local test, a cut
can be found without reading the whole graph, and it does not move when distant nodes change. The
value computed just before a cut crosses it as a wire. Other values are shown by name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

from passviz.render.diagram.roles import NodeRoles

MAX_USERS = 6  # a value with more users is shown by name at each of them
_RADIUS = 64
_SPAN = 160  # longer wires are ignored when choosing a cut
_BLOCK = 128
_EDGE = -1  # the score of the graph's inputs and ends, which keeps cuts away from them
_NEVER = 1 << 60


class Sections:
    """The sections of a graph. Each cut is found when it is first needed."""

    def __init__(self, order: Sequence[int], position: Mapping[int, int], roles: NodeRoles) -> None:
        self.order = order
        self.position = position
        self._roles = roles
        self._scores: dict[int, list[int]] = {}
        self._starts: dict[int, list[int]] = {}
        self._readers: dict[int, list[int]] = {}

    def around(self, index: int) -> range:
        """Return the range of positions of the section that contains `index`."""
        blocks = range(index // _BLOCK, -1, -1)
        earlier = (s for b in blocks for s in reversed(self._starts_in(b)) if s <= index)
        blocks = range(index // _BLOCK, len(self.order) // _BLOCK + 1)
        later = (s for b in blocks for s in self._starts_in(b) if s > index)
        return range(next(earlier, 0), next(later, len(self.order)))

    def readers(self, node_id: int) -> list[int]:
        """Return the users of a node, apart from those that it hosts."""
        if node_id not in self._readers:
            roles = self._roles
            users = roles.flow.users(node_id)
            self._readers[node_id] = [user for user in users if roles.host(user) != node_id]
        return self._readers[node_id]

    def _starts_in(self, block: int) -> list[int]:
        if block not in self._starts:
            own = self._scores_in(block)
            starts = []
            if max(own) > _EDGE:
                scores = self._scores_in(block - 1) + own + self._scores_in(block + 1)
                for i in range(_BLOCK, 2 * _BLOCK):
                    score = scores[i]
                    dips = _EDGE < score < scores[i - 1] and score <= scores[i + 1]
                    if dips and score == min(scores[i - _RADIUS : i + _RADIUS + 1]):
                        starts.append((block - 1) * _BLOCK + i)
            self._starts[block] = starts
        return self._starts[block]

    def _scores_in(self, block: int) -> list[int]:
        """Return the cost of starting a section at each position in a block."""
        if block not in self._scores:
            self._scores[block] = self._score(block * _BLOCK)
        return self._scores[block]

    def _score(self, first: int) -> list[int]:
        order, nodes = self.order, self._roles.flow.nodes
        scores = [_EDGE] * _BLOCK
        inner = range(max(first, 1), min(first + _BLOCK, len(order)))
        candidates = [i for i in inner if nodes[order[i - 1]].call.op != "placeholder"]
        passing = self._passing(first) if candidates else []
        for index in candidates:
            last = order[index - 1]
            if self._roles.host(last) is not None:
                scores[index - first] = _NEVER
                continue
            splits_a_run = len(self.readers(last)) == 1
            tie_breaker = last * 2654435761 % (1 << 32)
            scores[index - first] = (passing[index - first] * 2 + splits_a_run << 32) + tie_breaker
        return scores

    def _passing(self, first: int) -> list[int]:
        """Return how many wires a cut would break at each position in the block that starts at
        `first`.
        """
        steps = [0] * (_BLOCK + 1)
        for index in range(max(first - _SPAN, 0), min(first + _BLOCK, len(self.order))):
            node_id = self.order[index]
            if self._roles.host(node_id) is not None:
                continue
            readers = self.readers(node_id)
            reach = 0
            for reader in readers if len(readers) <= MAX_USERS else ():
                at = self.position.get(reader, 0)
                if reach < at <= index + _SPAN:
                    reach = at
            start, stop = max(index + 2 - first, 0), min(reach + 1 - first, _BLOCK)
            if start < stop:
                steps[start] += 1
                steps[stop] -= 1
        return list(accumulate(steps))
