"""Lines for the panes. All text goes through `render.ink`: never markup, never control codes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from passviz.render import ink
from passviz.render.labels import printable, printable_lines
from passviz.tui.state.navigation import Place

Piece = str | ink.Part | Text

MOST_LISTED = 30


class Line(NamedTuple):
    """One line of a pane, and where choosing it leads."""

    text: Text
    place: Place | None = None  # where choosing it leads
    hang: int = 2  # the indent of its wrapped part
    tail: Text | None = None  # a line with one does not wrap: its text is cut to make room
    action: str = ""  # what choosing it does, where it leads to no place

    @property
    def is_link(self) -> bool:
        return bool(self.place or self.action)


class Listing(NamedTuple):
    """What a text pane shows.

    Lines wrap, unless a width is given: then they are read only as they come in sight.
    """

    lines: Sequence[Line] = ()
    width: int | None = None
    cursor: int | None = None
    caption: str = ""
    marks_links: bool = True  # pointless where every line is one


BLANK = Line(Text())


class LazyLines(Sequence[Line]):
    """Lines made only when they are drawn, so that a long listing costs no more than a short."""

    def __init__(self, count: int, make: Callable[[int], Line]) -> None:
        self._indexes = range(count)
        self._make = make

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indexes[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)


def line(*pieces: Piece, place: Place | None = None, hang: int = 2) -> Line:
    return Line(ink.line(*pieces), place, hang)


def link(name: Piece, detail: str, place: Place) -> Line:
    """A node on one line, however long its name."""
    return Line(ink.line(name), place, tail=tinted(detail, "shape"))


def tinted(text: str, style: str) -> Text:
    """In a style that only the TUI has; `colours` lists them."""
    return Text(printable(text), style)


def paragraph(text: str, role: ink.Role = "") -> list[Line]:
    return [line((row, role), hang=0) for row in printable_lines(text.rstrip())]


def field(label: str, *pieces: Piece, place: Place | None = None) -> Line:
    return line((f"{label:<7} ", "muted"), *pieces, place=place, hang=8)


def fields(label: str, rows: Iterable[Line], count: int = 0) -> list[Line]:
    """Several values under one label, and how many of `count` are left out."""
    lines = [
        field("" if index else label, row.text)._replace(place=row.place, tail=row.tail)
        for index, row in enumerate(rows)
    ]
    if count > len(lines):
        lines.append(field("", (f"… and {count - len(lines):,} more", "muted")))
    return lines
