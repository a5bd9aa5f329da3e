"""Assigns each box of a picture a column and a row, in linear time.

A box's column depends only on its operands and on which earlier values are still unread. Boxes are
never moved to avoid a crossing, so an edit leaves the rest of the picture in place.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from passviz.render.export.clusters import BoxCluster, find_clusters
from passviz.render.export.crop import components
from passviz.render.export.selection import SelectedEdge, SelectedNode

MAX_COLUMNS = 7
# An op's weights use at most this many columns and then stack, to keep the picture narrow.
_WEIGHT_COLUMNS = 2


@dataclass(frozen=True)
class BoxGrid:
    """The column and row of each box in one connected component of a picture."""

    items: Sequence[SelectedNode]
    column: Mapping[int, int]
    row: Mapping[int, int]
    next_row: Mapping[int, int]  # the row of the next box in the same column, if any
    outgoing: Mapping[int, Sequence[SelectedEdge]]
    clusters: Sequence[BoxCluster]


def grids(items: Mapping[int, SelectedNode], framed: Collection[str]) -> Iterator[BoxGrid]:
    """Yield a grid for each connected component. `framed` lists the kinds of cluster to frame."""
    constants = _constants(items)
    floating = constants | {i for i, item in items.items() if item.node.op == "placeholder"}
    order = _drawing_order(items, floating, constants)
    for ids in components({i: [edge.source for edge in items[i].edges] for i in order}):
        component = [items[node_id] for node_id in ids]
        clusters = find_clusters(component, floating, framed)
        outgoing: dict[int, list[SelectedEdge]] = {item.node.id: [] for item in component}
        for item in component:
            for edge in item.edges:
                if edge.source in outgoing:
                    outgoing[edge.source].append(edge)
        column = _columns(component, outgoing, constants)
        row, next_row = _rows(component, column, outgoing, clusters, floating)
        yield BoxGrid(component, column, row, next_row, outgoing, clusters)


def _constants(items: Mapping[int, SelectedNode]) -> set[int]:
    """Return the weights and the nodes computed only from them. They are drawn at first use."""
    constants: set[int] = set()
    for node_id, item in items.items():
        is_input = item.node.op == "placeholder" and not item.node.is_weight
        if not is_input and all(edge.source in constants for edge in item.edges):
            constants.add(node_id)
    return constants


def _drawing_order(
    items: Mapping[int, SelectedNode], floating: set[int], constants: set[int]
) -> list[int]:
    """Return the order in which to place the boxes.

    This is program order, except that inputs, constants and the straight runs that start from them
    are deferred to their first user and then follow operand order. That way, inserting an op on one
    input does not swap it with another input. A folded match comes before its replacement.
    """
    deferred = set(floating)
    for node_id, item in items.items():
        inputs = item.node.inputs
        if len(inputs) == 1 and inputs[0] in deferred:
            deferred.add(node_id)
    read = {edge.source for item in items.values() for edge in item.edges}
    deferred -= {i for i, item in items.items() if item.edges and i not in read}
    # The search starts from the nodes in the order in which they are added to the graph.
    needs = nx.DiGraph()
    needs.add_nodes_from(sorted(items, key=deferred.__contains__))
    for node_id, item in items.items():
        needed = [edge.source for edge in item.edges if edge.source in deferred]
        needed.sort(key=lambda source: (source in constants, not items[source].group))
        needs.add_edges_from((node_id, source) for source in needed)
    return list(nx.dfs_postorder_nodes(needs))


def _columns(
    component: Sequence[SelectedNode],
    outgoing: Mapping[int, Sequence[SelectedEdge]],
    constants: set[int],
) -> dict[int, int]:
    """Put each box under an operand that is last in its column, or in the first free column."""
    column: dict[int, int] = {}
    ends = [0] * MAX_COLUMNS  # the last node in each column; 0 is not a node id
    unread: set[int] = set()
    place = {item.node.id: index for index, item in enumerate(component)}
    operands = {item.node.id: {edge.source for edge in item.edges} for item in component}
    for node_id, reads in operands.items():
        # A node without users, such as an assert, leaves its operand's column to later users.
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
    component: Sequence[SelectedNode],
    column: Mapping[int, int],
    outgoing: Mapping[int, Sequence[SelectedEdge]],
    clusters: Sequence[BoxCluster],
    floating: set[int],
) -> tuple[dict[int, int], dict[int, int]]:
    """Return the row of each box, and the row of the next box in its column.

    Each box goes as high as it can, and then boxes without inputs move down to their users. A row
    is never partly inside a frame.
    """
    borders = {edge for cluster in clusters for edge in (cluster.start, cluster.stop)}
    row: dict[int, int] = {}
    vacant = [0] * MAX_COLUMNS
    band_end: dict[int, int] = {}
    for index, item in enumerate(component):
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
    for index, item in reversed(list(enumerate(component))):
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
