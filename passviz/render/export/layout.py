"""Converts grids to coordinates: sizes the rows, routes the wires and arranges the components."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import pairwise

from passviz.render.export.geometry import (
    ARROW,
    BOX_WIDTH,
    ClusterFrame,
    Drawing,
    NodeBox,
    Point,
    WirePath,
)
from passviz.render.export.grid import BoxGrid
from passviz.render.export.selection import SelectedEdge, SelectedNode

_GAP = 34  # the space between rows, where wires change column
_GAP_PER_COLUMN = 7  # extra space for each column that a wire crosses
_GUTTER = 48  # the space between columns, where wires pass boxes
_LANE = 8
_PORT = 26
_STUB = 20
_FRAME_HEAD = 20
_FRAME_FOOT = 8
_PAGE = 1150  # small components wrap to a new row at this width

# A value and a mark. All the wires that have both in common share one lane.
Trunk = tuple[int, str | None]


def lay_out(grids: Iterable[BoxGrid], boxes: Mapping[int, NodeBox]) -> Drawing:
    """Lay out each component, and arrange them from left to right in wrapping rows."""
    placed = []
    x = y = width = height = 0
    for grid in grids:
        component = _GridLayout(grid, boxes).drawing()
        if x and x + component.width > max(_PAGE, width):
            x, y = 0, height
        placed.append(component.moved(x, y) if x or y else component)
        x += component.width
        width, height = max(width, x), max(height, y + component.height)
    return Drawing(
        width,
        height,
        [box for component in placed for box in component.boxes],
        [wire for component in placed for wire in component.wires],
        [frame for component in placed for frame in component.frames],
    )


def with_replacements(drawing: Drawing, pairs: Iterable[tuple[int, int]]) -> Drawing:
    """Add a ⇒ between each folded match and its replacement, if the two are side by side."""
    boxes = {box.node: box for box in drawing.boxes}
    signs = []
    for old, new in ((boxes[a], boxes[b]) for a, b in pairs if a in boxes and b in boxes):
        gap = new.x - old.x - BOX_WIDTH
        if old.y == new.y and 0 < gap < BOX_WIDTH:
            signs.append((new.x - gap // 2, new.y + min(old.height, new.height) // 2))
    return drawing._replace(replacements=signs)


class _GridLayout:
    """Computes the coordinates of one grid's boxes, frames and wires."""

    def __init__(self, grid: BoxGrid, boxes: Mapping[int, NodeBox]) -> None:
        self.grid = grid
        self.lanes = _lanes(grid)
        self._measure_columns()
        self._measure_rows(boxes)
        self.boxes = {
            i: boxes[i]._replace(x=self.left[column], y=self.top[grid.row[i]])
            for i, column in grid.column.items()
        }

    def drawing(self) -> Drawing:
        wires = [wire for item in self.grid.items for wire in self._wires(item)]
        # Where wires overlap, draw the unchanged one last so that it is on top.
        wires.sort(key=lambda wire: ("removed", "added", None).index(wire.mark))
        height = self.gap[len(self.top) - 1][0] + _STUB + _FRAME_FOOT
        return Drawing(self.left[-1], height, list(self.boxes.values()), wires, self.frames())

    def _measure_columns(self) -> None:
        self.lane_count: Counter[int] = Counter()
        for gutter, lane in self.lanes.values():
            self.lane_count[gutter] = max(self.lane_count[gutter], lane + 1)
        self.left: list[int] = []
        x = 0
        for gutter in range(max(self.grid.column.values()) + 2):
            x += _GUTTER + _LANE * max(0, self.lane_count[gutter] - 2)
            self.left.append(x)
            x += BOX_WIDTH

    def _measure_rows(self, boxes: Mapping[int, NodeBox]) -> None:
        grid = self.grid
        heights: Counter[int] = Counter()
        crossed: Counter[int] = Counter()
        for item in grid.items:
            node_id = item.node.id
            row = grid.row[node_id]
            heights[row] = max(heights[row], boxes[node_id].height)
            for edge in item.edges:
                span = abs(
                    grid.column.get(edge.source, grid.column[node_id]) - grid.column[node_id]
                )
                crossed[row] = max(crossed[row], span)
        self.frame_rows = []
        for cluster in grid.clusters:
            rows = [grid.row[item.node.id] for item in grid.items[cluster.start : cluster.stop]]
            self.frame_rows.append((min(rows), max(rows)))
        opening = Counter(first for first, _ in self.frame_rows)
        closing = Counter(last for _, last in self.frame_rows)

        self.top: list[int] = []
        self.gap: dict[int, tuple[int, int]] = {-1: (0, _STUB)}  # the gap below each row
        for row in range(max(heights) + 1):
            self.top.append(self.gap[row - 1][1] + _FRAME_HEAD * opening[row])
            start = self.top[row] + heights[row] + _FRAME_FOOT * closing[row]
            self.gap[row] = (start, start + _GAP + _GAP_PER_COLUMN * crossed[row + 1])

    def frames(self) -> list[ClusterFrame]:
        frames = []
        opened: Counter[int] = Counter()
        closed: Counter[int] = Counter()
        for cluster, (first, last) in zip(self.grid.clusters, self.frame_rows, strict=True):
            nodes = [item.node.id for item in self.grid.items[cluster.start : cluster.stop]]
            lefts = [self.boxes[node_id].x for node_id in nodes]
            margin = 13 - 4 * cluster.depth
            x, width = min(lefts) - margin, max(lefts) - min(lefts) + BOX_WIDTH + 2 * margin
            y = self.gap[first - 1][1] + _FRAME_HEAD * opened[first]
            height = self.gap[last][0] - _FRAME_FOOT * closed[last] - y
            opened[first] += 1
            closed[last] += 1
            frames.append(
                ClusterFrame(cluster.kind, cluster.label, x, y, width, height, cluster.depth, nodes)
            )
        return frames

    def _wires(self, item: SelectedNode) -> Iterator[WirePath]:
        box = self.boxes[item.node.id]
        middle = box.x + BOX_WIDTH // 2
        spacing = min(_PORT, (BOX_WIDTH - _PORT) / max(1, len(item.edges)))
        numbered = spacing >= _PORT / 2 and any(edge.operand for edge in item.edges)
        for port, edge in enumerate(item.edges):
            x = middle + round((port - (len(item.edges) - 1) / 2) * spacing)
            label = str(edge.operand) if numbered else ""
            end = (x, box.y - ARROW)
            if edge.source in self.boxes:
                yield WirePath(edge.source, box.node, edge.mark, label, self._route(edge, end))
            else:
                yield WirePath(None, box.node, edge.mark, label, _curve([(x, box.y - _STUB), end]))
        if item.cropped_users:
            x, y = middle + 3 * _PORT * bool(self.grid.outgoing[box.node]), box.y + box.height
            yield WirePath(box.node, None, None, "", _curve([(x, y), (x, y + _STUB - ARROW)]))

    def _route(self, edge: SelectedEdge, end: Point) -> list[Point]:
        source = self.boxes[edge.source]
        start = (source.x + BOX_WIDTH // 2, source.y + source.height)
        first, last = self.grid.row[edge.source], self.grid.row[edge.target]
        leave, enter = self.gap[first], self.gap[last - 1]
        port = (end[0], min(enter[1] - ARROW, end[1]))
        if not _is_blocked(self.grid, edge):
            return _curve([start, (start[0], enter[0]), port, end])
        gutter, lane = self.lanes[edge.source, edge.mark]
        x = self.left[gutter] - _GUTTER // 2 + _LANE // 2 - _LANE * lane
        if last > first:
            return _curve([start, (start[0], leave[0]), (x, leave[1]), (x, enter[0]), port, end])
        # The wire runs upwards, because two nodes swapped places or a use precedes its definition.
        low, high = leave[0] + _STUB, port[1] - _STUB
        return [
            *_curve([start, (start[0], leave[0])]),
            *[(start[0], low), (x, low)],
            *_curve([(x, leave[0]), (x, port[1])]),
            *[(x, high), (port[0], high)],
            *_curve([port, end]),
        ]


def _is_blocked(grid: BoxGrid, edge: SelectedEdge) -> bool:
    """Return whether a wire cannot run straight down its source's column."""
    row = grid.row[edge.target]
    return not grid.row[edge.source] < row <= grid.next_row.get(edge.source, row)


def _lanes(grid: BoxGrid) -> dict[Trunk, tuple[int, int]]:
    """Assign each blocked wire a gutter and a lane. A gutter has the number of the column to its
    right.
    """
    trunks: dict[Trunk, list[SelectedEdge]] = defaultdict(list)
    for edges in grid.outgoing.values():
        for edge in edges:
            if _is_blocked(grid, edge):
                trunks[edge.source, edge.mark].append(edge)
    spans = []
    for trunk, edges in trunks.items():
        column, last = grid.column[trunk[0]], edges[-1]
        on_right = (grid.column[last.target], last.operand) > (column, 0)
        gaps = [grid.row[trunk[0]], *(grid.row[edge.target] - 1 for edge in edges)]
        spans.append((min(gaps), max(gaps), column + on_right, trunk))
    lanes = {}
    busy: dict[int, list[tuple[int, int]]] = defaultdict(list)  # heaps of (last gap, lane)
    for start, stop, gutter, trunk in sorted(spans, key=lambda span: span[:2]):
        heap = busy[gutter]
        lane = heappop(heap)[1] if heap and heap[0][0] < start else len(heap)
        heappush(heap, (stop, lane))
        lanes[trunk] = (gutter, lane)
    return lanes


def _curve(stops: list[Point]) -> list[Point]:
    """Return cubic Bézier curves that pass vertically through each of the points."""
    if all(x == stops[0][0] for x, _ in stops):
        stops = [stops[0], stops[-1]]
    points = [stops[0]]
    for (x0, y0), (x1, y1) in pairwise(dict.fromkeys(stops)):
        bend = (y1 - y0) * 2 // 3
        points += [(x0, y0 + bend), (x1, y1 - bend), (x1, y1)]
    return points
