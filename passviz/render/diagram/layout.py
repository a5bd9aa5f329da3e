"""Lays out one section of the diagram. Each layer is drawn when it is first needed."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from passviz.render.diagram.boxes import Box, boxes_in
from passviz.render.diagram.frames import framed
from passviz.render.diagram.options import PORT, ColumnGrid
from passviz.render.diagram.placement import place
from passviz.render.diagram.rows import BoxRow, RowWriter
from passviz.render.diagram.sections import Sections
from passviz.render.diagram.spans import Ink, Line, Span
from passviz.render.diagram.wires import GapWire, draw_gap


class NodeCell(NamedTuple):
    """The position of a node within its section."""

    row: int
    height: int
    layer: int
    column: int


class SectionLayout:
    """The positioned boxes and wires of one section."""

    def __init__(
        self, span: range, sections: Sections, writer: RowWriter, grid: ColumnGrid
    ) -> None:
        self.span = span
        self._sections, self._writer, self._grid = sections, writer, grid
        roles, runs = writer.roles, writer.options.runs
        boxes = boxes_in(span, sections, roles, grid.ports, runs)
        matches = (fold.match for fold in writer.folds.values() if fold.match)
        replaced = {m.members[-1]: m.replaced_by[0] for m in matches if m.replaced_by}
        self.layers, trunks = place(boxes, grid, roles.ghosts, replaced)
        self._trunks = {trunk.value: trunk for trunk in trunks}
        self._rows = {box: self._write(box) for box in boxes if box.kind != "boundary"}
        self._ports: dict[Box, list[int]] = {}
        self._links = self._link_layers()
        self._min_gap = 0 if runs else 1
        self._gaps = [draw_gap(links, self._min_gap if links else 0) for links in self._links]
        self.cells: dict[int, NodeCell] = {}
        self._tops = [0]
        for layer, gap in zip(self.layers, self._gaps, strict=True):
            self._locate(layer, self._tops[-1])
            self._tops.append(self._tops[-1] + self._depth(layer) + len(gap))
        self.height = self._tops[-1]
        self._drawn: dict[int, list[Line]] = {}

    def line(self, row: int) -> Line:
        index = bisect_right(self._tops, row) - 1
        if index not in self._drawn:
            self._drawn[index] = self._draw_layer(index) + list(map(self._wires, self._gaps[index]))
        return self._drawn[index][row - self._tops[index]]

    def _write(self, box: Box) -> list[BoxRow]:
        if box.kind == "unused":
            return self._writer.unused(box.members)
        rows, wired = [], box.sources
        for member in box.members:
            far_users = self._far_users(member) if member == box.members[-1] else 0
            rows += self._writer.rows(member, wired, far_users)
            wired = [member]
        return rows

    def _far_users(self, value: int) -> int:
        """Return how many users refer to a value by name because they have no wire from it."""
        targets = self._trunks[value].targets if value in self._trunks else []
        return len(self._sections.readers(value)) - sum(target.readers for target in targets)

    def _link_layers(self) -> list[list[GapWire]]:
        """Return, for each layer, the wires that cross the gap below it."""
        gaps: list[dict[int, GapWire]] = [{} for _ in self.layers]
        for value, trunk in self._trunks.items():
            x, last = self._grid.outlet(trunk.source.column), trunk.last_layer
            for index in range(trunk.source.layer, last):
                goes_on = [trunk.lane] if trunk.lane is not None and index + 1 < last else []
                gaps[index][value] = GapWire(value, x, goes_on)
                x = goes_on[0] if goes_on else x
        for links, layer in zip(gaps, self.layers[1:], strict=False):
            arriving = {link.top: link.value for link in links.values()}
            for box in layer:
                first = self._grid.outlet(box.column)
                first += PORT * _port_shift(box.sources, arriving.get(first))
                self._ports[box] = [first + PORT * n for n in range(len(box.sources))]
                for value, x in zip(box.sources, self._ports[box], strict=True):
                    links[value].bottoms.append(x)
        return [list(links.values()) for links in gaps]

    def _depth(self, layer: list[Box]) -> int:
        return max((len(self._rows[box]) + 2 for box in layer if box in self._rows), default=0)

    def _locate(self, layer: list[Box], top: int) -> None:
        for box in layer:
            rows = self._rows.get(box, ())
            heights = Counter(row.node for row in rows)
            for y, row in enumerate(rows, top + 1):
                if row.node not in self.cells:
                    self.cells[row.node] = NodeCell(y, heights[row.node], box.layer, box.column)

    def _draw_layer(self, index: int) -> list[Line]:
        grid, layer = self._grid, self.layers[index]
        rows: list[dict[int, tuple[Line, int]]] = [{} for _ in range(self._depth(layer))]
        for link in self._links[index]:
            wire = [Span("│", self._ink(link.value), link.value, "wire")]
            for row in rows:
                row[link.top] = (wire, 1)
        for box in layer:
            if box.kind == "boundary":
                continue
            left = grid.left(box.column)
            ports = [x - left for x in self._ports.get(box, ())]
            is_read = box.members[-1] in self._trunks
            lines = framed(box, self._rows[box], ports, is_read, self._writer)
            for row, line in zip(rows, lines, strict=False):
                row.pop(grid.outlet(box.column), None)
                row[left] = (line, grid.box)
        return list(map(_joined, rows))

    def _wires(self, row: dict[int, tuple[str, int]]) -> Line:
        line: Line = []
        end = 0
        for x, (character, value) in sorted(row.items()):
            if x == end and line and line[-1].node == value:
                line[-1] = line[-1]._replace(text=line[-1].text + character)
            else:
                line += [Span(" " * (x - end)), Span(character, self._ink(value), value, "wire")]
            end = x + 1
        return line

    def _ink(self, value: int) -> Ink:
        view = self._writer.view
        if view.ghosts.issuperset(self._sections.readers(value)):
            return "removed"
        return "added" if view.marks.get(value) == "added" else "wire"


def _port_shift(sources: list[int], overhead: int | None) -> int:
    """Return how many ports to shift a box's inputs by, given the value that arrives from above.

    The shift lines that wire up with its own port, or moves the ports out of its way.
    """
    if overhead is None or overhead in sources[:1]:
        return 0
    return -1 if len(sources) == 1 or overhead in sources[:2] else 1


def _joined(pieces: dict[int, tuple[Line, int]]) -> Line:
    line: Line = []
    end = 0
    for x in sorted(pieces):
        spans, width = pieces[x]
        line += [Span(" " * (x - end)), *spans]
        end = x + width
    return line
