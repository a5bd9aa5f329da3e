"""One section's nodes as boxes: a straight run shares one, and wires join only their ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from passviz.render.diagram.roles import FOLD, NodeRoles, is_stored
from passviz.render.diagram.sections import MOST_USERS, Sections
from passviz.render.groups import delegate_tag
from passviz.trace import Node


@dataclass(eq=False, slots=True)
class Box:
    """The nodes that share one frame, and the layer and column that it is given."""

    members: list[int]
    sources: list[int] = field(default_factory=list)  # wired to its top, in operand order
    kind: Literal["run", "unused", "seam"] = "run"  # a seam stands for the next section along
    readers: int = 1  # how many nodes a wire into it reaches
    layer: int = 0
    column: int = 0


def boxes_in(
    span: range, sections: Sections, roles: NodeRoles, ports: int, runs: bool
) -> list[Box]:
    """In an order in which every wire runs forwards."""
    order, nodes = sections.order, roles.flow.nodes
    ends: dict[int, Box] = {}  # by last member, in the order of those
    if span.start:
        ends[order[span.start - 1]] = Box([order[span.start - 1]], kind="seam")
    unused = Box([], kind="unused")
    for node_id in order[span.start : span.stop]:
        node = nodes[node_id]
        # Weights are told apart first, and cheaply: the first section holds every one.
        if not node.inputs and is_stored(node) and node.subgraph is None:
            if not roles.flow.users(node_id):
                unused.members.append(node_id)
            continue
        if roles.host(node_id) is not None:
            continue
        sources = _wired(node_id, span.start, sections, roles, ports)
        if runs and len(sources) == 1 and _continues(ends[sources[0]], node, sections, roles):
            box = ends.pop(sources[0])
            box.members.append(node_id)
        else:
            box = Box([node_id], sources)
        ends[node_id] = box
    boxes = list(ends.values())
    if unused.members:
        boxes.insert(len(boxes) if span.stop == len(order) else bool(span.start), unused)
    if span and span.stop < len(order):
        last, following = order[span.stop - 1], sections.around(span.stop)
        readers = [r for r in sections.readers(last) if sections.position.get(r, -1) in following]
        if wired := sum(last in _wired(r, span.stop, sections, roles, ports) for r in readers):
            boxes.append(Box([], [last], "seam", wired))
    return boxes


def _wired(node_id: int, start: int, sections: Sections, roles: NodeRoles, ports: int) -> list[int]:
    """The operands that reach a node by wire, in the section that starts at a position."""
    if roles.host(node_id) is not None:
        return []
    nodes, position = roles.flow.nodes, sections.position
    return [
        source
        for source in nodes[node_id].inputs
        if max(start - 1, 0) <= position.get(source, -1) < position[node_id]
        and roles.host(source) is None
        and (
            len(sections.readers(source)) <= MOST_USERS
            or _follows_fold(source, node_id, sections, roles)
        )
        and not roles.fault(source, node_id)
    ][:ports]


def _follows_fold(source: int, user: int, sections: Sections, roles: NodeRoles) -> bool:
    """A fold has the users of all its nodes. However many, the first keeps its wire."""
    is_fold = roles.flow.nodes[source].op == FOLD
    return is_fold and user == min(sections.readers(source), key=roles.flow.position.__getitem__)


def _continues(box: Box, node: Node, sections: Sections, roles: NodeRoles) -> bool:
    last = roles.flow.nodes[box.members[-1]]
    return (
        box.kind == "run"
        and len(sections.readers(last.id)) == 1
        and (last.id in roles.ghosts) == (node.id in roles.ghosts)
        and FOLD not in (last.op, node.op)
        and node.op != "output"
        and delegate_tag(last) == delegate_tag(node)
    )
