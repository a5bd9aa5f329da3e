"""Follows one method, partition or branch through the successive fx graphs that represent it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import is_
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from torch import fx, nn

from passviz.capture.observer import LiveCompile
from passviz.capture.snapshots.bindings import BindingFinder, BoundValue, SpecIndex
from passviz.capture.snapshots.calls import CallDescriber, describe_origin
from passviz.capture.snapshots.constants import Fingerprints, is_real, version_of
from passviz.capture.snapshots.identity import NO_ORIGIN, Ancestry, Identity
from passviz.capture.snapshots.meta_text import MetaDescriber, MutationCheck
from passviz.capture.snapshots.pairing import pair
from passviz.capture.snapshots.recorded_graph import Change, RecordedGraph
from passviz.capture.snapshots.values import describe_value
from passviz.capture.sources import Sources
from passviz.trace import Binding, GraphInfo, Node, Origin
from passviz.trace.graph import FRONT

read_meta = fx.Node.meta.__get__  # reads `meta` without triggering its hook
_FED_OPS = ("placeholder", "get_attr", "call_module")
_MAX_PARENTS = 12
_CALL_PARTS = 4

OnDescribed = Callable[[Node, fx.Node, Any], None]  # see `Observer.node_described`


@dataclass(frozen=True)
class TrackingContext:
    """The helpers that all tracked graphs of a recording share."""

    ancestry: Ancestry
    calls: CallDescriber
    describer: MetaDescriber
    fingerprints: Fingerprints
    sources: Sources
    subgraph_of: Callable[[TrackedGraph, fx.Node, Any], TrackedGraph | None]
    on_described: OnDescribed


class _Seen(Struct, gc=False):
    """The last description of a live node, and what to check to see that it is still valid."""

    node: Node
    parts: tuple[Any, ...]  # what `_parts_of` gave
    checks: tuple[MutationCheck, ...]
    val: Any
    val_version: int
    layer: str

    def still_holds(self, node: fx.Node) -> bool:
        """Return whether the description is still valid. The binding is checked separately."""
        now = _parts_of(node)
        return (
            node.name == self.node.name
            and len(now) == len(self.parts)
            and all(map(is_, now, self.parts))
            and all(map(MutationCheck.holds, self.checks))
            and version_of(self.val) == self.val_version
        )


class TrackedGraph:
    """A recorded graph, with the live fx graph that currently represents it."""

    def __init__(
        self, info: GraphInfo, tools: TrackingContext, parent: TrackedGraph | None = None
    ) -> None:
        self.info = info
        self.parent = parent
        self.compile: LiveCompile | None = parent.compile if parent else None
        self.recorded = RecordedGraph(info.id, ())
        self.epoch = 0  # counts its versions, to tell a stale copy from a fresh one
        # The epoch of the last pass's input, and that pass's step id.
        self.last_input: tuple[int, int] | None = None
        self.graph: fx.Graph | None = None
        self.module: Any = None
        self.programs: list[Any] = []  # the newest first
        self.feeds: dict[int, BoundValue] = {}
        self.branches: dict[int, TrackedGraph] = {}  # by the id of the node that refers to each
        # Its live nodes that refer to an input, weight or submodule.
        self.fed: dict[fx.Node, None] = {}
        self.weights: dict[fx.Node, Any] = {}  # of those, the placeholders that hold real tensors
        self.of_unknown_origin = 0  # how many nodes of the last graph read have no known origin
        self._tools = tools
        # In a graph that has `val`, a node without one is a fault that must stay visible.
        self._has_vals = True
        self._identities: dict[int, Identity] = {}
        self._seen: dict[fx.Node, _Seen] = {}
        self._specs = SpecIndex()
        self._weights_were: object = None  # `_weights_state` when every placeholder was last bound

    def release(self) -> None:
        """Drop the references to the lowering's objects. The graph can still be followed later."""
        for branch in self.branches.values():
            branch.release()
        self.graph = self.module = None
        self.programs, self.fed, self.weights, self._seen = [], {}, {}, {}
        self._specs, self._weights_were = SpecIndex(), None
        self.feeds = {node_id: replace(feed, value=None) for node_id, feed in self.feeds.items()}

    def read(self, graph: fx.Graph) -> list[Node]:
        """Describe every node of `graph`, and make it the live graph."""
        ancestry = self._tools.ancestry
        ancestry.catch_up()
        live = [*graph.nodes]
        self._has_vals = any("val" in read_meta(node) for node in live)
        identities = ancestry.of_all(live)
        feeds = self._checked_feeds(graph)
        if graph is not self.graph:
            self._seen, self.graph = {}, graph
            if self._find_identities(live, identities, feeds):
                identities = ancestry.of_all(live)
        self.of_unknown_origin = 0
        for node, each in zip(live, identities, strict=True):
            if not each.id:
                ancestry.number(node)
                self.of_unknown_origin += node.op == "call_function" and not (
                    each.parents or each.seen_created
                )
        ids = {node: each.id for node, each in zip(live, identities, strict=True)}
        self.fed, self.weights = {}, {}
        nodes = [*map(self._describe, live, identities, repeat(feeds), repeat(ids))]
        self._forget(self.recorded.nodes.keys() - ids.values())
        if not feeds.unchanged:
            self._weights_were = self._weights_state(feeds)
        return nodes

    def _checked_feeds(self, graph: Any) -> BindingFinder:
        """Return a finder that knows whether any placeholder's weight has changed.

        No hook sees weights change, and this runs around every pass, so all placeholders are tested
        at once. If something has changed, the caller must bind each one again and store the new
        state.
        """
        feeds = self._feeds(graph)
        feeds.unchanged = self._weights_state(feeds) == self._weights_were
        if not feeds.unchanged:
            self._specs.looked_back = False
        return feeds

    def _weights_state(self, feeds: BindingFinder) -> object:
        return feeds.tables(), self._tools.fingerprints.state_of(self.weights.values())

    def _find_identities(
        self, live: Sequence[fx.Node], identities: Sequence[Identity], feeds: BindingFinder
    ) -> bool:
        """Pair the nodes of a rebuilt graph with the old ones. Return False if nothing was in
        doubt."""
        ancestry, known = self._tools.ancestry, self.recorded.nodes
        if len(set(identities)) < len(live):
            self._separate_duplicates(live)
        elif known.keys() <= {identity.id for identity in identities}:
            return False

        def feed_of(node: fx.Node) -> BoundValue | None:
            return feeds.of(node, self.feeds.get(ancestry.of(node).id))

        old = [known[node_id] for node_id in self.recorded.order]
        pair(live, old, self.feeds, self._identities, feed_of, ancestry)
        return True

    def update(
        self, stale: Collection[fx.Node], moved: Collection[fx.Node], rebind: bool = False
    ) -> Change | None:
        """Describe only the touched nodes, so that the cost depends on the size of the rewrite.
        With `rebind`, also describe those whose weight or branch may have changed."""
        if not rebind:
            return self._update(stale, moved, self._feeds(self.graph)) if stale else None
        feeds = self._checked_feeds(self.graph)
        fed = [
            node
            for node in self.fed
            if not (feeds.unchanged if node.op == "placeholder" else self._same_weight(node, feeds))
        ]
        change = self._update(dict.fromkeys((*stale, *fed)), moved, feeds) if stale or fed else None
        if not feeds.unchanged:
            self._weights_were = self._weights_state(feeds)
        return change

    def _same_weight(self, node: fx.Node, feeds: BindingFinder) -> bool:
        """Return whether an attribute node still refers to the same tensor, with the same
        values."""
        was, value = self._seen[node].node, feeds.attribute(node.target)
        feed = self.feeds.get(was.id)
        if not (feed and was.binding and value is feed.value and is_real(value)):
            return False
        return was.binding.constant == self._tools.fingerprints.of(value)

    def _update(
        self, stale: Iterable[fx.Node], moved: Collection[fx.Node], feeds: BindingFinder
    ) -> Change | None:
        ancestry, known = self._tools.ancestry, self.recorded.nodes
        live, removed = [], []
        for node in stale:
            if not node._erased:
                live.append(node)
            elif (node_id := ancestry.id_of(node)) in known:
                removed.append(node_id)
                self.fed.pop(node, None)
                self.weights.pop(node, None)
                self._seen.pop(node, None)
        if removed and (renewed := self._keep_output(live, removed)):
            moved = {*moved, renewed}
        identities = ancestry.of_all(live)
        unplaced = [
            node
            for node, each in zip(live, identities, strict=True)
            if (each.id or ancestry.number(node)) not in known or node in moved
        ]
        if removed:
            replaced = tuple(self._identities[node_id] for node_id in removed[:_MAX_PARENTS])
            for identity in identities:
                if identity.id not in known:
                    identity.parents += replaced
        put = [*map(self._describe, live, identities, repeat(feeds), repeat({}))]
        if not (removed or unplaced):
            return self.recorded.commit(put)
        self._forget(removed)
        placed = self._places(unplaced)
        shifted = self.recorded.shifted(placed, removed)
        return self.recorded.commit(put, removed, placed, shifted)

    def _keep_output(self, live: Sequence[fx.Node], removed: list[int]) -> fx.Node | None:
        """Give a new output node the identity of the one that it replaces, and return it."""
        ancestry, known = self._tools.ancestry, self.recorded.nodes
        old = next((node_id for node_id in removed if known[node_id].op == "output"), None)
        new = next((n for n in live if n.op == "output" and not ancestry.id_of(n)), None)
        if old is None or new is None:
            return None
        removed.remove(old)
        ancestry.nodes[new] = self._identities[old]
        return new

    def _places(self, unplaced: Sequence[fx.Node]) -> list[tuple[int, int]]:
        """Pair each node with its predecessor, in an order in which the predecessor is placed
        first."""
        number = self._tools.ancestry.number
        waiting = set(unplaced)
        placed = []
        for node in unplaced:
            run = []
            while node in waiting:
                waiting.remove(node)
                run.append(node)
                node = node.prev
            placed += [
                (number(n), FRONT if n.prev.op == "root" else number(n.prev)) for n in reversed(run)
            ]
        return placed

    def _feeds(self, graph: Any) -> BindingFinder:
        return BindingFinder(self.programs, (self.module, graph.owning_module), self._specs)

    def _forget(self, ids: Iterable[int]) -> None:
        for node_id in ids:
            self.feeds.pop(node_id, None)
            self.branches.pop(node_id, None)
            self._identities.pop(node_id, None)

    def _separate_duplicates(self, live: Sequence[fx.Node]) -> None:
        ancestry = self._tools.ancestry
        taken = set()
        for node in live:
            identity = ancestry.of(node)
            if identity in taken:
                ancestry.nodes[node] = Identity((identity,))
            taken.add(identity)

    def _describe(
        self, node: fx.Node, identity: Identity, feeds: BindingFinder, ids: dict[fx.Node, int]
    ) -> Node:
        """Describe one node. `ids` holds any ids that are already known, which saves looking them
        up."""
        tools, op, seen = self._tools, node.op, self._seen.get(node)
        layer = self._layer_text(node, feeds) if op == "call_module" else ""
        if seen and seen.layer == layer and seen.still_holds(node):
            was = seen.node
            if op not in _FED_OPS or self._bind(node, was.id, feeds, was) == was.binding:
                return was
        meta = read_meta(node)
        val = meta.get("val")
        if val is None and self.info.role == "pre-grad":
            val = meta.get("example_value")  # Dynamo's name for `val`
        if val is None and not self._has_vals:
            val = meta.get("tensor_meta")  # what ShapeProp leaves after `symbolic_trace`
        parts = _parts_of(node)
        if seen and all(map(is_, seen.parts, parts[:_CALL_PARTS])):
            call, inputs = seen.node.call, seen.node.inputs
        else:
            operands: list[fx.Node] = []
            call = tools.calls.of(node, operands)
            inputs = (*map(ids.get, operands),)  # type: ignore[arg-type]
            if not all(inputs):
                inputs = (*map(tools.ancestry.number, operands),)

        old = self.recorded.nodes.get(identity.id)
        origin, parents = (old.origin, old.parents) if old else self._introduce(identity, meta)
        checks: list[MutationCheck] = []
        if isinstance(val, list):
            checks.append(MutationCheck())
            checks[0].watch(val)
        described = Node(
            identity.id,
            node.name,
            call,
            inputs,
            # Export leaves the output's val unset, and any retrace fills it in.
            None if op == "output" else describe_value(val),
            tools.describer.meta(meta, checks) + (("submodule", layer),) * bool(layer),
            origin,
            self._bind(node, identity.id, feeds, old) if op in _FED_OPS else None,
            parents,
        )
        if described == old:
            described = old
        else:
            feed = self.feeds.get(identity.id)
            tools.on_described(described, node, feed.value if feed else None)
        self._seen[node] = _Seen(described, parts, (*checks,), val, version_of(val), layer)
        return described

    def _layer_text(self, node: fx.Node, feeds: BindingFinder) -> str:
        """Describe the layer that a node calls, since a pass may change nothing but that."""
        layer = feeds.attribute(node.target)
        if not isinstance(layer, nn.Module) or isinstance(layer, fx.GraphModule):
            return ""
        self.fed[node] = None
        return self._tools.describer.layer(layer)

    def _introduce(self, identity: Identity, meta: Any) -> tuple[Origin, tuple[int, ...]]:
        self._identities[identity.id] = identity
        parents = [p for p in identity.known_parents() if p is not identity][:_MAX_PARENTS]
        if identity.origin == NO_ORIGIN:
            inherited = next((p.origin for p in parents if p.origin.source), NO_ORIGIN)
            made_at = self._tools.sources.name(identity.made_at)
            identity.origin = describe_origin(meta, inherited, made_at)
        return identity.origin, tuple(parent.id for parent in parents)

    def _bind(
        self, node: fx.Node, node_id: int, feeds: BindingFinder, old: Node | None
    ) -> Binding | None:
        feed = self.feeds.get(node_id)
        if feeds.unchanged and feed and old and _is_same_placeholder(node, old):
            self.fed[node] = None
            if feed.is_real:
                self.weights[node] = feed.value
            return old.binding
        feed = feeds.of(node, feed)
        if feed is None:
            return None
        self.fed[node] = None
        self.feeds[node_id] = feed
        self.weights.pop(node, None)
        was = old.binding if old else None
        if feed.role == "graph":
            subgraph = self._tools.subgraph_of(self, node, feed.value)
            return Binding("graph", feed.key, subgraph=subgraph.info.id) if subgraph else was
        feed.is_real = is_real(feed.value)
        if feed.is_real:
            if node.op == "placeholder":
                self.weights[node] = feed.value
            return Binding(feed.role, feed.key, self._tools.fingerprints.of(feed.value))
        return Binding(feed.role, feed.key, was.constant if was and was.key == feed.key else None)


def _parts_of(node: fx.Node) -> tuple[Any, ...]:
    """Return the live objects that describe a node. The first `_CALL_PARTS` make up its call."""
    meta = read_meta(node)
    return node._args, node._kwargs, node.target, node.op, meta, *meta, *meta.values()


def _is_same_placeholder(node: fx.Node, old: Node) -> bool:
    call = old.call
    return (
        node.op == call.op == "placeholder" and node.name == old.name and node.target == call.target
    )
