"""Chooses which nodes of a `StepGraph` get a box in a picture, after folding and cropping."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from passviz.analysis.diff import Diff, Mark
from passviz.render.export.crop import Sources, repeats
from passviz.render.export.folds import FoldedGroup, folded_groups, is_only_rewired
from passviz.render.heat import HeatSource
from passviz.render.ink import counted
from passviz.render.step_graph import StepGraph, with_neighbours
from passviz.trace import Graph, Node

# A crop shows this many inputs and users of a node, so a mask that 30 layers read adds only a few.
_MAX_NEIGHBOURS = 6


@dataclass(frozen=True)
class ExportOptions:
    """The options that control what a picture shows."""

    crop: bool | None = None  # None crops only a large graph or one with a folded match
    context: int = 1  # a crop keeps the nodes within this many edges of the change
    side_by_side: bool = False
    clusters: bool = True
    unfolded: bool = False  # whether each node of a large match gets its own box
    rewrites: bool = False  # whether a folder also gets a picture of each rewrite
    skip_repeats: bool = True  # whether a large change that repeats is drawn only once
    large: int = 40  # a graph with more boxes than this counts as large
    most: int = 400  # the most marked nodes that a cropped picture draws
    heat: HeatSource | None = None  # gives the numbers by which to colour nodes


class SelectedEdge(NamedTuple):
    """An edge to draw, and whether the step added or removed it."""

    source: int
    target: int
    operand: int
    mark: Literal["added", "removed"] | None


class SelectedNode(NamedTuple):
    """A node that gets a box, or the representative of a group that shares one."""

    node: Node  # the node after the step, or before it if the step removed it
    before: Node | None
    mark: Mark | None
    edges: tuple[SelectedEdge, ...]  # the incoming edges, including those from cropped nodes
    weights: int  # the number of weights shown only as a count on this box
    cropped_users: bool
    group: FoldedGroup | None


@dataclass(frozen=True)
class NodeSelection:
    """The nodes of one picture, with notes on what it leaves out."""

    items: Mapping[int, SelectedNode]  # in program order
    notes: tuple[str, ...]


def select_nodes(
    view: StepGraph, before: Graph, after: Graph, options: ExportOptions
) -> NodeSelection:
    """Return the boxes and edges of a picture, given the graphs that `view` was built from."""
    change, marks, failed = view.diff, view.marks, view.failed
    folds = () if options.unfolded else view.large_matches
    has_match = any(not fold.partition for fold in folds)
    nodes = _box_order(view, ghosts_first=bool(folds))
    found = folded_groups(folds, nodes, change, with_users=options.crop is not False)
    groups = {group.id: group for group in found if failed not in group.members}
    group_of = {member: group.id for group in groups.values() for member in group.members}
    weights = _folded_weights(nodes, change, group_of) - {failed}
    boxes = [i for i in nodes if i not in weights and group_of.get(i, i) == i]
    focus = [node_id for node_id in boxes if view.is_marked(node_id)]

    def members(box: int) -> Sequence[int]:
        return groups[box].members if box in groups else (box,)

    sources = {node_id: node.inputs for node_id, node in nodes.items()}
    sources.update((c.after.id, c.after.inputs + c.before.inputs) for c in change.changed)
    read = {source for inputs in sources.values() for source in inputs}
    if groups:
        sources = {
            box: tuple(group_of.get(s, s) for m in members(box) for s in sources[m])
            for box in boxes
        }
        sources.update((i, tuple(s for s in dict.fromkeys(sources[i]) if s != i)) for i in groups)
    else:
        sources = {box: sources[box] for box in boxes}

    def signature(node_id: int) -> Hashable:
        versions = (graph.nodes.get(node_id) for graph in (before, after))
        calls = [n and (n.call if n.is_call else n.op, n.val) for n in versions]
        return marks.get(node_id), node_id in groups and groups[node_id].ops, *calls

    shown = set(boxes)
    notes: list[str] = []
    # The rewired users of a folded match already count as its neighbours, so the crop ends there.
    users = {user for fold in folds if not fold.partition for user in fold.users}
    border = {c.after.id for c in change.changed if c.after.id in users and is_only_rewired(c)}
    if options.crop or (options.crop is None and (has_match or len(boxes) > options.large)):
        shown, notes = _cropped(sources, focus, border, failed, signature, options)
    if unused := len(weights - read):
        notes.append(f"{counted(unused, 'unused weight')} not drawn")
    read_outside = {source for i in boxes if i not in shown for source in sources[i]}

    items = {}
    for box in filter(shown.__contains__, boxes):
        node, group = nodes[box], groups.get(box)
        edges = [
            SelectedEdge(group_of.get(edge.source, edge.source), box, edge.operand, edge.mark)
            for member in members(box)
            for edge in _edges(member, before.nodes.get(member), after.nodes.get(member))
            if edge.source not in weights
        ]
        # A fold is drawn to the left of its replacement, so its wire must come first too.
        edges.sort(key=lambda edge: (edge.operand, edge.source not in groups))
        if group:
            edges = _merged((edge for edge in edges if edge.source != box), shown)
            node = group.stand_in(nodes, tuple(edge.source for edge in edges))
        fed = weights.intersection(s for member in members(box) for s in nodes[member].inputs)
        was, mark = before.nodes.get(box), marks.get(box)
        items[box] = SelectedNode(
            node, was, mark, tuple(edges), len(fed), box in read_outside, group
        )
    return NodeSelection(items, tuple(notes))


def _merged(edges: Iterable[SelectedEdge], shown: Collection[int]) -> list[SelectedEdge]:
    """Merge a group's incoming edges into one per visible source, and one for all the others."""
    merged = {(edge.source in shown and edge.source, edge.mark): edge for edge in edges}
    return [edge._replace(operand=0) for edge in merged.values()]


def _box_order(view: StepGraph, ghosts_first: bool) -> dict[int, Node]:
    """Return the nodes in program order, with each run of added and removed ones interleaved.

    `ghosts_first` puts removed nodes to the left of their replacements.
    """
    edited = view.ghosts.union(node.id for node in view.diff.added)
    ordered: list[Node] = []
    for is_edited, ids in groupby(view.order, edited.__contains__):
        run = [view.nodes[node_id] for node_id in ids]
        if is_edited:
            added = [node for node in run if node.id not in view.ghosts]
            ghosts = [node for node in run if node.id in view.ghosts]
            run = list(_interleaved(added, ghosts, ghosts_first))
        ordered += run
    return {node.id: node for node in ordered}


def _interleaved(added: list[Node], ghosts: list[Node], ghosts_first: bool) -> Iterator[Node]:
    """Merge added and removed nodes module by module, to draw old and new side by side."""
    ends: dict[str, deque[int]] = defaultdict(deque)
    end = 0
    for module, run in groupby(ghosts, _module):
        end += len(list(run))
        ends[module].append(end)
    start = 0
    for module, run in groupby(added, _module):
        end = max(start, ends[module].popleft()) if ends[module] else start
        old, new = ghosts[start:end], list(run)
        yield from old + new if ghosts_first else new + old
        start = end
    yield from ghosts[start:]


def _module(node: Node) -> str:
    return node.origin.module


def _folded_weights(
    nodes: Mapping[int, Node], change: Diff, grouped: Collection[int]
) -> set[int | None]:
    """Return the weights that get no box, and are only counted on the ops that read them."""
    weights = {node.id for node in nodes.values() if node.is_weight}
    involved = {i for i, mark in change.marks.items() if mark != "matched" and i not in grouped}
    for was, now, _ in change.changed:
        involved.update(edge.source for edge in _edges(now.id, was, now) if edge.mark)
    for node in change.added + change.removed:
        if weights.issuperset(node.inputs) and node.id not in grouped:
            involved.update(node.inputs)
    return {*(weights - involved)}


def _edges(target: int, before: Node | None, after: Node | None) -> Iterator[SelectedEdge]:
    pairs = zip_longest(before.inputs if before else (), after.inputs if after else ())
    for operand, (old, new) in enumerate(pairs):
        if new is not None:
            yield SelectedEdge(new, target, operand, None if old == new else "added")
        if old is not None and old != new:
            yield SelectedEdge(old, target, operand, "removed")


def _cropped(
    sources: Sources,
    focus: list[int],
    border: set[int],
    failed: int | None,
    signature: Callable[[int], Hashable],
    options: ExportOptions,
) -> tuple[set[int], list[str]]:
    """Return the boxes to draw and notes on the rest. The crop does not extend past `border`."""
    users: dict[int, list[int]] = defaultdict(list)
    for node_id, inputs in sources.items():
        for source in inputs:
            users[source].append(node_id)

    def sides(node_id: int) -> tuple[list[int], list[int]]:
        return [source for source in sources[node_id] if source in sources], users[node_id]

    notes = []
    if options.skip_repeats and len(focus) > options.large:
        near = with_neighbours(focus, sides, options.context, _MAX_NEIGHBOURS)
        if repeated := repeats({i: sources[i] for i in sources if i in near}, signature):
            skipped = {node_id for component in repeated for node_id in component} - {failed}
            focus = [node_id for node_id in focus if node_id not in skipped]
            notes.append(
                f"{counted(len(repeated), 'more place')} with the same ops and shapes not drawn"
            )
    if not focus:
        shown = set(list(sources)[: options.most])
        kept = f"the first {len(shown):,} boxes"
    else:
        shown = {*focus[: options.most], *(i for i in focus if i == failed)}
        kept = "the change"
        if len(shown) < len(focus):
            kept = f"the first {options.most:,} of {len(focus):,} marked nodes"
        shown |= with_neighbours(shown - border, sides, options.context, _MAX_NEIGHBOURS)
    if hidden := len(sources) - len(shown):
        notes.insert(0, f"cropped to {kept}: {hidden:,} more not drawn")
    return shown, notes
