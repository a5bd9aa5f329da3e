"""Compares graphs by structure rather than by node id, as needed across runs or loop iterations."""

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

# Alignment is quadratic in the number of similar nodes. Above this many, difflib's heuristic skips
# the most common ones.
_EXACT_ALIGNMENT_NODES = 3000

# torch.compile notes in these keys where a node comes from. They hold string hashes and object ids,
# which differ in each process.
_PROVENANCE_KEYS = frozenset({"grapharg", "fwd_nn_module_stack", "fwd_source_fn_stack"})

_stable_text = lru_cache(maxsize=1 << 14)(unnumbered)


@dataclass(frozen=True)
class GraphDiff:
    """Two graphs and their diff. Nodes in `after` are renumbered to match those in `before`."""

    before: Graph
    after: Graph
    diff: Diff


def fingerprint(graph: Graph) -> Hashable:
    """Return a value that is equal for graphs that differ only in ids, names and bookkeeping."""
    places = {node_id: place for place, node_id in enumerate(graph.nodes)}
    return tuple((_content(node), tuple(map(places.get, node.inputs))) for node in graph)


def same_structure(one: Graph, other: Graph) -> bool:
    if len(one) != len(other):
        return False
    return list(one) == list(other) or fingerprint(one) == fingerprint(other)


def comparable(graph: Graph, one: Trace, other: Trace) -> Graph:
    """Return a graph from either run, without the meta that cannot be compared between the two."""
    if not same_releases(one, other):
        return Graph(graph.info, {node.id: replace(node, meta=()) for node in graph})
    stripped = {
        node.id: replace(node, meta=tuple(p for p in node.meta if p[0] not in _PROVENANCE_KEYS))
        for node in graph
        if any(key in _PROVENANCE_KEYS for key, _ in node.meta)
    }
    return Graph(graph.info, {**graph.nodes, **stripped}) if stripped else graph


def same_releases(one: Trace, other: Trace) -> bool:
    """Return whether two runs used the same versions of torch and ExecuTorch.

    Each version keeps different bookkeeping in `node.meta`, which would hide the real differences.
    """
    return all(
        one.recipe.versions.get(package) == other.recipe.versions.get(package)
        for package in ("torch", "executorch")
    )


def structural_diff(before: Graph, after: Graph) -> GraphDiff:
    """Diff the graphs of two runs, pairing nodes by op, model source line and order."""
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
    # Subgraph ids also differ between runs, so they must not count as a change.
    if old and old.subgraph is not None and node.subgraph is not None:
        return replace(node, binding=old.binding)
    return node


def _counterparts(before: Graph, after: Graph) -> dict[int, int]:
    """Map the id of each node in `after` to that of its counterpart in `before`, if any."""
    old = {node.id: _match_key(node) for node in before}
    new = {node.id: _match_key(node) for node in after}
    old_counts, new_counts = Counter(old.values()), Counter(new.values())
    unique = {mark: i for i, mark in old.items() if old_counts[mark] == new_counts[mark] == 1}
    pairs = {i: unique[mark] for i, mark in new.items() if mark in unique}
    # The unique nodes stay in the sequences, where they anchor the similar nodes between them.
    old_ids, new_ids = list(old), list(new)
    too_many = len(old) - len(unique) > _EXACT_ALIGNMENT_NODES
    matcher = SequenceMatcher(None, list(old.values()), list(new.values()), autojunk=too_many)
    for old_start, new_start, size in matcher.get_matching_blocks():
        pairs.update((new_ids[new_start + i], old_ids[old_start + i]) for i in range(size))
    # Pair the remaining nodes that apply the same op to the same inputs. Only their source differs.
    paired = set(pairs.values())
    spare = {(n.call, n.inputs): n.id for n in before if n.id not in paired and n.inputs}
    for node in after:
        work = (node.call, tuple(pairs.get(source, 0) for source in node.inputs))
        if node.id not in pairs and work in spare:
            pairs[node.id] = spare.pop(work)
    return pairs


def _match_key(node: Node) -> Hashable:
    if node.op in ("placeholder", "get_attr"):
        return node.op, node.binding.key if node.binding and node.is_weight else ""
    if node.op == "output":
        return node.op
    return node.op, node.call.target, node.origin.module, node.origin.source
