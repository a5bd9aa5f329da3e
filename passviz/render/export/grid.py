"""Gives each box a column and a row, in linear time.

A column depends only on a node's operands and on what is still waiting to be read. Nothing is
moved to save a crossing, so an edit in one place leaves the rest of the picture where it was.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from passviz.render.export.clusters import BoxCluster, find_clusters
from passviz.render.export.crop import pieces
from passviz.render.export.selection import SelectedEdge, SelectedNode

MAX_COLUMNS = 7
_WEIGHT_COLUMNS = 2  # an op's further weights stack under these, to keep the picture narrow


@dataclass(frozen=True)
class BoxGrid:
    """The column and row of each box in one connected piece of a picture."""

    items: Sequence[SelectedNode]
    column: Mapping[int, int]
    row: Mapping[int, int]
    next_row: Mapping[int, int]  # of the next box down the same column, where there is one
    outgoing: Mapping[int, Sequence[SelectedEdge]]
    clusters: Sequence[BoxCluster]


def grids(items: Mapping[int, SelectedNode], framed: Collection[str]) -> Iterator[BoxGrid]:
    """`framed` names the kinds of cluster that are wanted."""
    constants = _constants(items)
    floating = constants | {i for i, item in items.items() if item.node.op == "placeholder"}
    order = _drawing_order(items, floating, constants)
    for ids in pieces({i: [edge.source for edge in items[i].edges] for i in order}):
        piece = [items[node_id] for node_id in ids]
        clusters = find_clusters(piece, floating, framed)
        outgoing: dict[int, list[SelectedEdge]] = {item.node.id: [] for item in piece}
        for item in piece:
            for edge in item.edges:
                if edge.source in outgoing:
                    outgoing[edge.source].append(edge)
        column = _columns(piece, outgoing, constants)
        row, next_row = _rows(piece, column, outgoing, clusters, floating)
        yield BoxGrid(piece, column, row, next_row, outgoing, clusters)


def _constants(items: Mapping[int, SelectedNode]) -> set[int]:
    """Weights, and what is made of weights alone. Like inputs, they float to where first needed."""
    constants: set[int] = set()
    for node_id, item in items.items():
        is_input = item.node.op == "placeholder" and not item.node.is_weight
        if not is_input and all(edge.source in constants for edge in item.edges):
            constants.add(node_id)
    return constants


def _drawing_order(
    items: Mapping[int, SelectedNode], floating: set[int], constants: set[int]
) -> list[int]:
    """Program order, but for floating nodes and the straight runs that hang from them.

    Those follow operand order, so that an op inserted on one input does not swap it with another.
    A folded match goes ahead of what replaced it.
    """
    deferred = set(floating)
    for node_id, item in items.items():
        inputs = item.node.inputs
        if len(inputs) == 1 and inputs[0] in deferred:
            deferred.add(node_id)
    read = {edge.source for item in items.values() for edge in item.edges}
    deferred -= {i for i, item in items.items() if item.edges and i not in read}
    ordered, seen = [], set()
    for start in [*(i for i in items if i not in deferred), *(i for i in items if i in deferred)]:
        stack = [(start, False)]
        while stack:
            node_id, ready = stack.pop()
            if ready:
                ordered.append(node_id)
            elif node_id not in seen:
                seen.add(node_id)
                stack.append((node_id, True))
                needed = [edge.source for edge in items[node_id].edges if edge.source in deferred]
                needed.sort(key=lambda source: (source in constants, not items[source].group))
                stack += [(source, False) for source in reversed(needed)]
    return ordered


def _columns(
    piece: Sequence[SelectedNode],
    outgoing: Mapping[int, Sequence[SelectedEdge]],
    constants: set[int],
) -> dict[int, int]:
    """Under an operand that ends a column, else in the first column that nothing waits in."""
    column: dict[int, int] = {}
    ends = [0] * MAX_COLUMNS  # the last node in each; no node has the id 0
    unread: set[int] = set()
    place = {item.node.id: index for index, item in enumerate(piece)}
    operands = {item.node.id: {edge.source for edge in item.edges} for item in piece}
    for node_id, reads in operands.items():
        # A dead end, such as an assert, steps aside for the readers that come after it.
        aside = not outgoing[node_id] and any(
            outgoing[source][-1].target != node_id for source in reads if source in outgoing
        )
        taken = {end for end in ends if end in unread}
        if aside:
            taken.update(end for end in ends if end in reads or operands.get(end) == reads)
        vacant = next((c for c, end in enumerate(ends) if end not in taken), MAX_COLUMNS - 1)
        if node_id in constants and len(weights := taken & constants) >= _WEIGHT_COLUMNS:
            vacant = column[min(weights, key=place.__getitem__)]
        under = (c for c, end in enumerate(ends) if end in reads and not aside)
        column[node_id] = next(under, vacant)
        ends[column[node_id]] = node_id
        unread -= reads
        if outgoing[node_id]:
            unread.add(node_id)
    return column


def _rows(
    piece: Sequence[SelectedNode],
    column: Mapping[int, int],
    outgoing: Mapping[int, Sequence[SelectedEdge]],
    clusters: Sequence[BoxCluster],
    floating: set[int],
) -> tuple[dict[int, int], dict[int, int]]:
    """As high as each box can go, then sources sink to their users. No row straddles a frame."""
    borders = {edge for cluster in clusters for edge in (cluster.start, cluster.stop)}
    row: dict[int, int] = {}
    vacant = [0] * MAX_COLUMNS
    band_end: dict[int, int] = {}
    for index, item in enumerate(piece):
        node_id = item.node.id
        if index in borders:
            band_end[index - 1] = max(vacant)
            vacant = [max(vacant)] * MAX_COLUMNS
        under_operands = (row[edge.source] + 1 for edge in item.edges if edge.source in row)
        row[node_id] = max([vacant[column[node_id]], *under_operands])
        vacant[column[node_id]] = row[node_id] + 1

    next_row: dict[int, int] = {}
    below: dict[int, int] = {}
    end = max(vacant)
    for index, item in reversed(list(enumerate(piece))):
        node_id = item.node.id
        end = band_end.get(index, end)
        if column[node_id] in below:
            next_row[node_id] = below[column[node_id]]
        is_source = node_id in floating or not any(edge.source in row for edge in item.edges)
        if is_source and outgoing[node_id]:
            users = (row[edge.target] for edge in outgoing[node_id])
            row[node_id] = max(row[node_id], min(end, next_row.get(node_id, end), *users) - 1)
        below[column[node_id]] = row[node_id]
    return row, next_row
