"""The rows that the step tree shows. They cost the number of open steps, not the number of rows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from passviz.tui.state.levels import TOP, Handle, Item, Levels, handle


class Row(NamedTuple):
    item: Item
    depth: int


class _Stretch(NamedTuple):
    """Siblings on rows that follow one another."""

    first_row: int
    level: Sequence[Item]
    first_index: int
    depth: int


class Rows:
    def __init__(self, levels: Levels, opened: frozenset[Handle]) -> None:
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

    def __getitem__(self, row: int) -> Row:
        if not 0 <= row < self._count:
            raise IndexError(row)
        stretch = self._stretches[bisect_right(self._stretches, row, key=lambda s: s.first_row) - 1]
        return Row(stretch.level[stretch.first_index + row - stretch.first_row], stretch.depth)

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
