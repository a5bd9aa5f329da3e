"""Node identity: which node of a rebuilt graph is which node of the graph that it came from.

It is observed as nodes are copied and retraced, never guessed from names, and it is kept beside
the nodes so that they stay as the flow made them.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

from torch import fx
from torch._ops import OpOverload

from passviz.capture.frameworks import dialect_op, unwrapped_proxy
from passviz.capture.locations import SourceLine
from passviz.trace import Origin

# Tracers make these on their own account, so they do not show which graph is being rebuilt.
_FRAMING_OPS = ("placeholder", "get_attr", "output")
_NO_ORIGIN = Origin()


@dataclass(slots=True, eq=False)
class Identity:
    """What one node and all its copies share."""

    parents: tuple[Identity, ...] = ()
    made_at: SourceLine | None = None
    witnessed: bool = False  # it was seen being added to a graph
    id: int = 0  # given when a snapshot first sees it, so scratch nodes use up none
    origin: Origin = _NO_ORIGIN

    def known_parents(self) -> list[Identity]:
        """The nearest ancestors that the trace has seen."""
        known: dict[Identity, None] = {}
        for parent in self.parents:
            known.update(dict.fromkeys([parent] if parent.id else parent.known_parents()))
        return list(known)


@dataclass(slots=True)
class GraphOrigin:
    """Which recorded graph an fx graph stems from, and from which of its versions."""

    track: Any
    epoch: int
    complete: bool = False  # once it has an output, a new node in it is an edit and no copy


@dataclass(slots=True)
class Visit:
    """An interpreter is running one node."""

    node: fx.Node
    identity: Identity
    tick: int = 0
    created: list[fx.Node] = field(default_factory=list)
    at: SourceLine | None = None  # the pass's line that made the first of them
    result: Identity | None = None  # what its users read in its place

    def descendant(self, at: SourceLine | None) -> Identity:
        self.at = self.at or at
        return Identity((self.identity,), at)


class _Visits(threading.local):
    def __init__(self) -> None:
        self.open: list[Visit] = []


class _Identities:
    """A weak map from nodes to identities. It runs no Python as a node dies, which a retrace makes
    thousands do, and `find` is a bare dict lookup."""

    def __init__(self) -> None:
        self._entries: dict[ref[fx.Node], Identity] = {}
        self._drop = self._entries.pop
        self.find = self._entries.get  # takes `ref(node)`

    def get(self, node: fx.Node) -> Identity | None:
        return self.find(ref(node))

    def __setitem__(self, node: fx.Node, identity: Identity) -> None:
        self._entries[ref(node, self._drop)] = identity


class Ancestry:
    """The identity of each live node, and the origin of each live graph."""

    def __init__(self) -> None:
        self.nodes = _Identities()
        self.graphs: WeakKeyDictionary[fx.Graph, GraphOrigin] = WeakKeyDictionary()
        self.visits = _Visits()
        self._last_id = 0

    def of(self, node: fx.Node) -> Identity:
        identity = self.nodes.find(ref(node))
        if identity is None:
            identity = self.nodes[node] = Identity()
        return identity

    def number(self, node: fx.Node) -> int:
        identity = self.nodes.find(ref(node)) or self.of(node)
        if not identity.id:
            identity.id = self._last_id = self._last_id + 1
        return identity.id

    def id_of(self, node: fx.Node) -> int | None:
        identity = self.nodes.find(ref(node))
        return identity.id or None if identity else None

    def ids_of(self, nodes: Iterable[object]) -> tuple[int, ...]:
        ids = (self.id_of(node) for node in nodes if isinstance(node, fx.Node))
        return tuple(dict.fromkeys(node_id for node_id in ids if node_id))

    def created(self, node: fx.Node, source: fx.Node | None, at: SourceLine | None) -> None:
        """`source` is the node being run, or the loop's current one."""
        parent = self.nodes.get(source) if source is not None else None
        self.nodes[node] = Identity((parent,) if parent else (), at, witnessed=True)

    def stands_for(self, node: fx.Node, others: Iterable[object]) -> None:
        self.of(node).parents = tuple(self.of(n) for n in others if isinstance(n, fx.Node))

    def derive(self, node: fx.Node, source: fx.Node) -> GraphOrigin | None:
        """Note that `node` was built from `source`, and return its graph's descent."""
        graph = node.graph
        descent = self.graphs.get(graph)
        origin = self.graphs.get(source.graph)
        if origin is None:
            return descent
        if descent is None:
            finished = node.op != "output" and graph.find_nodes(op="output", sort=False)
            if finished:
                return None  # a foreign graph that borrows a node
            descent = self.graphs[graph] = GraphOrigin(origin.track, origin.epoch)
        elif not descent.complete and node.op not in _FRAMING_OPS:
            descent.track, descent.epoch = origin.track, origin.epoch
        return descent

    def copied(self, node: fx.Node, source: fx.Node) -> None:
        identity = self.nodes.get(source)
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

    def settle(self, visit: Visit, result: object) -> None:
        """The node that stands for the visited one keeps its identity if it is the same op."""
        proxy = unwrapped_proxy(result)
        returned = proxy.node if isinstance(proxy, fx.Proxy) else None
        same = [node for node in visit.created if _same_op(node, visit.node)]
        if returned in same:
            self.nodes[returned] = visit.identity
        elif len(same) == 1:
            self.nodes[same[0]] = visit.identity
        if returned is not None:
            visit.result = self.nodes.get(returned)
        visit.created.clear()


def _same_op(new: fx.Node, old: fx.Node) -> bool:
    if new.op != old.op or new.op == "get_attr":
        return False
    if new.target is old.target or new.op in _FRAMING_OPS:
        return True
    return _aten(new.target) == _aten(old.target)


def _aten(target: Any) -> object:
    """An edge op is its ATen op in another dialect."""
    op, dialect = dialect_op(target)
    if dialect == "backend":
        return target
    # An op that was looked up by the overload "" is a second object.
    return str(op) if isinstance(op, OpOverload) else op
