"""What the viewer asks of a diagram, and the grid that a pane's width allows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

Mode = Literal["all", "modules", "change", "node"]
MODES: tuple[Mode, ...] = get_args(Mode)

OUTLET = 4  # from a box's left edge to where its wire leaves, under the first letter of its ops
PORT = 2  # from one of a box's inputs to the next
_COLUMN = 42
_MOST_COLUMNS = 5
_WIDEST_BOX = 46
_NARROWEST_BOX = 16
_MOST_PORTS = 9


@dataclass(frozen=True)
class DiagramOptions:
    """What the viewer asks of a diagram: its width, and what to fold or reveal."""

    width: int = 80
    mode: Mode = "all"
    runs: bool = True  # a straight run shares one box
    centre: int | None = None  # the node that "node" mode is about
    revealed: frozenset[int] = frozenset()  # nodes to show, whatever would hide them
    folded: frozenset[str] = frozenset()  # modules to fold unless the step changed them
    shut: frozenset[str] = frozenset()  # modules to fold even then
    opened: frozenset[str] = frozenset()  # modules that "modules" mode leaves open
    open_matches: frozenset[int] = frozenset()  # large matches to unfold, by their last nodes
    list_unused: bool = False  # each unused weight has a row


@dataclass(frozen=True)
class ColumnGrid:
    """Columns of equal boxes, each with a gutter on its left for the wires that pass by."""

    columns: int
    box: int
    gutter: int
    margin: int

    @classmethod
    def fitting(cls, width: int) -> ColumnGrid:
        columns = min(max(width // _COLUMN, 1), _MOST_COLUMNS)
        gutter = 4 if columns == 1 and width < _WIDEST_BOX + 4 else 6
        box = min(max(width // columns - gutter, _NARROWEST_BOX), _WIDEST_BOX)
        return cls(columns, box, gutter, max(width - columns * (box + gutter), 0) // 2)

    @property
    def home(self) -> int:
        """The column of the graph's spine."""
        return (self.columns - 1) // 2

    @property
    def ports(self) -> int:
        return min(_MOST_PORTS, (self.box - 2 - OUTLET) // PORT)

    def left(self, column: int) -> int:
        return self.margin + column * (self.box + self.gutter) + self.gutter

    def outlet(self, column: int) -> int:
        return self.left(column) + OUTLET

    def nearest(self, column: int) -> list[int]:
        return sorted(range(self.columns), key=lambda other: (abs(other - column), -other))

    def lanes(self, column: int) -> list[int]:
        """Where wires can run down the gutter, those that stand apart first."""
        offsets = sorted(range(1, self.gutter + 1), key=lambda n: (n % 2, n == 1, n))
        touching = (1, self.gutter) if column else (1,) if self.columns > 1 else ()
        return [self.left(column) - n for n in offsets if n not in touching]
