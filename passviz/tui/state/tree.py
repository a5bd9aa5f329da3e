"""The step tree with its idle runs folded, and the rows of it that are on show."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from passviz.render.steps import Folded, fold, is_quiet
from passviz.trace import Step, Trace

Item = Step | Folded
Handle = int  # a step's id, the negated id of a fold's first step, or TOP

TOP: Handle = 0
GROUP_KINDS = ("stage", "graph", "round")
_MOST_OPENED_SIBLINGS = 6


def handle(item: Item) -> Handle:
    return -item.steps[0].id if isinstance(item, Folded) else item.id


def first_step(item: Item) -> Step:
    return item.steps[0] if isinstance(item, Folded) else item


class StepLevels:
    """The step tree with its idle runs folded. A level is worked out when first looked at."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._folded: dict[int | None, list[Item]] = {}

    def inside(self, item: Item | None) -> Sequence[Item]:
        """For None, the top level."""
        if isinstance(item, Folded):
            return item.steps
        key = item.id if item else None
        if key not in self._folded:
            self._folded[key] = fold(self.trace, self.trace.children(item))
        return self._folded[key]

    def has_inside(self, item: Item) -> bool:
        return isinstance(item, Folded) or bool(self.trace.children(item))

    def parent(self, item: Item) -> Item | None:
        step = first_step(item)
        outer = self.trace.step(step.parent) if step.parent else None
        holder = self.inside(outer)[self._index(outer, step)]
        return holder if isinstance(holder, Folded) and not isinstance(item, Folded) else outer

    def ancestors(self, item: Item) -> Iterator[Item]:
        while (parent := self.parent(item)) is not None:
            yield parent
            item = parent

    def index(self, item: Item) -> int:
        """Among its siblings."""
        return self._index(self.parent(item), first_step(item))

    def siblings(self, item: Item, direction: int) -> Iterator[Item]:
        """Those after it (1) or before it (-1), nearest first."""
        level, index = self.inside(self.parent(item)), self.index(item)
        indexes = range(index + 1, len(level)) if direction > 0 else range(index - 1, -1, -1)
        return map(level.__getitem__, indexes)

    def item(self, wanted: Handle) -> Item:
        """A fold that a grown trace no longer has gives its first step."""
        step = self.trace.step(abs(wanted))
        parent = self.parent(step) if wanted < 0 else None
        return parent if isinstance(parent, Folded) else step

    @cached_property
    def ids_by_key(self) -> dict[str, int]:
        return {step.key: step.id for step in self.trace.steps}

    @cached_property
    def open_at_first(self) -> frozenset[Handle]:
        """Stages and partitions that did something, unless there are many side by side."""
        opened: set[Handle] = set()
        waiting: list[Step | None] = [None]
        while waiting:
            groups = [
                item
                for item in self.inside(waiting.pop())
                if isinstance(item, Step) and item.kind in GROUP_KINDS
                if not is_quiet(self.trace, item)
            ]
            if len(groups) <= _MOST_OPENED_SIBLINGS:
                opened.update(group.id for group in groups)
                waiting += groups
        return frozenset(opened)

    def _index(self, parent: Item | None, step: Step) -> int:
        return bisect_right(self.inside(parent), step.id, key=lambda i: first_step(i).id) - 1


class TreeRow(NamedTuple):
    """One row of the step tree."""

    item: Item
    depth: int


class _Stretch(NamedTuple):
    """Siblings on rows that follow one another."""

    first_row: int
    level: Sequence[Item]
    first_index: int
    depth: int


class TreeRows:
    """The rows that the step tree shows. They cost the number of open steps, not of rows."""

    def __init__(self, levels: StepLevels, opened: frozenset[Handle]) -> None:
        self.levels = levels
        self.opened = opened
        self._count = 0
        self._stretches: list[_Stretch] = []
        self._stretches_in: dict[Handle, list[_Stretch]] = {}
        self._opened_in: dict[Handle, set[int]] = {}
        for item in map(levels.item, opened):
            if handle(item) in opened:
                self._opened_in.setdefault(self._around(item), set()).add(levels.index(item))
        self._add(None, 0)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> TreeRow:
        if not 0 <= row < self._count:
            raise IndexError(row)
        stretch = self._stretches[bisect_right(self._stretches, row, key=lambda s: s.first_row) - 1]
        return TreeRow(stretch.level[stretch.first_index + row - stretch.first_row], stretch.depth)

    def row_of(self, item: Item) -> int:
        """All that is around the item must be open."""
        stretches, index = self._stretches_in[self._around(item)], self.levels.index(item)
        stretch = stretches[bisect_right(stretches, index, key=lambda s: s.first_index) - 1]
        return stretch.first_row + index - stretch.first_index

    def _around(self, item: Item) -> Handle:
        parent = self.levels.parent(item)
        return TOP if parent is None else handle(parent)

    def _add(self, parent: Item | None, depth: int) -> None:
        level, around = self.levels.inside(parent), TOP if parent is None else handle(parent)
        start = 0
        for index in (*sorted(self._opened_in.get(around, ())), len(level)):
            end = min(index + 1, len(level))
            if start < end:
                self._stretches.append(_Stretch(self._count, level, start, depth))
                self._stretches_in.setdefault(around, []).append(self._stretches[-1])
                self._count += end - start
            if index < len(level):
                self._add(level[index], depth + 1)
            start = end
