"""Traces a node's history: the steps that created and changed it, and the nodes it came from."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import destinations, graph_path
from passviz.trace import Node, Step, Trace
from passviz.trace.change import Edit

EventKind = Literal["made", "changed", "delegated", "removed"]


@dataclass(frozen=True)
class Event:
    """One edit of one node."""

    step: Step  # the innermost step that made the edit
    graph: int
    event: EventKind
    node: Node  # the node after the edit, or before it if the edit removed it
    edit: Edit
    at: str | None  # the line of the pass that made the edit
    position: int  # the edit's index in the trace's sequence of deltas


@dataclass(frozen=True)
class Blame:
    """A node's whole history, back to the exported model."""

    node: Node
    history: tuple[Event, ...]  # the events of the node and its ancestors, oldest first
    originals: tuple[Node, ...]  # its ancestors in the exported model, nearest first
    model_source: str | None


def events(trace: Trace, node_id: int) -> list[Event]:
    """Return the events of one node in every graph, oldest first."""
    return list(_index(trace).events.get(node_id, ()))


def replacements(trace: Trace, removal: Event) -> list[Event]:
    """Return the events that created nodes from a removed node, in the step that removed it."""
    index = _index(trace)
    successors = index.events_of(set(index.successors.get(removal.node.id, ())))
    return [e for e in successors if e.event == "made" and e.step.id == removal.step.id]


def blame(trace: Trace, node: Node) -> Blame:
    index = _index(trace)
    history = events(trace, node.id)
    lineage = [node.id]
    for ancestor, until in _ancestors(index, node.id):
        lineage.append(ancestor)
        # What happened to an ancestor after this node was derived from it is irrelevant.
        earlier = (e for e in index.events.get(ancestor, ()) if e.position <= until)
        history += [event for event in earlier if event.event != "removed"]
    history.sort(key=lambda event: (event.position, event.node.id == node.id))
    originals = tuple(index.exported[i] for i in lineage if i in index.exported)
    sources = (known.origin.source for known in (node, *originals, *(e.node for e in history)))
    return Blame(node, tuple(history), originals, next(filter(None, sources), None))


def follow(trace: Trace, node_id: int, step: Step, forwards: bool) -> Event | None:
    """Return a node's next event after a step, or its previous event before the step.

    The search continues into the nodes that replaced it, or backwards into those it was made from.
    """
    index = _index(trace)
    if not forwards:
        for generation in _generations(index.parents, node_id):
            found = [e for e in index.events_of(generation) if e.position < step.span[0]]
            if found := [event for event in found if event.event != "removed"]:
                return max(found, key=lambda event: event.position)
        return None
    for generation in _generations(index.successors, node_id):
        if found := [e for e in index.events_of(generation) if e.position >= step.span[1]]:
            event = min(found, key=lambda event: event.position)
            made = replacements(trace, event) if event.event == "removed" else []
            return made[-1] if made else event
        if not all(map(index.is_gone, generation)):
            break
    return None


def counterpart(trace: Trace, node_id: int, other: Trace) -> int | None:
    """Return the id of the same node in another run of the model, or None if that run lacks it.

    The candidates have the same op and model source line, and were created by the same step. If
    both runs have equally many candidates they are paired in order, and otherwise by name.
    """
    ours = _nodes_by_origin(trace)
    origin = next((origin for origin, nodes in ours.items() if node_id in nodes), None)
    if origin is None:
        return None
    here, there = ours[origin], _nodes_by_origin(other).get(origin, {})
    if len(here) == len(there):
        return list(there)[list(here).index(node_id)]
    return next((i for i, name in there.items() if name == here[node_id]), None)


def _nodes_by_origin(trace: Trace) -> dict[tuple[str, ...], dict[int, str]]:
    """Group the ids and names of all nodes by where they first appeared, their op and source."""
    first: dict[int, tuple[str, Node]] = {}
    for node_id, history in _index(trace).events.items():
        if history[0].event == "made":
            first[node_id] = owning_step(trace, history[0].step).key, history[0].node
    for graph, states in trace.histories.items():
        path = graph_path(trace, graph)
        for node in states.first:
            first.setdefault(node.id, (path, node))
    by_origin: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for where, node in first.values():
        by_origin[where, node.target, node.origin.module, node.origin.source][node.id] = node.name
    return by_origin


class _Index:
    """The events and parent links of every node, built once for all lineage queries on a trace."""

    def __init__(self, trace: Trace) -> None:
        self.events: dict[int, list[Event]] = {}
        self.parents: dict[int, dict[int, None]] = defaultdict(dict)  # dicts as ordered sets
        self.successors: dict[int, dict[int, None]] = defaultdict(dict)
        self.end = len(trace.delta_graphs)
        self.exported: dict[int, Node] = {}
        for history in trace.histories.values():
            for node in history.first:
                self._link(node)
                if history.first.info.kind != "partition" and history.first.info.source is None:
                    self.exported.setdefault(node.id, node)
        self._read_deltas(trace)

    def events_of(self, nodes: set[int]) -> list[Event]:
        return [event for node in sorted(nodes) for event in self.events.get(node, ())]

    def is_gone(self, node_id: int) -> bool:
        return node_id in self.events and self.events[node_id][-1].event == "removed"

    def made_at(self, node_id: int) -> int | None:
        return next((e.position for e in self.events.get(node_id, ()) if e.event == "made"), None)

    def _read_deltas(self, trace: Trace) -> None:
        taken = destinations(trace)
        owners = {position: step for step in trace.steps for position in range(*step.span)}
        for position, step in sorted(owners.items()):
            graph = trace.delta_graphs[position]
            history = trace.histories[graph]
            for node_id, edit in history.edits[history.version(position)].items():
                node = edit.after or edit.before
                if node is None:
                    continue
                self._link(node)
                if edit.is_real:
                    moved_out = node_id in taken and taken[node_id].parent == graph
                    kind = _kind(edit, moved_out)
                    at = (kind == "made" and node.origin.made_at) or _line_of(trace, step)
                    event = Event(step, graph, kind, node, edit, at, position)
                    self.events.setdefault(node_id, []).append(event)

    def _link(self, node: Node) -> None:
        for parent in node.parents:
            self.parents[node.id][parent] = None
            self.successors[parent][node.id] = None


_indexes: WeakKeyDictionary[Trace, _Index] = WeakKeyDictionary()


def _index(trace: Trace) -> _Index:
    if trace not in _indexes:
        _indexes[trace] = _Index(trace)
    return _indexes[trace]


def _kind(edit: Edit, moved_out: bool) -> EventKind:
    if edit.after is None:
        return "delegated" if moved_out else "removed"
    return "changed" if edit.before else "made"


def _line_of(trace: Trace, step: Step) -> str | None:
    return step.at or owning_step(trace, step).at


def _ancestors(index: _Index, node_id: int) -> Iterator[tuple[int, int]]:
    """Yield a node's ancestors, nearest first, each with the position where its child was made."""
    seen = {node_id}
    pending = deque([(node_id, index.end)])
    while pending:
        child, until = pending.popleft()
        made = index.made_at(child)
        until = until if made is None else min(made, until)
        for parent in index.parents.get(child, ()):
            if parent not in seen:
                seen.add(parent)
                pending.append((parent, until))
                yield parent, until


def _generations(links: Mapping[int, Mapping[int, None]], node_id: int) -> Iterator[set[int]]:
    generation, seen = {node_id}, {node_id}
    while generation:
        yield generation
        generation = {linked for node in generation for linked in links.get(node, ())} - seen
        seen |= generation
