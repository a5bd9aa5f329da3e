"""Splits the change to a rebuilt graph into one rewrite for each node that the pass changed.

A pass that overrides `call_operator`, or copies nodes into a new graph, edits nothing in place. The
recorder knows what it created while handling each node, and replays that on the old graph, node by
node in the pass's order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from passviz.capture.locations import SourceLine
from passviz.capture.snapshots.recorded_graph import Change, RecordedGraph
from passviz.trace import Node
from passviz.trace.change import VAL_FIELDS, changed_fields

# Changes to these fields follow from an earlier node or from the tracer, and are not rewrites.
_CONSEQUENCES = VAL_FIELDS | {"dialect", "value"}


class Handling(NamedTuple):
    """What the pass did with one node of the old graph."""

    at: SourceLine | None
    tick: int = 0
    result: int | None = None  # the node that its users read instead


def rewrites(
    recorded: RecordedGraph, nodes: Sequence[Node], handled: Mapping[int, Handling]
) -> Iterator[Change]:
    """Commit each rewrite to `recorded`, and yield it. Any other change is due to the retrace."""
    final = {node.id: node for node in nodes}
    before_in_final = dict(zip(final, [None, *final], strict=False))
    made: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.id not in recorded.nodes and node.parents:
            made[node.parents[0]].append(node)
    users: dict[int, dict[int, None]] = defaultdict(dict)
    for node in recorded.nodes.values():
        for source in node.inputs:
            users[source][node.id] = None

    for node_id in list(recorded.order):
        handling = handled.get(node_id)
        old, new = recorded.nodes[node_id], final.get(node_id)
        if handling is None or handling.at is None or not _is_rewritten(old, new, made):
            continue
        added = made.get(node_id, [])
        put = [*added, new] if new else list(added)
        if any(
            i not in recorded.nodes and final.get(i) not in added for n in put for i in n.inputs
        ):
            continue  # it uses a node that the retrace itself created
        result = handling.result or _replacement_of(node_id, users[node_id], recorded, final)
        if not (result or new) and added:  # Its users were replaced too, so they cannot tell.
            result = added[-1].id
        if result != node_id and (result in recorded.nodes or final.get(result or 0) in added):
            put += [_rewired(recorded.nodes[user], node_id, result) for user in users[node_id]]
        placed = _places(added, node_id, recorded, before_in_final)
        change = recorded.commit(put, () if new else (node_id,), placed)
        if change:
            change.kind, change.current_node = "rewrite", node_id
            change.at, change.tick = handling.at, handling.tick
            yield change


def _is_rewritten(old: Node, new: Node | None, made: Mapping[int, list[Node]]) -> bool:
    if new is None:
        return old.op != "get_attr"  # a retrace drops unused attributes
    if any(node.op != "get_attr" for node in made.get(old.id, ())):
        return True
    return old is not new and not _CONSEQUENCES.issuperset(changed_fields(old, new))


def _replacement_of(
    node_id: int, users: Mapping[int, None], recorded: RecordedGraph, final: Mapping[int, Node]
) -> int | None:
    """Return the node that the remaining users now use instead of this one, if they all agree."""
    found = {
        now
        for user in users
        if user in final and len(final[user].inputs) == len(recorded.nodes[user].inputs)
        for was, now in zip(recorded.nodes[user].inputs, final[user].inputs, strict=True)
        if was == node_id
    }
    return found.pop() if len(found) == 1 else None


def _rewired(user: Node, old: int, new: int | None) -> Node:
    return replace(user, inputs=tuple(new if source == old else source for source in user.inputs))


def _places(
    added: Sequence[Node], node_id: int, recorded: RecordedGraph, before: Mapping[int, int | None]
) -> list[tuple[int, int]]:
    placed = []
    anchor = recorded.order.previous[node_id]
    for node in added:
        if before[node.id] == node_id:
            anchor = node_id
        placed.append((node.id, anchor))
        anchor = node.id
    return placed
