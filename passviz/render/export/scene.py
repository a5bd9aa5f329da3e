"""Chooses what the picture of a step holds: the graph after it, ghosts, and what is cropped."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from passviz.analysis.diff import Diff, Mark
from passviz.render.export.crop import Sources, repeats, with_neighbours
from passviz.render.ink import counted
from passviz.trace import Graph, Node


@dataclass(frozen=True)
class Options:
    crop: bool | None = None  # None crops the graphs that are large
    context: int = 1  # how many edges away from the change a crop reaches
    side_by_side: bool = False
    clusters: bool = True
    rewrites: bool = False  # a folder gets a picture of each rewrite too
    skip_repeats: bool = True  # a large change that recurs in each layer is cropped to one
    large: int = 40  # boxes
    most: int = 400  # marked nodes in a cropped picture


class Link(NamedTuple):
    source: int
    target: int
    operand: int
    mark: Literal["added", "removed"] | None


class Item(NamedTuple):
    """A node that gets a box."""

    node: Node  # as the step left it; for a ghost, as it last was
    before: Node | None
    mark: Mark | None
    links: tuple[Link, ...]  # incoming; a source that is no item has been cropped away
    weights: int  # folded into it
    cropped_users: bool


@dataclass(frozen=True)
class Scene:
    items: Mapping[int, Item]  # in program order
    notes: tuple[str, ...]  # what is left out


def choose(before: Graph, after: Graph, change: Diff, hand: int | None, options: Options) -> Scene:
    """`hand` is the node that a failing pass was working on."""
    nodes = _with_ghosts(before, after)
    marks = change.marks
    folded = _folded_weights(nodes, change) - {hand}
    boxes = [node_id for node_id in nodes if node_id not in folded]
    focus = [node_id for node_id in boxes if node_id in marks or node_id == hand]
    sources = {node_id: nodes[node_id].inputs for node_id in boxes}
    sources.update((c.after.id, c.after.inputs + c.before.inputs) for c in change.changed)

    def look(node_id: int) -> Hashable:
        versions = (graph.nodes.get(node_id) for graph in (before, after))
        calls = [n and (n.call if n.is_call else n.op, n.val) for n in versions]
        return marks.get(node_id), *calls

    shown = set(boxes)
    notes: list[str] = []
    if options.crop or (options.crop is None and len(boxes) > options.large):
        shown, notes = _cropped(sources, focus, hand, look, options)
    read = {source for inputs in sources.values() for source in inputs}
    if unused := len(folded - read):
        notes.append(f"{counted(unused, 'unused weight')} not drawn")
    read_outside = {source for i in boxes if i not in shown for source in sources[i]}

    items = {}
    for node_id in filter(shown.__contains__, boxes):
        was = before.nodes.get(node_id)
        links = _links(node_id, was, after.nodes.get(node_id))
        items[node_id] = Item(
            nodes[node_id],
            was,
            marks.get(node_id),
            tuple(link for link in links if link.source not in folded),
            len(folded.intersection(nodes[node_id].inputs)),
            node_id in read_outside,
        )
    return Scene(items, tuple(notes))


def _with_ghosts(before: Graph, after: Graph) -> dict[int, Node]:
    """Each removed node stands just ahead of the survivor that used to follow it."""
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
            ordered += _interleaved(added, ahead_of.get(node.id, []))
            added = []
        ordered.append(node)
    return {node.id: node for node in (*ordered, *_interleaved(added, waiting))}


def _interleaved(added: list[Node], ghosts: list[Node]) -> Iterator[Node]:
    """Module by module, so that where a long stretch is replaced, old stands beside new."""
    ends: dict[str, deque[int]] = defaultdict(deque)
    end = 0
    for module, run in groupby(ghosts, _module):
        end += len(list(run))
        ends[module].append(end)
    start = 0
    for module, run in groupby(added, _module):
        yield from run
        end = max(start, ends[module].popleft()) if ends[module] else start
        yield from ghosts[start:end]
        start = end
    yield from ghosts[start:]


def _module(node: Node) -> str:
    return node.origin.module


def _folded_weights(nodes: Mapping[int, Node], change: Diff) -> set[int | None]:
    weights = {node.id for node in nodes.values() if node.is_weight}
    involved = {node_id for node_id, mark in change.marks.items() if mark != "matched"}
    for was, now, _ in change.changed:
        involved.update(link.source for link in _links(now.id, was, now) if link.mark)
    for node in change.added + change.removed:
        if weights.issuperset(node.inputs):
            involved.update(node.inputs)
    return {*(weights - involved)}


def _links(target: int, before: Node | None, after: Node | None) -> Iterator[Link]:
    pairs = zip_longest(before.inputs if before else (), after.inputs if after else ())
    for operand, (old, new) in enumerate(pairs):
        if new is not None:
            yield Link(new, target, operand, None if old == new else "added")
        if old is not None and old != new:
            yield Link(old, target, operand, "removed")


def _cropped(
    sources: Sources,
    focus: list[int],
    hand: int | None,
    look: Callable[[int], Hashable],
    options: Options,
) -> tuple[set[int], list[str]]:
    notes = []
    if options.skip_repeats and len(focus) > options.large:
        near = with_neighbours(focus, sources, options.context)
        if again := repeats({i: sources[i] for i in sources if i in near}, look):
            skipped = {node_id for piece in again for node_id in piece} - {hand}
            focus = [node_id for node_id in focus if node_id not in skipped]
            notes.append(
                f"{counted(len(again), 'more place')} with the same ops and shapes not drawn"
            )
    if not focus:
        shown = set(list(sources)[: options.most])
        kept = f"the first {len(shown):,} boxes"
    else:
        shown = {*focus[: options.most], *(i for i in focus if i == hand)}
        kept = "the change"
        if len(shown) < len(focus):
            kept = f"the first {options.most:,} of {len(focus):,} marked nodes"
        shown = with_neighbours(shown, sources, options.context)
    if hidden := len(sources) - len(shown):
        notes.insert(0, f"cropped to {kept}: {hidden:,} more not drawn")
    return shown, notes
