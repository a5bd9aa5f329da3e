"""Defines the diagram's display options and the column grid for a given pane width."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

Mode = Literal["all", "modules", "change", "node"]
MODES: tuple[Mode, ...] = get_args(Mode)

OUTLET = 4  # cells from a box's left edge to its output wire
PORT = 2  # cells between two input ports
_COLUMN = 42
_MAX_COLUMNS = 5
_WIDEST_BOX = 46
_NARROWEST_BOX = 16
_MAX_PORTS = 9


@dataclass(frozen=True)
class DiagramOptions:
    """The width of a diagram, and which of its nodes are folded or revealed."""

    width: int = 80
    mode: Mode = "all"
    runs: bool = True  # whether a straight run of ops shares one box
    centre: int | None = None  # the node whose neighbours "node" mode shows
    revealed: frozenset[int] = frozenset()  # nodes to show even if a fold would hide them
    folded: frozenset[str] = frozenset()  # modules to fold unless the step changed them
    force_folded: frozenset[str] = frozenset()  # modules to fold even if it did
    opened: frozenset[str] = frozenset()  # modules that "modules" mode leaves open
    open_matches: frozenset[int] = frozenset()  # unfolded large matches, by last member
    list_unused: bool = False  # whether each unused weight gets its own row


@dataclass(frozen=True)
class ColumnGrid:
    """Columns of equally wide boxes. Each column has a gutter on its left for passing wires."""

    columns: int
    box: int
    gutter: int
    margin: int

    @classmethod
    def fitting(cls, width: int) -> ColumnGrid:
        columns = min(max(width // _COLUMN, 1), _MAX_COLUMNS)
        gutter = 4 if columns == 1 and width < _WIDEST_BOX + 4 else 6
        box = min(max(width // columns - gutter, _NARROWEST_BOX), _WIDEST_BOX)
        return cls(columns, box, gutter, max(width - columns * (box + gutter), 0) // 2)

    @property
    def middle(self) -> int:
        """The middle column, which holds the graph's main path."""
        return (self.columns - 1) // 2

    @property
    def ports(self) -> int:
        return min(_MAX_PORTS, (self.box - 2 - OUTLET) // PORT)

    def left(self, column: int) -> int:
        return self.margin + column * (self.box + self.gutter) + self.gutter

    def outlet(self, column: int) -> int:
        return self.left(column) + OUTLET

    def nearest(self, column: int) -> list[int]:
        return sorted(range(self.columns), key=lambda other: (abs(other - column), -other))

    def lanes(self, column: int) -> list[int]:
        """Return the x positions for wires in a column's gutter, well-separated ones first."""
        offsets = sorted(range(1, self.gutter + 1), key=lambda n: (n % 2, n == 1, n))
        touching = (1, self.gutter) if column else (1,) if self.columns > 1 else ()
        return [self.left(column) - n for n in offsets if n not in touching]
