"""Chooses what the picture of a step holds: the graph after it, ghosts, and what is cropped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, NamedTuple

from passviz.analysis.diff import Diff, Mark
from passviz.trace import Graph, Node

_NEIGHBOURS = 6  # of one node, in each direction: a mask that 30 layers read must not bring all 30


@dataclass(frozen=True)
class Options:
    crop: bool | None = None  # None crops the graphs that are large
    context: int = 1  # how many edges away from the change a crop reaches
    side_by_side: bool = False
    clusters: bool = True
    rewrites: bool = False  # a folder gets a picture of each rewrite too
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

    shown = set(boxes)
    notes: list[str] = []
    if options.crop or (options.crop is None and len(boxes) > options.large):
        shown, notes = _cropped(sources, focus, hand, options)
    read = {source for inputs in sources.values() for source in inputs}
    if unused := len(folded - read):
        notes.append(f"{unused:,} unused weight{'s' * (unused > 1)} not drawn")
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
    ordered = [each for node in after for each in (*ahead_of.get(node.id, ()), node)]
    return {node.id: node for node in ordered + waiting}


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
    sources: Mapping[int, tuple[int, ...]], focus: list[int], hand: int | None, options: Options
) -> tuple[set[int], list[str]]:
    if not focus:
        shown = set(list(sources)[: options.most])
        kept = f"the first {len(shown):,} of {len(sources):,} boxes"
    else:
        shown = {*focus[: options.most], *(i for i in focus if i == hand)}
        kept = "the change"
        if len(shown) < len(focus):
            kept = f"the first {options.most:,} of {len(focus):,} marked nodes"
        shown = _with_neighbours(shown, sources, options.context)
    hidden = len(sources) - len(shown)
    return shown, [f"cropped to {kept}: {hidden:,} more not drawn"] if hidden else []


def _with_neighbours(
    start: set[int], sources: Mapping[int, tuple[int, ...]], reach: int
) -> set[int]:
    users: dict[int, list[int]] = {}
    for node_id, inputs in sources.items():
        for source in inputs:
            users.setdefault(source, []).append(node_id)
    shown = rim = start
    while rim and reach > 0:
        near: set[int] = set()
        for node_id in rim:
            for side in (sources[node_id], users.get(node_id, ())):
                near.update([i for i in side if i in sources and i not in shown][:_NEIGHBOURS])
        shown, rim, reach = shown | near, near, reach - 1
    return shown
