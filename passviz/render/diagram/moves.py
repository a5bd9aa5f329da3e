"""Finds the node that a cursor movement selects, on the screen or along an edge."""

from __future__ import annotations

from collections.abc import Container, Mapping

from passviz.analysis.match_folds import MatchFold
from passviz.render.diagram.layout import NodeCell, SectionLayout
from passviz.render.diagram.scene import Scene
from passviz.render.groups import enclosing


def vertical(scene: Scene, node_id: int, sign: int) -> int | None:
    """Return the next node down (`sign` 1) or up (-1), in this box or else in the next layer."""
    found = scene.locate(node_id)
    if found is None:
        return None
    own, here = found
    for layout in scene.layouts(own.span.start, backwards=sign < 0):
        ahead = [
            (
                sign * cell.layer,
                abs(cell.column - here.column),
                -cell.column,
                sign * cell.row,
                other,
            )
            for other, cell in layout.cells.items()
            if layout is not own or _is_ahead(cell, here, sign)
        ]
        if ahead:
            return min(ahead)[-1]
    return None


def _is_ahead(cell: NodeCell, here: NodeCell, sign: int) -> bool:
    if cell.layer == here.layer:
        return cell.column == here.column and sign * cell.row > sign * here.row
    return sign * cell.layer > sign * here.layer


def sideways(scene: Scene, node_id: int, sign: int) -> int | None:
    found = scene.locate(node_id)
    if found is None:
        return None
    layout, here = found
    beside = [
        (abs(cell.layer - here.layer), sign * cell.column, abs(cell.row - here.row), other)
        for other, cell in layout.cells.items()
        if sign * cell.column > sign * here.column
    ]
    return min(beside)[-1] if beside else None


def end(scene: Scene, last: bool) -> int | None:
    layouts = scene.layouts(len(scene.order) - 1, backwards=True) if last else scene.layouts()
    layout: SectionLayout | None = next((layout for layout in layouts if layout.cells), None)
    if layout is None:
        return None
    cells, sign = layout.cells, -1 if last else 1
    return min(cells, key=lambda n: (scene.whole.nodes[n].is_weight, sign * cells[n].row))


def inputs(scene: Scene, node_id: int) -> list[int]:
    flow = scene.roles.flow
    sources = flow.nodes[scene.drawn_as(node_id)].inputs
    return [source for source in dict.fromkeys(sources) if source in flow.nodes]


def users(scene: Scene, node_id: int) -> list[int]:
    """Return the users of a node in program order, with removed users last."""
    flow, ghosts = scene.roles.flow, scene.view.ghosts
    found = flow.users(scene.drawn_as(node_id))
    return sorted(found, key=lambda user: (user in ghosts, flow.position[user]))


def next_change(scene: Scene, node_id: int | None, sign: int) -> int | None:
    """Return the next (`sign` 1) or previous (-1) marked node, wrapping around at the ends."""
    changes = scene.changes[::sign]
    index = None if node_id is None else scene.index(node_id)
    if node_id is None or index is None:
        return next(iter(changes), None)
    position = scene.whole.position
    here, shown = (sign * index, sign * position[node_id]), scene.drawn_as(node_id)
    ahead = (
        other
        for other in changes
        if (sign * (scene.index(other) or 0), sign * position[other]) > here and other != shown
    )
    return next(ahead, next(iter(changes), None))


def main_change(scene: Scene) -> int | None:
    """Return the node to select when a step is first shown.

    That is the node on which the pass raised, or else the first op left on the CPU. Otherwise ops
    are preferred to weights, and added nodes to removed, changed and matched ones.
    """
    view, flow = scene.view, scene.whole
    if view.failed is not None:
        return view.failed
    if view.on_cpu:
        return min(view.on_cpu, key=flow.position.__getitem__)
    ranked = ("added", "removed", "changed", "matched")
    for wanted_op in (True, False):
        for kind in ranked:
            found = [node_id for node_id, mark in view.marks.items() if mark == kind]
            found.sort(key=flow.position.__getitem__)
            for node_id in found:
                if not wanted_op or flow.nodes[node_id].op not in ("placeholder", "get_attr"):
                    return node_id
    return scene.step.current_node if scene.step.current_node in flow.nodes else None


def related_nodes(scene: Scene, node_id: int) -> list[Container[int]]:
    """Return the groups of nodes to scroll into view along with a node, most important first."""
    view = scene.view
    if node_id in view.on_cpu:
        return [view.on_cpu]
    if node_id not in view.marks:
        return []
    match = match_at(scene, node_id)
    if match is None or not scene.match_around(match.members[-1]):
        return [view.marks, view.match_inputs]
    groups = (match.members[-1:], match.replaced_by, match.inputs, match.users)
    return [*({scene.drawn_as(i) for i in group} for group in groups), view.marks]


def match_at(scene: Scene, node_id: int) -> MatchFold | None:
    """Return the large match that a node belongs to or replaces, if there is one."""
    found = scene.view.large_matches
    return next((m for m in found if node_id in m.members or node_id in m.replaced_by), None)


def replaced_node(scene: Scene, added: int) -> int | None:
    """Return the last of the removed nodes that an added node was made from."""
    if match := match_at(scene, added):
        return match.members[-1]
    replaced = scene.view.ghosts.intersection(scene.whole.nodes[added].parents)
    return max(replaced, key=scene.whole.position.__getitem__, default=None)


def module_to_fold(scene: Scene, node_id: int) -> str | None:
    """Return the innermost module that contains both this node and an adjacent one."""
    flow = scene.whole
    index = flow.position[node_id]
    beside = [flow.nodes[i] for i in flow.order[max(index - 1, 0) : index + 2] if i != node_id]
    shared = {m for n in beside if n.op != "placeholder" for m in enclosing(n.origin.module)}
    around = reversed(enclosing(flow.nodes[node_id].origin.module))
    return next((module for module in around if module in shared), None)


def best_visible_node(scene: Scene, rows: Mapping[int, int]) -> int | None:
    """Return the visible node to select, preferring marked nodes, then ops over weights."""

    def rank(node_id: int) -> tuple[bool, bool, int]:
        is_aside = scene.whole.nodes[node_id].is_weight or scene.roles.host(node_id) is not None
        return node_id not in scene.view.marks, is_aside, rows[node_id]

    return min(rows, key=rank) if rows else end(scene, last=False)
