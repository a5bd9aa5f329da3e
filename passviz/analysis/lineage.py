"""A node's history: the steps that made and changed it, and the nodes that it came from."""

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
    """One thing that happened to one node."""

    step: Step  # the innermost
    graph: int
    event: EventKind
    node: Node  # as the step left it, or last saw it
    edit: Edit
    at: str | None  # the line of the pass
    position: int  # in the trace's sequence of deltas


@dataclass(frozen=True)
class Blame:
    """A node's whole history, back to the exported model."""

    node: Node
    history: tuple[Event, ...]  # oldest first; its ancestors' events and its own
    originals: tuple[Node, ...]  # the nodes of the exported model that it comes from, nearest first
    model_source: str | None


def events(trace: Trace, node_id: int) -> list[Event]:
    """All that happened to one node, in any graph, oldest first."""
    return list(_index(trace).events.get(node_id, ()))


def replacements(trace: Trace, removal: Event) -> list[Event]:
    """What the step that removed a node made from it."""
    index = _index(trace)
    heirs = index.events_of(set(index.heirs.get(removal.node.id, ())))
    return [e for e in heirs if e.event == "made" and e.step.id == removal.step.id]


def blame(trace: Trace, node: Node) -> Blame:
    index = _index(trace)
    history = events(trace, node.id)
    family = [node.id]
    for ancestor, until in _ancestors(index, node.id):
        family.append(ancestor)
        # What befell an ancestor later is no part of this node's past.
        earlier = (e for e in index.events.get(ancestor, ()) if e.position <= until)
        history += [event for event in earlier if event.event != "removed"]
    history.sort(key=lambda event: (event.position, event.node.id == node.id))
    originals = tuple(index.exported[i] for i in family if i in index.exported)
    sources = (known.origin.source for known in (node, *originals, *(e.node for e in history)))
    return Blame(node, tuple(history), originals, next(filter(None, sources), None))


def follow(trace: Trace, node_id: int, step: Step, forwards: bool) -> Event | None:
    """The node's next or previous event, seen from a step.

    Past its end it is followed into what was made from it, and before its start into its parents.
    """
    index = _index(trace)
    if not forwards:
        for generation in _generations(index.parents, node_id):
            found = [e for e in index.events_of(generation) if e.position < step.span[0]]
            if found := [event for event in found if event.event != "removed"]:
                return max(found, key=lambda event: event.position)
        return None
    for generation in _generations(index.heirs, node_id):
        if found := [e for e in index.events_of(generation) if e.position >= step.span[1]]:
            event = min(found, key=lambda event: event.position)
            made = replacements(trace, event) if event.event == "removed" else []
            return made[-1] if made else event
        if not all(map(index.is_gone, generation)):
            break
    return None


def counterpart(trace: Trace, node_id: int, other: Trace) -> int | None:
    """The same node in another run of the same model, or None where that run lacks it.

    It is one of the same op and model line that the same step made: the one in the same place
    among those or, if their number differs, the one of the same name.
    """
    ours = _births(trace)
    birth = next((birth for birth, nodes in ours.items() if node_id in nodes), None)
    if birth is None:
        return None
    here, there = ours[birth], _births(other).get(birth, {})
    if len(here) == len(there):
        return list(there)[list(here).index(node_id)]
    return next((i for i, name in there.items() if name == here[node_id]), None)


def _births(trace: Trace) -> dict[tuple[str, ...], dict[int, str]]:
    """The names of all nodes by id, grouped by where and as what they first appeared."""
    first: dict[int, tuple[str, Node]] = {}
    for node_id, history in _index(trace).events.items():
        if history[0].event == "made":
            first[node_id] = owning_step(trace, history[0].step).key, history[0].node
    for graph, states in trace.histories.items():
        path = graph_path(trace, graph)
        for node in states.first:
            first.setdefault(node.id, (path, node))
    births: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for where, node in first.values():
        births[where, node.target, node.origin.module, node.origin.source][node.id] = node.name
    return births


class _Index:
    """One walk over a trace's deltas, which every question about lineage shares."""

    def __init__(self, trace: Trace) -> None:
        self.events: dict[int, list[Event]] = {}
        self.parents: dict[int, dict[int, None]] = defaultdict(dict)  # ordered sets
        self.heirs: dict[int, dict[int, None]] = defaultdict(dict)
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
            self.heirs[parent][node.id] = None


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
    """Nearest first, each with the position at which its descendant was made from it."""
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
