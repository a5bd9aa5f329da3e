"""Defines the positioned shapes of a picture, which both the DOT writer and the report draw.

Coordinates are in points from the top left. Each `colour` is the name of a field of `Theme`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from passviz.render.heat import NodeHeat

BOX_WIDTH = 204
BOX_PADDING = 6
LINE_HEIGHT = 14
LINE_LENGTH = 31  # characters of a 10-point monospaced font
ARROW = 6
REPLACED_BY = "⇒"

Point = tuple[int, int]


class TextLine(NamedTuple):
    """A line of text in one colour."""

    text: str
    colour: str


class NodeBox(NamedTuple):
    """The box of a node or of a folded group. `x` and `y` give its top left corner."""

    node: int
    x: int
    y: int
    height: int
    mark: str | None  # what the step did to the node
    colour: str | None  # the outline's colour, or None for the default
    is_op: bool
    lines: Sequence[TextLine]  # the first line is the heading
    lines_before: Sequence[TextLine]  # the text before the step, or empty if it is the same
    badge: str = ""  # a glyph beside the heading, for a node that was also matched
    members: Sequence[int] = ()  # the nodes that are folded into this box
    heat: NodeHeat | None = None


class WirePath(NamedTuple):
    """The curve that draws one edge."""

    source: int | None  # None if that end is cropped away
    target: int | None
    mark: str | None
    label: str
    # A start point, then three points for each cubic Bézier curve. The arrow follows the last.
    points: Sequence[Point]


class ClusterFrame(NamedTuple):
    """The labelled rectangle around the boxes of a module or a partition."""

    kind: str
    label: str
    x: int
    y: int
    width: int
    height: int
    depth: int
    nodes: Sequence[int]


class Drawing(NamedTuple):
    """The positioned boxes, wires and frames of a step, covering both before and after it."""

    width: int
    height: int
    boxes: Sequence[NodeBox]
    wires: Sequence[WirePath]
    frames: Sequence[ClusterFrame]  # outer frames come before inner ones
    replacements: Sequence[Point] = ()  # where to draw ⇒ between a fold and its replacement

    def moved(self, dx: int, dy: int) -> Drawing:
        return Drawing(
            self.width + dx,
            self.height + dy,
            [box._replace(x=box.x + dx, y=box.y + dy) for box in self.boxes],
            [w._replace(points=[(x + dx, y + dy) for x, y in w.points]) for w in self.wires],
            [frame._replace(x=frame.x + dx, y=frame.y + dy) for frame in self.frames],
            [(x + dx, y + dy) for x, y in self.replacements],
        )

    def before(self) -> Drawing:
        side = self._without("added")
        return side._replace(
            boxes=[b._replace(lines=b.lines_before or b.lines, heat=None) for b in side.boxes]
        )

    def after(self) -> Drawing:
        return self._without("removed")

    def _without(self, mark: str) -> Drawing:
        gone = {box.node for box in self.boxes if box.mark == mark}
        return self._replace(
            boxes=[box for box in self.boxes if box.node not in gone],
            wires=[
                w for w in self.wires if w.mark != mark and gone.isdisjoint((w.source, w.target))
            ],
            frames=[frame for frame in self.frames if not gone.issuperset(frame.nodes)],
            replacements=(),
        )


class Picture(NamedTuple):
    """A drawing together with its title, captions and legend."""

    title: str
    summary: str  # what replaced the large matches, or empty if there are none
    captions: Sequence[TextLine]
    omitted: Sequence[str]
    legend: Sequence[TextLine]
    drawing: Drawing
    side_by_side: bool
