"""Summarises a whole scene in a few rows, without laying it out."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, count
from operator import not_

from passviz.analysis.diff import Mark
from passviz.render.diagram.scene import Scene

_RANKS: dict[Mark, int] = {"added": 0, "removed": 1, "changed": 2, "matched": 3}


class Minimap:
    """An overview of a scene, in which each row shows the most important mark in its range."""

    def __init__(self, scene: Scene, height: int) -> None:
        self.scene, self.height = scene, height
        # Skip the leading weights: they come first in the graph but are drawn with their users.
        is_weight = (scene.whole.nodes[node_id].is_weight for node_id in scene.order)
        self._first = next(compress(count(), map(not_, is_weight)), 0)
        self._length = max(len(scene.order) - self._first, 1)
        self._best: dict[int, tuple[int, int, int]] = {}
        for node_id, mark in scene.view.marks.items():
            index = scene.position.get(node_id, -1)
            if index < self._first:
                found = scene.index(node_id)
                if found is None:
                    continue
                index = found
            row, entry = self._row(index), (_RANKS[mark], index, node_id)
            if row not in self._best or entry < self._best[row]:
                self._best[row] = entry
        self.marks = {row: scene.view.marks[entry[2]] for row, entry in self._best.items()}

    def first_change(self, row: int) -> int:
        return self._best[row][2]

    def covering(self, nodes: Iterable[int]) -> range:
        indexes = [index for index in map(self.scene.index, nodes) if index is not None]
        if not indexes:
            return range(0)
        last = self._row(max(indexes))
        return range(self._row(min(indexes)), max(self._row(max(indexes) + 1), last + 1))

    def fraction(self, row: int) -> float:
        """Return the position of a row as a fraction of the scene's node order."""
        if row <= 0:
            return 0
        through = row / max(self.height - 1, 1)
        return (self._first + through * self._length) / (self._first + self._length)

    def _row(self, index: int) -> int:
        return max(index - self._first, 0) * self.height // self._length


@lru_cache(maxsize=2)  # the current scene and the prefetched one
def minimap_of(scene: Scene, height: int) -> Minimap:
    return Minimap(scene, height)
