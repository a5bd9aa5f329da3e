"""A pane of text lines, some of which are links."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rich.text import Text
from textual.geometry import clamp
from textual.message import Message

from passviz.render.theme import Theme
from passviz.tui.listings.lines import BLANK, Line, Listing
from passviz.tui.widgets.list_pane import ListPane, spread

_LONGEST_WRAPPED = 4000  # characters; a longer line is truncated before it is wrapped


class TextPane(ListPane):
    """A pane that shows a `Listing` and lets the user follow its links."""

    @dataclass
    class Acted(Message):
        """The user selected a line that runs an action."""

        action: str

    def __init__(self, theme: Theme, id: str | None = None) -> None:
        super().__init__(theme, id)
        self.listing = Listing()
        self._rows: Sequence[Line] = ()
        self._first_rows: Sequence[int] = ()  # the first row of each line, after wrapping
        self._opening = False  # the user has not scrolled this listing yet

    @property
    def cursor_line(self) -> int | None:
        return None if self.cursor is None else bisect_right(self._first_rows, self.cursor) - 1

    def show(self, listing: Listing, keep_place: bool = False) -> None:
        self.listing = listing
        self._lay_out(self.cursor_line if keep_place else listing.cursor)
        if not keep_place:
            self.left, self._opening = 0, True
            self._scroll_to_the_opening_line()
            self.reveal_cursor(centre=True)

    def move(self, rows: int) -> None:
        """Move the cursor to the next nearby link, or scroll if there is none or when paging."""
        self._opening = False
        if abs(rows) == 1 and (link := self._link_near(rows)) is not None:
            self.set_rows(self.count, link)
            self.reveal_cursor()
        else:
            self.scroll_to_row(self.top + rows)

    def move_sideways(self, columns: int) -> None:
        self.left = clamp(self.left + columns, 0, max((self.listing.width or 0) - self.room, 0))
        self.refresh()

    def choose(self) -> None:
        row = BLANK if self.cursor is None else self._rows[self.cursor]
        if row.is_link:
            self.post_message(self.Chosen(row.place) if row.place else self.Acted(row.action))

    def row_text(self, index: int) -> Text:
        return self._rows[index].text

    def row_mark(self, index: int) -> str:
        return "›" if self._rows[index].is_link and self.listing.marks_links else " "

    def row_clicked(self, index: int, column: int, chain: int) -> None:
        if self._rows[index].is_link:
            self.set_rows(self.count, index)
            self.choose()

    def on_resize(self) -> None:
        self._lay_out(self.cursor_line)
        if self._opening and self.listing.top:  # a pane that was hidden had no size to wrap to
            self._scroll_to_the_opening_line()
        self.reveal_cursor(centre=self.listing.width is not None)

    def _scroll_to_the_opening_line(self) -> None:
        self.scroll_to_row(self._first_rows[self.listing.top] if self.listing.top else 0)

    def _link_near(self, direction: int) -> int | None:
        top, cursor = self.top, self.cursor
        near = range(max(top - 1, 0), min(top + self.page + 2, self.count))[::direction]
        if cursor is not None and cursor in near:
            near = near[near.index(cursor) + 1 :]
        return next((index for index in near if self._rows[index].is_link), None)

    def _lay_out(self, cursor: int | None) -> None:
        if self.listing.width is not None:
            self._rows, self._first_rows = self.listing.lines, range(len(self.listing.lines))
        else:
            wrapped = [list(self._wrapped(line)) for line in self.listing.lines]
            self._rows = [row for rows in wrapped for row in rows]
            self._first_rows = [0, *accumulate(map(len, wrapped))][:-1]
        known = cursor is not None and 0 <= cursor < len(self._first_rows)
        self.set_rows(len(self._rows), self._first_rows[cursor or 0] if known else None)

    def _wrapped(self, line: Line) -> Iterator[Line]:
        room = self.room
        if line.tail is not None:
            yield line._replace(text=spread(line.text.copy(), line.tail, room))
            return
        if line.text.cell_len <= room or room < 2 * line.hang:
            yield line
            return
        head, body = line.text[: line.hang], line.text[line.hang :]
        body.truncate(_LONGEST_WRAPPED, overflow="ellipsis")
        for index, piece in enumerate(body.wrap(self._colours, room - line.hang)):
            # Only the first row is a link, so that the cursor stops once on each line.
            yield Line(Text(" " * line.hang) + piece) if index else line._replace(text=head + piece)
