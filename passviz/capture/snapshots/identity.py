"""Tracks which node of a rebuilt graph corresponds to which node of the original graph.

Identity is observed as nodes are copied and retraced, and is never guessed from names. It is stored
outside the nodes, so that they stay exactly as the lowering made them.

The nodes that a retrace creates are only noted at first, and are resolved in one batch on demand.
That is faster, because the retrace evicts these tables from the CPU cache between two nodes.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar
from weakref import ref

from msgspec import Struct
from torch import fx
from torch._ops import OpOverload

from passviz.capture.frameworks import dialect_op
from passviz.capture.locations import SourceLine
from passviz.trace import Origin

# Tracers create these nodes themselves, so they do not show which graph is being rebuilt.
_FRAMING_OPS = ("placeholder", "get_attr", "output")
NO_ORIGIN = Origin()

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Identity(Struct, eq=False):
    """The identity that a node shares with all its copies."""

    parents: tuple[Identity, ...] = ()
    made_at: SourceLine | None = None
    seen_created: bool = False  # it was seen being added to a graph
    id: int = 0  # assigned when a snapshot first sees it, so that temporary nodes use no id
    origin: Origin = NO_ORIGIN

    def known_parents(self) -> list[Identity]:
        """Return the nearest ancestors that are in the trace."""
        known: dict[Identity, None] = {}
        for parent in self.parents:
            known.update(dict.fromkeys([parent] if parent.id else parent.known_parents()))
        return list(known)


class GraphOrigin(Struct):
    """The recorded graph that an fx graph is derived from, and the version of it."""

    track: Any
    epoch: int
    complete: bool = False  # it has an output, so a new node in it is an edit and not a copy


class Visit(Struct, eq=False, gc=False):
    """The handling of one node: an interpreter runs it, or a loop builds its part of a new
    graph."""

    node: fx.Node
    tick: int = 0
    created: list[fx.Node] = []
    # These are the pass's lines that made the last nodes of `created`, which have no identity yet.
    lines: list[SourceLine | None] = []
    returned: fx.Node | None = None
    at: SourceLine | None = None  # the first of those lines
    result: Identity | None = None  # the node that replaces the visited one for its users


class _Visits(threading.local):
    def __init__(self) -> None:
        self.open: list[Visit] = []
        self.ended: list[Visit] = []  # the visits whose nodes have no identity yet


class _WeakMap(Generic[_Key, _Value]):
    """A fast map with weak keys. No Python code runs when a key dies, which thousands do in a
    retrace, and `find` is a bare dict lookup."""

    def __init__(self) -> None:
        self._entries: dict[ref[_Key], _Value] = {}
        self._drop = self._entries.pop
        self.find = self._entries.get  # takes `ref(key)`

    def __setitem__(self, key: _Key, value: _Value) -> None:
        self._entries[ref(key, self._drop)] = value


class Ancestry:
    """The identity of each live node, and the origin of each live graph."""

    def __init__(self) -> None:
        self.nodes: _WeakMap[fx.Node, Identity] = _WeakMap()
        self.graphs: _WeakMap[fx.Graph, GraphOrigin] = _WeakMap()
        self.visits = _Visits()
        self.last_id = 0

    def known(self, node: fx.Node) -> Identity | None:
        if (identity := self.nodes.find(ref(node))) is None:
            self.catch_up()
            return self.nodes.find(ref(node))
        return identity

    def descent(self, graph: fx.Graph) -> GraphOrigin | None:
        self.catch_up()
        return self.graphs.find(ref(graph))

    def of(self, node: fx.Node) -> Identity:
        identity = self.known(node)
        if identity is None:
            identity = self.nodes[node] = Identity()
        return identity

    def of_all(self, nodes: Sequence[fx.Node]) -> list[Identity]:
        found: list[Any] = [*map(self.nodes.find, map(ref, nodes))]
        return found if all(found) else [*map(self.of, nodes)]

    def number(self, node: fx.Node) -> int:
        identity = self.nodes.find(ref(node)) or self.of(node)
        if not identity.id:
            identity.id = self.last_id = self.last_id + 1
        return identity.id

    def id_of(self, node: fx.Node) -> int | None:
        identity = self.known(node)
        return identity.id or None if identity else None

    def ids_of(self, nodes: Iterable[object]) -> tuple[int, ...]:
        ids = (self.id_of(node) for node in nodes if isinstance(node, fx.Node))
        return tuple(dict.fromkeys(node_id for node_id in ids if node_id))

    def created(self, node: fx.Node, source: fx.Node | None, at: SourceLine | None) -> None:
        """Note a new node, whose parent is `source`: the node being run, or the loop's current
        node."""
        parent = self.known(source) if source is not None else None
        self.nodes[node] = Identity((parent,) if parent else (), at, seen_created=True)

    def stands_for(self, node: fx.Node, others: Iterable[object]) -> None:
        self.of(node).parents = tuple(self.of(n) for n in others if isinstance(n, fx.Node))

    def derive(self, node: fx.Node, source: fx.Node) -> GraphOrigin | None:
        """Note that `node` was built from `source`, and return the origin of its graph."""
        graph, find = node.graph, self.graphs.find
        descent, origin = find(ref(graph)), find(ref(source.graph))
        if origin is None:
            return descent
        if descent is None:
            finished = node.op != "output" and graph.find_nodes(op="output", sort=False)
            if finished:
                return None  # an unrelated graph has copied one node
            descent = self.graphs[graph] = GraphOrigin(origin.track, origin.epoch)
        elif not descent.complete and node.op not in _FRAMING_OPS:
            descent.track, descent.epoch = origin.track, origin.epoch
        return descent

    def copied(self, node: fx.Node, source: fx.Node) -> None:
        self.catch_up()
        identity = self.nodes.find(ref(source))
        if identity is None:
            return
        descent = self.derive(node, source)
        if descent is None:
            return
        if descent.complete and node.op != "output":
            duplicate = self.of(node)
            duplicate.parents = (identity, *duplicate.parents)
        else:
            self.nodes[node] = identity

    def catch_up(self) -> None:
        """Give identities to the nodes that visits have created. Call before a graph gets its
        output."""
        visits = self.visits
        if ended := visits.ended:
            visits.ended = []
            self._settle_all(ended)
        for visit in visits.open:
            if visit.lines:
                self.identify(visit, derives=True)

    def _settle_all(self, visits: Iterable[Visit]) -> None:
        """Settle finished visits, with a fast path for the usual one that only repeats its node."""
        nodes, derived = self.nodes, None
        for visit in visits:
            old, new = visit.node, visit.returned
            alone = visit.created == [new] and visit.lines
            if new and alone and _same_op(new, old) and (identity := nodes.find(ref(old))):
                if derived != (graphs := (new.graph, old.graph, new.op in _FRAMING_OPS)):
                    self.derive(new, old)
                    derived = graphs
                nodes[new] = visit.result = identity
                visit.at, visit.returned = visit.at or visit.lines[0], None
                visit.created.clear()
                visit.lines.clear()
            else:
                self.settle(visit, derives=True)
                derived = None

    def identify(self, visit: Visit, derives: bool = False, kept: fx.Node | None = None) -> None:
        """Make the visited node the parent of those created. With `derives`, link their graphs
        too."""
        lines, visit.lines = visit.lines, []
        parents = (self.of(visit.node),)
        for node, at in zip(visit.created[-len(lines) :], lines, strict=True):
            if derives:
                self.derive(node, visit.node)
            if node is not kept:
                self.nodes[node] = Identity(parents, at)
            visit.at = visit.at or at

    def settle(self, visit: Visit, derives: bool = False) -> None:
        """Finish a visit. A new node with the same op as the visited one takes over its
        identity."""
        created, returned = visit.created, visit.returned
        kept = None
        if returned in created and _same_op(returned, visit.node):
            kept = returned
        elif len(same := [node for node in created if _same_op(node, visit.node)]) == 1:
            kept = same[0]
        if visit.lines:
            self.identify(visit, derives, kept)
        if kept is not None:
            self.nodes[kept] = self.of(visit.node)
        if returned is not None:
            visit.result = self.nodes.find(ref(returned))
        visit.created, visit.returned = [], None


def _same_op(new: Any, old: fx.Node) -> bool:
    if new.op != old.op or new.op == "get_attr":
        return False
    if new.target is old.target or new.op in _FRAMING_OPS:
        return True
    return _aten(new.target) == _aten(old.target)


def _aten(target: Any) -> object:
    """Return a value that is equal for an edge op and its ATen op."""
    op, dialect = dialect_op(target)
    if dialect == "backend":
        return target
    # Looking an op up by the overload "" gives a different object, so names are compared.
    return str(op) if isinstance(op, OpOverload) else op
