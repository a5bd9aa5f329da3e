"""Graphs compared by what they compute, where node ids say nothing: across runs, or loop turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import count

from msgspec.structs import replace

from passviz.analysis.diff import Changed, Diff
from passviz.trace import Graph, Node, Trace
from passviz.trace.change import changed_fields, unnumbered

# Aligning is quadratic in the nodes that look alike; past this, difflib skips the commonest.
_EXACT_ALIGNMENT_NODES = 3000

_stable_text = lru_cache(maxsize=1 << 14)(unnumbered)


@dataclass(frozen=True)
class GraphDiff:
    """Two graphs and their diff. In `after`, each node has the id of its counterpart."""

    before: Graph
    after: Graph
    diff: Diff


def fingerprint(graph: Graph) -> Hashable:
    """Equal for graphs that differ only in node ids, names and bookkeeping."""
    places = {node_id: place for place, node_id in enumerate(graph.nodes)}
    return tuple((_content(node), tuple(map(places.get, node.inputs))) for node in graph)


def same_structure(one: Graph, other: Graph) -> bool:
    if len(one) != len(other):
        return False
    return list(one) == list(other) or fingerprint(one) == fingerprint(other)


def comparable(graph: Graph, one: Trace, other: Trace) -> Graph:
    """The graph of either run, less what the two cannot be compared on."""
    if same_releases(one, other):
        return graph
    return Graph(graph.info, {node.id: replace(node, meta=()) for node in graph})


def same_releases(one: Trace, other: Trace) -> bool:
    """Each release keeps its own bookkeeping in `meta`, which would drown the real differences."""
    return all(
        one.recipe.versions.get(package) == other.recipe.versions.get(package)
        for package in ("torch", "executorch")
    )


def structural_diff(before: Graph, after: Graph) -> GraphDiff:
    """Pairs nodes by op, model source and order, since two runs share no identities."""
    counterparts = _counterparts(before, after)
    fresh = count(max(before.nodes, default=0) + 1)
    ids = {node_id: counterparts.get(node_id) or next(fresh) for node_id in after.nodes}
    nodes = {ids[node.id]: _renumbered(node, ids, before) for node in after}
    changed = [
        Changed(old, node, fields)
        for node in nodes.values()
        if (old := before.nodes.get(node.id)) and (fields := changed_fields(old, node))
    ]
    added = tuple(node for node in nodes.values() if node.id not in before.nodes)
    removed = tuple(node for node in before if node.id not in nodes)
    return GraphDiff(before, Graph(after.info, nodes), Diff(added, removed, tuple(changed), ()))


def _content(node: Node) -> Hashable:
    call, binding = node.call, node.binding
    target = "" if node.op in ("placeholder", "get_attr") else call.target
    weight = binding.constant.digest if binding and binding.constant else None
    details = map(_stable_text, (call.args, call.kwargs, node.val, node.meta))
    return node.op, target, call.dialect, weight, *details


def _renumbered(node: Node, ids: dict[int, int], before: Graph) -> Node:
    node = replace(node, id=ids[node.id], inputs=tuple(ids.get(i, 0) for i in node.inputs))
    old = before.nodes.get(node.id)
    # Graph ids are a run's own too.
    if old and old.subgraph is not None and node.subgraph is not None:
        return replace(node, binding=old.binding)
    return node


def _counterparts(before: Graph, after: Graph) -> dict[int, int]:
    """For each node of `after` that has one, the id of its counterpart in `before`."""
    old = {node.id: _landmark(node) for node in before}
    new = {node.id: _landmark(node) for node in after}
    old_counts, new_counts = Counter(old.values()), Counter(new.values())
    unique = {mark: i for i, mark in old.items() if old_counts[mark] == new_counts[mark] == 1}
    pairs = {i: unique[mark] for i, mark in new.items() if mark in unique}
    # The unique nodes stay in the sequences: they anchor the alike ones between them.
    old_ids, new_ids = list(old), list(new)
    crowded = len(old) - len(unique) > _EXACT_ALIGNMENT_NODES
    matcher = SequenceMatcher(None, list(old.values()), list(new.values()), autojunk=crowded)
    for old_start, new_start, size in matcher.get_matching_blocks():
        pairs.update((new_ids[new_start + i], old_ids[old_start + i]) for i in range(size))
    # Of the rest, those that do the same to the same inputs differ only in their model source.
    paired = set(pairs.values())
    spare = {(n.call, n.inputs): n.id for n in before if n.id not in paired and n.inputs}
    for node in after:
        work = (node.call, tuple(pairs.get(source, 0) for source in node.inputs))
        if node.id not in pairs and work in spare:
            pairs[node.id] = spare.pop(work)
    return pairs


def _landmark(node: Node) -> Hashable:
    if node.op in ("placeholder", "get_attr"):
        return node.op, node.binding.key if node.binding and node.is_weight else ""
    if node.op == "output":
        return node.op
    return node.op, node.call.target, node.origin.module, node.origin.source
