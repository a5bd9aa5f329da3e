"""Tracks which rows of a scene are on screen, and scrolls them."""

from __future__ import annotations

from collections.abc import Container, Sequence

from passviz.render.diagram.scene import Scene, Spot
from passviz.render.diagram.spans import Line

_CONTEXT = 2  # rows to keep visible above and below a node


class Window:
    """The rows of a scene that are on screen."""

    def __init__(
        self, scene: Scene, height: int, previous: Window | None, anchor: int | None
    ) -> None:
        """Open a scene so that `anchor`, or else another node, stays on its line in `previous`."""
        self.scene, self.height = scene, height
        self.lines: list[Line] = []
        self.rows: dict[int, int] = {}  # the first screen line of each visible node
        rows = previous.rows if previous else {}
        for node_id in sorted(rows, key=lambda node_id: node_id != anchor):
            if spot := scene.spot_of(node_id):
                self._go(scene.shifted(spot, -rows[node_id]))
                return
        self._go(Spot())

    def scroll(self, rows: int) -> bool:
        """Scroll by a number of rows, and return whether the window moved."""
        top = self._top
        self._go(self.scene.shifted(top, rows))
        return self._top != top

    def jump(self, fraction: float) -> None:
        """Centre the window on the node at this fraction of the scene's order."""
        scene, order = self.scene, self.scene.order
        spot = None
        if order and fraction > 0:
            node_id = order[min(int(fraction * len(order)), len(order) - 1)]
            spot = scene.spot_of(scene.roles.outermost_host(node_id))
        self._go(scene.shifted(spot or Spot(), -(self.height // 2)))

    def reveal(self, node_id: int | None, related_nodes: Sequence[Container[int]] = ()) -> None:
        """Scroll just enough to show a node, along with as many of `related_nodes` as fit."""
        found = None if node_id is None else self.scene.locate(node_id)
        if found is None:
            return
        layout, cell = found
        start, stop = cell.row, cell.row + cell.height
        for group in related_nodes:
            others = [other for each, other in layout.cells.items() if each in group]
            for other in sorted(others, key=lambda other: abs(other.row - cell.row)):
                wider = min(start, other.row), max(stop, other.row + other.height)
                if wider[1] - wider[0] <= self.height - 2:
                    start, stop = wider
        spare = max(self.height - (stop - start), 0)
        context, spot = min(_CONTEXT, spare // 2), Spot(layout.span.start, start)
        y = self.scene.distance(self._top, spot, self.height * 3 // 2)
        if y is None or y < -self.height // 2:
            y = spare * 2 // 5
        self._go(self.scene.shifted(spot, -min(max(y, context), spare - context)))

    def _go(self, top: Spot) -> None:
        scene = self.scene
        lines = scene.window(top, self.height)
        if len(lines) < self.height and top != Spot():
            top = scene.shifted(top, len(lines) - self.height)
            lines = scene.window(top, self.height)
        self._top, self.lines, self.rows = top, lines, {}
        for y, line in enumerate(lines):
            for span in line:
                if span.part == "edge" and span.node is not None:
                    self.rows.setdefault(span.node, y)
