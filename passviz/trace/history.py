"""Rebuilds any state of a graph on demand from its deltas."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import lru_cache
from threading import Lock

from msgspec.structs import replace

from passviz.trace.change import Edit, net_edits
from passviz.trace.graph import FRONT, Delta, Graph
from passviz.trace.limits import check_node_count

_STATES_KEPT = 8
_MILESTONE_GRAPHS = 2  # milestones lie this many graphs' worth of edits apart


class History:
    """Every state of one graph. It is append-only, so a trace can share it with its reader."""

    def __init__(self, first: Graph, born: int) -> None:
        self.first = first
        self.born = born  # how many steps had begun when the graph was first seen
        self.positions: list[int] = []  # of each delta, in the whole trace's sequence
        self.deltas: list[Delta] = []
        self.edits: list[dict[int, Edit]] = []
        self._sizes = [len(first)]
        self._latest = dict(first.nodes)
        self._states: dict[int, Graph] = {}
        self._milestones = [0]  # the versions whose states stay cached once built
        self._milestone_states = [first]
        self._edits_since_milestone = 0
        self._lock = Lock()

    def append(self, position: int, delta: Delta) -> None:
        """Add a delta. Raises KeyError or ValueError if it does not fit the graph."""
        latest = self._latest
        edits = {node_id: Edit(latest.pop(node_id), None) for node_id in delta.removed}
        unplaced = set()
        for node in delta.put:
            before = latest.get(node.id)
            if before is None:
                unplaced.add(node.id)
            edits[node.id] = Edit(edits[node.id].before if node.id in edits else before, node)
            latest[node.id] = node
        for node_id, anchor in delta.placed:
            anchored = anchor == FRONT or (anchor in latest and anchor not in unplaced)
            if node_id not in latest or node_id == anchor or not anchored:
                raise ValueError(f"node {node_id} has no place")
            unplaced.discard(node_id)
        if unplaced or FRONT in latest:
            raise ValueError("a new node has no place")
        check_node_count(len(latest))
        for node_id in delta.moved:
            before = edits[node_id].before if node_id in edits else latest[node_id]
            edits[node_id] = Edit(before, latest[node_id], moved=True)
        self.deltas.append(delta)
        self.edits.append(edits)
        self._sizes.append(len(latest))
        self.positions.append(position)
        self._edits_since_milestone += len(edits) + len(delta.placed) + 1
        if self._edits_since_milestone > _MILESTONE_GRAPHS * len(latest):
            self._milestones.append(len(self.deltas))
            self._edits_since_milestone = 0

    def rename(self, name: str) -> None:
        with self._lock:
            self.first = Graph(replace(self.first.info, name=name), self.first.nodes)
            self._states, self._milestone_states = {}, [self.first]

    def version(self, position: int) -> int:
        """Return how many of this graph's deltas come before a position in the trace."""
        return bisect_left(self.positions, position)

    def size(self, position: int) -> int:
        return self._sizes[self.version(position)]

    def net(self, span: tuple[int, int]) -> dict[int, Edit]:
        first, last = map(self.version, span)
        return self.edits[first] if last == first + 1 else _net(self, first, last)

    def state(self, position: int) -> Graph:
        version = self.version(position)
        with self._lock:
            graph = self._states.pop(version, None)
            if graph is None:
                graph = self._rebuild(version)
            self._states[version] = graph
            if len(self._states) > _STATES_KEPT:
                del self._states[next(iter(self._states))]
        return graph

    def _rebuild(self, version: int) -> Graph:
        """Build a version from the nearest cached state, so that stepping back is cheap too."""
        milestones, states = self._milestones, self._milestone_states
        index = bisect_right(milestones, version) - 1
        for done in range(len(states) - 1, index):
            states.append(
                states[done].applying(self.deltas[milestones[done] : milestones[done + 1]])
            )
        passed = (known for known in self._states if milestones[index] < known < version)
        start = max(passed, default=milestones[index])
        base = self._states.get(start, states[index])
        return base.applying(self.deltas[start:version]) if start < version else base


@lru_cache(maxsize=4)  # the panes of a viewer each ask for the same step
def _net(history: History, first: int, last: int) -> dict[int, Edit]:
    return net_edits(history.edits[first:last])
