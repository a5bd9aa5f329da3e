"""Chooses what the picture of a step holds: the graph after it, ghosts, folds, and the crop."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from passviz.analysis.diff import Diff, Mark
from passviz.analysis.match_folds import MatchFold
from passviz.render.export.crop import Sources, repeats, with_neighbours
from passviz.render.export.folds import FoldedGroup, folded_groups, is_only_rewired
from passviz.render.ink import counted
from passviz.trace import Graph, Node


@dataclass(frozen=True)
class ExportOptions:
    """What a picture shows, and how."""

    crop: bool | None = None  # None crops the graphs that are large, or have a folded match
    context: int = 1  # how many edges away from the change a crop reaches
    side_by_side: bool = False
    clusters: bool = True
    unfolded: bool = False  # each node of a large match gets a box
    rewrites: bool = False  # a folder gets a picture of each rewrite too
    skip_repeats: bool = True  # a large change that recurs in each layer is cropped to one
    large: int = 40  # boxes
    most: int = 400  # marked nodes in a cropped picture


class SelectedEdge(NamedTuple):
    """An edge that gets a wire, and whether the step made it or cut it."""

    source: int
    target: int
    operand: int
    mark: Literal["added", "removed"] | None


class SelectedNode(NamedTuple):
    """A node that gets a box, or the stand-in for a group that shares one."""

    node: Node  # as the step left it; for a ghost, as it last was
    before: Node | None
    mark: Mark | None
    edges: tuple[SelectedEdge, ...]  # incoming; a source that is not selected was cropped away
    weights: int  # folded into it
    cropped_users: bool
    group: FoldedGroup | None


@dataclass(frozen=True)
class NodeSelection:
    """The nodes of one picture, and what it leaves out."""

    items: Mapping[int, SelectedNode]  # in program order
    notes: tuple[str, ...]


def select_nodes(
    before: Graph,
    after: Graph,
    change: Diff,
    folds: Sequence[MatchFold],
    failed: int | None,
    options: ExportOptions,
) -> NodeSelection:
    """`failed` is the current node of a pass that raised."""
    has_match = any(not fold.partition for fold in folds)
    nodes = _with_ghosts(before, after, ghosts_first=bool(folds))
    marks = change.marks
    found = folded_groups(folds, nodes, change, with_users=options.crop is not False)
    groups = {group.id: group for group in found if failed not in group.members}
    home = {member: group.id for group in groups.values() for member in group.members}
    weights = _folded_weights(nodes, change, home) - {failed}
    boxes = [i for i in nodes if i not in weights and home.get(i, i) == i]
    focus = [node_id for node_id in boxes if node_id in marks or node_id == failed]

    def members(box: int) -> Sequence[int]:
        return groups[box].members if box in groups else (box,)

    sources = {node_id: node.inputs for node_id, node in nodes.items()}
    sources.update((c.after.id, c.after.inputs + c.before.inputs) for c in change.changed)
    read = {source for inputs in sources.values() for source in inputs}
    if groups:
        sources = {
            box: tuple(home.get(s, s) for m in members(box) for s in sources[m]) for box in boxes
        }
        sources.update((i, tuple(s for s in dict.fromkeys(sources[i]) if s != i)) for i in groups)
    else:
        sources = {box: sources[box] for box in boxes}

    def look(node_id: int) -> Hashable:
        versions = (graph.nodes.get(node_id) for graph in (before, after))
        calls = [n and (n.call if n.is_call else n.op, n.val) for n in versions]
        return marks.get(node_id), node_id in groups and groups[node_id].ops, *calls

    shown = set(boxes)
    notes: list[str] = []
    # Around a folded match, its users are the edge of the picture.
    users = {user for fold in folds if not fold.partition for user in fold.users}
    rim = {c.after.id for c in change.changed if c.after.id in users and is_only_rewired(c)}
    if options.crop or (options.crop is None and (has_match or len(boxes) > options.large)):
        shown, notes = _cropped(sources, focus, rim, failed, look, options)
    if unused := len(weights - read):
        notes.append(f"{counted(unused, 'unused weight')} not drawn")
    read_outside = {source for i in boxes if i not in shown for source in sources[i]}

    items = {}
    for box in filter(shown.__contains__, boxes):
        node, group = nodes[box], groups.get(box)
        edges = [
            SelectedEdge(home.get(edge.source, edge.source), box, edge.operand, edge.mark)
            for member in members(box)
            for edge in _edges(member, before.nodes.get(member), after.nodes.get(member))
            if edge.source not in weights
        ]
        # A fold stands to the left of what replaced it, and so must its wire.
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
    """A group's edges: one from each box that it reads, and one for all that are cropped away."""
    merged = {(edge.source in shown and edge.source, edge.mark): edge for edge in edges}
    return [edge._replace(operand=0) for edge in merged.values()]


def _with_ghosts(before: Graph, after: Graph, ghosts_first: bool) -> dict[int, Node]:
    """Each removed node stands just ahead of the survivor that used to follow it.

    `ghosts_first` puts what was removed to the left of what replaced it.
    """
    ahead_of: dict[int, list[Node]] = {}
    waiting: list[Node] = []
    for node in before:
        if node.id not in after.nodes:
            waiting.append(node)
        elif waiting:
            ahead_of[node.id], waiting = waiting, []
    ordered: list[Node] = []
    added: list[Node] = []
    for node in after:
        if node.id not in before.nodes:
            added.append(node)
            continue
        if added or node.id in ahead_of:
            ordered += _interleaved(added, ahead_of.get(node.id, []), ghosts_first)
            added = []
        ordered.append(node)
    return {node.id: node for node in (*ordered, *_interleaved(added, waiting, ghosts_first))}


def _interleaved(added: list[Node], ghosts: list[Node], ghosts_first: bool) -> Iterator[Node]:
    """Module by module, so that where a long stretch is replaced, old stands beside new."""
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
    """The weights that are only counted, on the boxes that read them."""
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
    rim: set[int],
    failed: int | None,
    look: Callable[[int], Hashable],
    options: ExportOptions,
) -> tuple[set[int], list[str]]:
    """The boxes to draw, and notes on the rest. Those of `rim` count as neighbours already."""
    notes = []
    if options.skip_repeats and len(focus) > options.large:
        near = with_neighbours(focus, sources, options.context)
        if again := repeats({i: sources[i] for i in sources if i in near}, look):
            skipped = {node_id for piece in again for node_id in piece} - {failed}
            focus = [node_id for node_id in focus if node_id not in skipped]
            notes.append(
                f"{counted(len(again), 'more place')} with the same ops and shapes not drawn"
            )
    if not focus:
        shown = set(list(sources)[: options.most])
        kept = f"the first {len(shown):,} boxes"
    else:
        shown = {*focus[: options.most], *(i for i in focus if i == failed)}
        kept = "the change"
        if len(shown) < len(focus):
            kept = f"the first {options.most:,} of {len(focus):,} marked nodes"
        shown |= with_neighbours(shown - rim, sources, options.context)
    if hidden := len(sources) - len(shown):
        notes.insert(0, f"cropped to {kept}: {hidden:,} more not drawn")
    return shown, notes
