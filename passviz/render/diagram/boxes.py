"""Groups the nodes of one section into boxes. A straight run of ops shares one box."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from passviz.render.diagram.roles import FOLD, NodeRoles, is_stored
from passviz.render.diagram.sections import MAX_USERS, Sections
from passviz.render.groups import delegate_tag
from passviz.trace import Node


@dataclass(eq=False, slots=True)
class Box:
    """A group of nodes drawn inside one border, with its layer and column."""

    members: list[int]
    sources: list[int] = field(default_factory=list)  # the nodes wired to its top, in operand order
    # A boundary box is not drawn. It is where a wire continues into the adjacent section.
    kind: Literal["run", "unused", "boundary"] = "run"
    readers: int = 1  # how many nodes a wire into this box reaches
    layer: int = 0
    column: int = 0


def boxes_in(
    span: range, sections: Sections, roles: NodeRoles, ports: int, runs: bool
) -> list[Box]:
    """Return the boxes of the section `span`, in topological order."""
    order, nodes = sections.order, roles.flow.nodes
    ends: dict[int, Box] = {}  # keyed by each box's last member, in program order
    if span.start:
        ends[order[span.start - 1]] = Box([order[span.start - 1]], kind="boundary")
    unused = Box([], kind="unused")
    for node_id in order[span.start : span.stop]:
        node = nodes[node_id]
        # Test for weights first, because it is cheap and the first section holds all of them.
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
            boxes.append(Box([], [last], "boundary", wired))
    return boxes


def _wired(node_id: int, start: int, sections: Sections, roles: NodeRoles, ports: int) -> list[int]:
    """Return the operands of a node that are drawn as wires, in the section from `start`."""
    if roles.host(node_id) is not None:
        return []
    nodes, position = roles.flow.nodes, sections.position
    return [
        source
        for source in nodes[node_id].inputs
        if max(start - 1, 0) <= position.get(source, -1) < position[node_id]
        and roles.host(source) is None
        and (
            len(sections.readers(source)) <= MAX_USERS
            or _follows_fold(source, node_id, sections, roles)
        )
        and not roles.input_error(source, node_id)
    ][:ports]


def _follows_fold(source: int, user: int, sections: Sections, roles: NodeRoles) -> bool:
    """Return whether `source` is a fold and `user` is its first user.

    A fold inherits the users of all its members, so it often has too many for wires. The first user
    keeps its wire so that the diagram stays connected.
    """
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
