"""Maps live graphs to recorded graphs, and keeps the recorded ones up to date."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace
from torch import fx

from passviz.capture.frameworks import delegated_program
from passviz.capture.observer import LiveCompile, LiveGraph
from passviz.capture.pass_objects import GraphHandle
from passviz.capture.snapshots import splitting
from passviz.capture.snapshots.calls import CallDescriber
from passviz.capture.snapshots.constants import Fingerprints
from passviz.capture.snapshots.identity import Ancestry, GraphOrigin
from passviz.capture.snapshots.meta_text import MetaDescriber
from passviz.capture.snapshots.recorded_graph import Change, RecordedGraph
from passviz.capture.snapshots.tracked_graph import OnDescribed, TrackedGraph, TrackingContext
from passviz.capture.sources import Sources
from passviz.trace import GraphInfo
from passviz.trace.graph import GraphRole
from passviz.trace.writer import TraceWriter

Handled = Callable[[TrackedGraph], Mapping[int, splitting.Handling]]
# This says how much of a known graph to read again: the nodes that the hooks saw being touched,
# also the weights and branches (which no hook sees change), or every node.
Depth = Literal["touched", "weights", "all"]

_METHODS_KEPT = 16  # a test suite may lower thousands of models, whose weights must be freed
_PROGRAMS_KEPT = 3
_DEFAULT = "forward"


class CompilePlace(NamedTuple):
    """The position of a graph within a compile."""

    compile: LiveCompile
    role: GraphRole
    source: TrackedGraph | None  # the earlier stage's graph that it was made from


class GraphTracker:
    """All the tracked graphs of a recording."""

    def __init__(self, writer: TraceWriter, sources: Sources, on_described: OnDescribed) -> None:
        self.ancestry = Ancestry()
        self.fingerprints = Fingerprints()
        self.watched: dict[fx.Graph, TrackedGraph] = {}  # by their current live graphs
        self.stale: dict[fx.Graph, dict[fx.Node, None]] = defaultdict(dict)
        self.names: dict[int, str] = {}
        self.moved: set[fx.Node] = set()
        describer = MetaDescriber(self.ancestry.id_of, self.fingerprints)
        self._tools = TrackingContext(
            self.ancestry,
            CallDescriber(describer.text),
            describer,
            self.fingerprints,
            sources,
            self._subgraph_of,
            on_described,
        )
        self._writer = writer
        self._first_id = 0
        self._uses: Counter[str] = Counter()
        self._methods: list[TrackedGraph] = []
        self._undeclared: list[tuple[TrackedGraph, GraphHandle]] = []

    def number_from(self, first_id: int) -> None:
        """Have the ids of graphs and of nodes count on from `first_id`."""
        self._first_id = self.ancestry.last_id = first_id

    def descent(self, graph: fx.Graph) -> GraphOrigin | None:
        return self.ancestry.descent(graph)

    def is_whole(self, graph: fx.Graph) -> bool:
        """Return whether `graph` is a version of a recorded graph, and not just a piece of one."""
        descent = self.descent(graph)
        if descent is None or graph in self.watched:
            return descent is not None
        ends = graph.find_nodes(op="placeholder", sort=False) or graph.nodes
        return any(self.ancestry.id_of(node) in descent.track.recorded.nodes for node in ends)

    def new_method(
        self, name: str, handle: GraphHandle, place: CompilePlace | None = None
    ) -> TrackedGraph:
        track = self._new(name, "method", None, handle)
        if place:
            source = place.source.info.id if place.source else None
            track.info = replace(track.info, role=place.role, source=source)
            track.compile = place.compile
        self._declare()
        self._methods.append(track)
        if len(self._methods) > _METHODS_KEPT:
            self.release(self._methods.pop(0))
        return track

    def rename(self, track: TrackedGraph, name: str) -> bool:
        """Rename a method if it still has the default name, and return whether it was renamed."""
        old = track.info
        if old.kind != "method" or name == _DEFAULT or old.name.partition(" (")[0] != _DEFAULT:
            return False
        if old.name == _numbered(_DEFAULT, self._uses[_DEFAULT]):
            self._uses[_DEFAULT] -= 1
        self.names[old.id] = self._unique(name)
        track.info = replace(old, name=self.names[old.id])
        self._writer.rename(old.id, track.info.name)
        return True

    def new_partition(
        self, parent: TrackedGraph, number: int, backend: str, handle: GraphHandle
    ) -> TrackedGraph:
        track = self._new(f"partition {number}", "partition", parent, handle, backend)
        self._declare()
        return track

    def stop_watching(self, track: TrackedGraph) -> None:
        for member in _with_branches(track):
            self._unwatch(member)

    def release(self, track: TrackedGraph) -> None:
        self.stop_watching(track)
        track.release()
        self._tools.describer.forget()
        self._tools.calls.forget()

    def sync(
        self,
        track: TrackedGraph,
        handle: GraphHandle,
        depth: Depth = "weights",
        handled: Handled | None = None,
    ) -> list[Change]:
        """Update a tracked graph and its branches to match `handle`, and return the changes."""
        track.module = handle.module or track.module
        for program in handle.programs:
            older = [known for known in track.programs if known is not program]
            track.programs = [program, *older][:_PROGRAMS_KEPT]
        if handle.graph is track.graph and depth != "all":
            changes = self._update(track, rebind=depth == "weights")
        else:
            changes = self._reread(track, handle.graph, handled)
        self._declare()
        for node_id, branch in list(track.branches.items()):
            module = track.feeds[node_id].value
            if module is not None:
                changes += self.sync(branch, GraphHandle(module.graph, module), depth, handled)
        return changes

    def flush(self, held_back: fx.Graph | None = None) -> list[Change]:
        """Describe the nodes that were touched since they were last described."""
        graphs = [graph for graph in self.stale if graph is not held_back]
        changes = [change for graph in graphs for change in self._update(self.watched[graph])]
        self._declare()
        return changes

    def live(self, track: TrackedGraph) -> LiveGraph:
        program = track.programs[0] if track.programs else None
        return LiveGraph(
            track.info,
            track.module,
            program,
            dict(track.weights),
            self.ancestry.id_of,
            self._info_of,
            track.compile,
            track.graph,
        )

    def _info_of(self, graph: fx.Graph) -> GraphInfo | None:
        descent = self.descent(graph)
        return descent.track.info if descent else None

    def _update(self, track: TrackedGraph, rebind: bool = False) -> list[Change]:
        change = track.update(self.stale.pop(track.graph, ()), self.moved, rebind)
        if self.moved:
            self.moved = {node for node in self.moved if node.graph is not track.graph}
        return self._advance(track, [change], rebuilt=False) if change else []

    def _reread(
        self, track: TrackedGraph, graph: fx.Graph, handled: Handled | None
    ) -> list[Change]:
        rebuilt = graph is not track.graph
        self._unwatch(track)
        nodes = track.read(graph)
        changes: list[Change] = []
        if not track.recorded.is_same(nodes):
            moved = track.recorded.moved(nodes)
            if rebuilt and handled:
                changes += splitting.rewrites(track.recorded, nodes, handled(track))
            if rest := track.recorded.become(nodes, moved):
                rest.kind, rest.name = "between", "retrace" if rebuilt else "other edits"
                rest.of_unknown_origin = track.of_unknown_origin if rest.delta.removed else 0
                changes.append(rest)
        self.watched[graph] = track
        return self._advance(track, changes, rebuilt)

    def _advance(self, track: TrackedGraph, changes: list[Change], rebuilt: bool) -> list[Change]:
        if rebuilt or any(change.edits for change in changes):
            track.epoch += 1
            self.ancestry.graphs[track.graph] = GraphOrigin(track, track.epoch, complete=True)
        return changes

    def _unwatch(self, track: TrackedGraph) -> None:
        if self.watched.get(track.graph) is track:
            del self.watched[track.graph]
            self.stale.pop(track.graph, None)
            self.moved = {node for node in self.moved if node.graph is not track.graph}

    def _new(
        self,
        name: str,
        kind: Literal["method", "partition", "branch"],
        parent: TrackedGraph | None,
        handle: GraphHandle,
        backend: str = "",
    ) -> TrackedGraph:
        # Each graph numbers its own partitions.
        unique = name if kind == "partition" else self._unique(name)
        around = parent.info.id if parent else None
        role: GraphRole = parent.info.role if parent else ""
        info = GraphInfo(self._first_id + len(self.names) + 1, unique, kind, around, backend, role)
        self.names[info.id] = unique
        track = TrackedGraph(info, self._tools, parent)
        if previous := self.watched.get(handle.graph):
            self._unwatch(previous)
            previous.graph = None
        self.ancestry.graphs[handle.graph] = GraphOrigin(track, 0, complete=True)
        self._undeclared.append((track, handle))
        return track

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return _numbered(name, self._uses[name])

    def _declare(self) -> None:
        """Write the new graphs. A branch is found while its parent is read, and is written after
        it."""
        while self._undeclared:
            track, handle = self._undeclared.pop(0)
            track.module, track.programs = handle.module, list(reversed(handle.programs))
            nodes = track.read(handle.graph)
            track.recorded = RecordedGraph(track.info.id, nodes)
            self.watched[handle.graph] = track
            self._writer.graph(track.info, nodes)

    def _subgraph_of(self, track: TrackedGraph, node: fx.Node, module: Any) -> TrackedGraph | None:
        if module is None:
            return None
        program = delegated_program(module)
        descent = self.descent(module.graph if program is None else program.graph)
        known: TrackedGraph | None = descent.track if descent else None
        if program is not None or (known and known.info.kind == "partition" and known is not track):
            return known
        node_id = self.ancestry.number(node)
        if not (known and known.parent is track) or self._is_taken(known, track, node, module):
            known = track.branches.get(node_id)
            if known is None or self._is_taken(known, track, node, module):
                known = self._new(
                    str(node.target), "branch", track, GraphHandle(module.graph, module)
                )
        track.branches[node_id] = known
        return known

    def _is_taken(
        self, branch: TrackedGraph, track: TrackedGraph, node: fx.Node, module: Any
    ) -> bool:
        """Return whether another node refers to this branch, as it does after a pass has copied
        one."""
        others = (self.ancestry.number(other) for other in track.fed if other is not node)
        return any(
            track.branches.get(other) is branch and track.feeds[other].value is not module
            for other in others
        )


def _with_branches(track: TrackedGraph) -> Iterator[TrackedGraph]:
    yield track
    for branch in dict.fromkeys(track.branches.values()):
        yield from _with_branches(branch)


def _numbered(name: str, use: int) -> str:
    return name if use == 1 else f"{name} ({use})"
