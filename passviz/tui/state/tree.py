"""Models the step tree, with unchanged steps folded, and its visible rows."""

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
_MAX_OPENED_SIBLINGS = 6


def handle(item: Item) -> Handle:
    return -item.steps[0].id if isinstance(item, Folded) else item.id


def first_step(item: Item) -> Step:
    return item.steps[0] if isinstance(item, Folded) else item


class StepLevels:
    """The step tree with unchanged steps folded. Each level is computed when it is first needed."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._folded: dict[int | None, list[Item]] = {}

    def inside(self, item: Item | None) -> Sequence[Item]:
        """Return the children of an item, or the top-level items for None."""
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
        """Return an item's index among its siblings."""
        return self._index(self.parent(item), first_step(item))

    def siblings(self, item: Item, direction: int) -> Iterator[Item]:
        """Iterate over the later (`direction` 1) or earlier (-1) siblings of an item, nearest
        first.
        """
        level, index = self.inside(self.parent(item)), self.index(item)
        indexes = range(index + 1, len(level)) if direction > 0 else range(index - 1, -1, -1)
        return map(level.__getitem__, indexes)

    def item(self, wanted: Handle) -> Item:
        """Return the item for a handle. If a fold has gone as the trace grew, return its first
        step.
        """
        step = self.trace.step(abs(wanted))
        parent = self.parent(step) if wanted < 0 else None
        return parent if isinstance(parent, Folded) else step

    @cached_property
    def ids_by_key(self) -> dict[str, int]:
        return {step.key: step.id for step in self.trace.steps}

    @cached_property
    def open_at_first(self) -> frozenset[Handle]:
        """The eventful stages, partitions and rounds, which start expanded unless they have many
        siblings.
        """
        opened: set[Handle] = set()
        waiting: list[Step | None] = [None]
        while waiting:
            groups = [
                item
                for item in self.inside(waiting.pop())
                if isinstance(item, Step) and item.kind in GROUP_KINDS
                if not is_quiet(self.trace, item)
            ]
            if len(groups) <= _MAX_OPENED_SIBLINGS:
                opened.update(group.id for group in groups)
                waiting += groups
        return frozenset(opened)

    def _index(self, parent: Item | None, step: Step) -> int:
        return bisect_right(self.inside(parent), step.id, key=lambda i: first_step(i).id) - 1


class TreeRow(NamedTuple):
    """One row of the step tree."""

    item: Item
    depth: int


class _RowSpan(NamedTuple):
    """Siblings that occupy consecutive rows."""

    first_row: int
    level: Sequence[Item]
    first_index: int
    depth: int


class TreeRows:
    """The visible rows of the step tree. The cost grows with the open steps, not the rows."""

    def __init__(self, levels: StepLevels, opened: frozenset[Handle]) -> None:
        self.levels = levels
        self.opened = opened
        self._count = 0
        self._spans: list[_RowSpan] = []
        self._spans_in: dict[Handle, list[_RowSpan]] = {}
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
        span = self._spans[bisect_right(self._spans, row, key=lambda s: s.first_row) - 1]
        return TreeRow(span.level[span.first_index + row - span.first_row], span.depth)

    def row_of(self, item: Item) -> int:
        """Return the row of an item. All its ancestors must be open."""
        spans, index = self._spans_in[self._around(item)], self.levels.index(item)
        span = spans[bisect_right(spans, index, key=lambda s: s.first_index) - 1]
        return span.first_row + index - span.first_index

    def _around(self, item: Item) -> Handle:
        parent = self.levels.parent(item)
        return TOP if parent is None else handle(parent)

    def _add(self, parent: Item | None, depth: int) -> None:
        level, around = self.levels.inside(parent), TOP if parent is None else handle(parent)
        start = 0
        for index in (*sorted(self._opened_in.get(around, ())), len(level)):
            end = min(index + 1, len(level))
            if start < end:
                self._spans.append(_RowSpan(self._count, level, start, depth))
                self._spans_in.setdefault(around, []).append(self._spans[-1])
                self._count += end - start
            if index < len(level):
                self._add(level[index], depth + 1)
            start = end
