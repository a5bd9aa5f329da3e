"""Finds the identity of nodes that a tracer creates by itself when it rebuilds a graph.

No hook sees where they come from, but each is fully defined by what it stands for: the output, the
Nth input, one weight, one branch, one element of one tuple, or one size of one tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from torch import fx

from passviz.capture.snapshots.bindings import BoundValue
from passviz.capture.snapshots.calls import target_name
from passviz.capture.snapshots.identity import Ancestry, Identity
from passviz.trace import Node

_PICKS = ("getitem", "aten.sym_size.int")


def pair(
    live: Sequence[fx.Node],
    old: Sequence[Node],
    old_feeds: Mapping[int, BoundValue],
    identities: Mapping[int, Identity],
    feed_of: Callable[[fx.Node], BoundValue | None],
    ancestry: Ancestry,
) -> None:
    element: Hashable | None
    kept = {ancestry.of(node).id for node in live}
    unmatched: dict[Hashable, int] = {}
    inputs = _InputPositions()
    for node in old:
        feed = old_feeds.get(node.id)
        position = inputs.next(node.op, feed)
        if node.id not in kept:
            element = (node.inputs, node.call.args) if node.call.target in _PICKS else None
            for key in _keys(node.op, feed, position, element, ancestry):
                unmatched.setdefault(key, node.id)
    if not unmatched:
        return
    # Inputs can be paired by position only if their number is unchanged.
    feeds = {node: feed_of(node) for node in live if node.op in ("placeholder", "get_attr")}
    count = sum(feed is not None and feed.role == "input" for feed in feeds.values())
    same_inputs = count == inputs.count
    inputs = _InputPositions()
    for new in live:
        position = inputs.next(new.op, feeds.get(new))
        if ancestry.of(new).id in identities:
            continue
        element = _element(new, ancestry)
        keys = _keys(new.op, feeds.get(new), position if same_inputs else None, element, ancestry)
        found = next(
            (unmatched[k] for k in keys if k in unmatched and unmatched[k] not in kept), None
        )
        if found is not None:
            kept.add(found)
            ancestry.nodes[new] = identities[found]


class _InputPositions:
    count = 0

    def next(self, op: str, feed: BoundValue | None) -> int | None:
        if op != "placeholder" or (feed is not None and feed.role != "input"):
            return None
        self.count += 1
        return self.count


def _element(node: fx.Node, ancestry: Ancestry) -> Hashable | None:
    if node.op != "call_function" or target_name(node.target)[0] not in _PICKS:
        return None
    if len(node.args) != 2 or not isinstance(node.args[0], fx.Node):
        return None
    return (ancestry.of(node.args[0]).id,), f"[{{}},{node.args[1]}]"


def _keys(
    op: str,
    feed: BoundValue | None,
    position: int | None,
    element: Hashable | None,
    ancestry: Ancestry,
) -> Iterator[Hashable]:
    """Yield the keys by which a node can be paired, the most reliable first."""
    if op == "output":
        yield "output"
    elif position is not None:
        yield "input", position
    elif element is not None:
        yield "element", element
    elif feed is not None and feed.role != "input" and op != "call_module":
        if op == "placeholder":
            yield "lifted", feed.key
        if isinstance(feed.value, fx.GraphModule):
            descent = ancestry.descent(feed.value.graph)
            if descent is not None:
                yield "branch", descent.track
        if feed.value is not None:
            yield "object", id(feed.value)
        yield "key", feed.key
