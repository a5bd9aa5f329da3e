"""Assigns each box a layer and a column, and each long wire a lane.

A box goes in the latest layer that program order allows. It takes its operand's column, or the
middle column if it has several operands. Crossings are not minimised, because doing so would
rearrange the diagram whenever a node is added.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from passviz.render.diagram.boxes import Box
from passviz.render.diagram.options import ColumnGrid


@dataclass(eq=False, slots=True)
class Trunk:
    """The single branching wire that carries a value to all the boxes that read it."""

    value: int
    source: Box
    targets: list[Box]
    lane: int | None = None  # its x position where it passes other layers

    @property
    def last_layer(self) -> int:
        return max(target.layer for target in self.targets)


def place(
    boxes: list[Box], grid: ColumnGrid, ghosts: frozenset[int], replaced: Mapping[int, int]
) -> tuple[list[list[Box]], list[Trunk]]:
    """Position the boxes, and return the layers from top to bottom with the wires between them.

    If no lane is free for an operand, it is removed from the box's `sources` and shown by name.
    `replaced` maps each folded match to the replacement that should be drawn beside it.
    """
    made_by = {box.members[-1]: box for box in boxes if box.members}
    trunks: dict[int, Trunk] = {}
    for box in boxes:
        for value in dict.fromkeys(box.sources):
            trunks.setdefault(value, Trunk(value, made_by[value], [])).targets.append(box)
    users = {trunk.source: trunk.targets for trunk in trunks.values()}
    ordered = _sources_last(boxes, users)
    paired = _pair_up(ordered, users, replaced) if replaced and grid.columns > 1 else set()
    layers = _layers(ordered, users, grid.columns, paired)
    for layer in layers:
        layer.sort(key=lambda b: (not ghosts.isdisjoint(b.members), b not in users, not b.sources))
        _assign_columns(layer, made_by, grid)

    def priority(trunk: Trunk) -> tuple[bool, bool, int]:
        """Order wires for lane assignment: removed ones last, and short inside long."""
        is_dead = not any(ghosts.isdisjoint(target.members) for target in trunk.targets)
        return trunk.source.kind != "boundary", is_dead, trunk.last_layer - trunk.source.layer

    _assign_lanes(sorted(trunks.values(), key=priority), layers, grid)
    return layers, [trunk for trunk in trunks.values() if trunk.targets]


def _sources_last(boxes: list[Box], users: dict[Box, list[Box]]) -> list[Box]:
    """Reorder the boxes so that one with no input wires comes just before its first user."""
    waiting: dict[Box, list[Box]] = defaultdict(list)
    ordered = []
    for box in boxes:
        if box in users and not box.sources and box.kind != "boundary":
            waiting[users[box][0]].append(box)
        else:
            ordered += [*waiting.pop(box, ()), box]
    return ordered


def _pair_up(
    boxes: list[Box], users: dict[Box, list[Box]], replaced: Mapping[int, int]
) -> set[Box]:
    """Move each folded match to just before its replacement, and return the replacements' boxes."""
    box_of = {member: box for box in boxes if box.kind == "run" for member in box.members}
    paired = set()
    for fold, new in replaced.items():
        old, box = box_of.get(fold), box_of.get(new)
        if old and box and old not in users and boxes.index(old) < boxes.index(box):
            boxes.remove(old)
            boxes.insert(boxes.index(box), old)
            paired.add(box)
    return paired


def _layers(
    boxes: list[Box], users: dict[Box, list[Box]], columns: int, paired: set[Box]
) -> list[list[Box]]:
    heights: dict[Box, int] = {}
    filled: Counter[int] = Counter()
    height = 0
    for box in reversed(boxes):
        if box.kind != "run":
            height = len(filled)
        elif box in users:
            height = max(height, *(heights[user] + 1 for user in users[box]))
        while filled[height] + (box in paired) >= columns:
            height += 1
        filled[height] += 1 if box.kind == "run" else columns
        heights[box] = height
    layers: list[list[Box]] = [[] for _ in filled]
    for box in boxes:
        box.layer = len(layers) - 1 - heights[box]
        layers[box.layer].append(box)
    return layers


def _assign_columns(layer: list[Box], made_by: dict[int, Box], grid: ColumnGrid) -> None:
    """Give each box in turn the free column nearest to the one that it prefers."""
    taken = set()
    for box in layer:
        follows = box.kind == "run" and len(set(box.sources)) == 1
        preferred = made_by[box.sources[0]].column if follows else grid.middle
        box.column = next(column for column in grid.nearest(preferred) if column not in taken)
        taken.add(box.column)
    layer.sort(key=lambda box: box.column)


def _assign_lanes(trunks: list[Trunk], layers: list[list[Box]], grid: ColumnGrid) -> None:
    busy: dict[int, set[int]] = defaultdict(set)  # the layer gaps in use at each x
    for trunk in trunks:
        while trunk.targets and trunk.last_layer > trunk.source.layer + 1:
            gaps = range(trunk.source.layer, trunk.last_layer)
            lanes = _lanes(trunk.source.column, layers[gaps.start + 1 : gaps.stop], grid)
            trunk.lane = next((x for x in lanes if busy[x].isdisjoint(gaps)), None)
            if trunk.lane is not None:
                busy[trunk.lane].update(gaps)
                break
            farthest = max(trunk.targets, key=lambda target: target.layer)
            farthest.sources = [value for value in farthest.sources if value != trunk.value]
            trunk.targets.remove(farthest)


def _lanes(column: int, passed: list[list[Box]], grid: ColumnGrid) -> Iterator[int]:
    """Yield candidate lanes: straight down if no box is in the way, then the nearest gutters."""
    if all(box.column != column for layer in passed for box in layer):
        yield grid.outlet(column)
    for near in grid.nearest(column):
        yield from grid.lanes(near)
