"""A picture as plain geometry, in points from the top left. DOT and the HTML both draw it.

A `colour` is the name of a theme's field.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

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
    """The box of a node, or of a folded group, with its top left corner."""

    node: int
    x: int
    y: int
    height: int
    mark: str | None  # what the step did to it
    colour: str | None  # of its outline, where that stands out
    is_op: bool
    lines: Sequence[TextLine]  # the first is the heading
    lines_before: Sequence[TextLine]  # empty where they are the same
    badge: str = ""  # says that it matched too, in the heading's far corner
    members: Sequence[int] = ()  # the nodes that are folded into it


class WirePath(NamedTuple):
    """The curve of an edge."""

    source: int | None  # None where that end is cropped away
    target: int | None
    mark: str | None
    label: str
    points: Sequence[Point]  # a start, then three for each cubic curve; an arrow follows the last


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
    """Boxes, wires and frames in their places. It holds both sides of a step at once."""

    width: int
    height: int
    boxes: Sequence[NodeBox]
    wires: Sequence[WirePath]
    frames: Sequence[ClusterFrame]  # each comes before those inside it
    replacements: Sequence[Point] = ()  # where a sign points from a fold to the new box beside it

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
            boxes=[b._replace(lines=b.lines_before or b.lines) for b in side.boxes]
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
    """A drawing with the words that go above it."""

    title: str
    summary: str  # what a large match became; else empty
    captions: Sequence[TextLine]
    omitted: Sequence[str]
    legend: Sequence[TextLine]
    drawing: Drawing
    side_by_side: bool
