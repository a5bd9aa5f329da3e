"""Defines the lines that text panes show. Text is never parsed as markup or as control codes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from passviz.render import ink
from passviz.render.labels import printable, printable_lines
from passviz.tui.state.navigation import Place

Piece = str | ink.Part | Text

MAX_LISTED = 30


class Line(NamedTuple):
    """One line of a pane, which may be a link."""

    text: Text
    place: Place | None = None  # where selecting the line jumps to
    hang: int = 2  # the indent of its continuation lines
    tail: Text | None = None  # right-aligned text; if set, `text` is truncated instead of wrapped
    action: str = ""  # the action that selecting the line runs, if it has no `place`

    @property
    def is_link(self) -> bool:
        return bool(self.place or self.action)


class Listing(NamedTuple):
    """The contents of a text pane.

    Lines wrap unless `width` is given. In that case the pane scrolls sideways, and reads each line
    only when it becomes visible.
    """

    lines: Sequence[Line] = ()
    width: int | None = None
    cursor: int | None = None
    caption: str = ""
    marks_links: bool = True  # whether to mark links with ›; off when every line is a link
    top: int = 0  # the line to scroll to at first


BLANK = Line(Text())


class LazyLines(Sequence[Line]):
    """A sequence that builds each line on demand, so that a long listing is as cheap as a short
    one.
    """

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
    """Return a link to a node, which stays on one line however long the name is."""
    return Line(ink.line(name), place, tail=tinted(detail, "shape"))


def tinted(text: str, style: str) -> Text:
    """Return text in a style that only the TUI has. `colours.console_for` defines the styles."""
    return Text(printable(text), style)


def paragraph(text: str, role: ink.Role = "") -> list[Line]:
    return [line((row, role), hang=0) for row in printable_lines(text.rstrip())]


def field(label: str, *pieces: Piece, place: Place | None = None) -> Line:
    return line((f"{label:<7} ", "muted"), *pieces, place=place, hang=8)


def fields(label: str, rows: Iterable[Line], count: int = 0) -> list[Line]:
    """List several values under one label, and say how many of `count` were omitted."""
    lines = [
        field("" if index else label, row.text)._replace(place=row.place, tail=row.tail)
        for index, row in enumerate(rows)
    ]
    if count > len(lines):
        lines.append(field("", (f"… and {count - len(lines):,} more", "muted")))
    return lines
