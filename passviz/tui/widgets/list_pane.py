"""The base class of all list panes, which draws only the visible rows.

It does its own scrolling. Textual lays out the whole screen again whenever the length of a
ScrollView changes, and here that would happen on every key.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.dom import DOMNode
from textual.geometry import clamp
from textual.message import Message
from textual.strip import Strip
from textual.worker import Worker

from passviz.render.theme import Theme
from passviz.tui.colours import console_for
from passviz.tui.state.navigation import Place
from passviz.tui.widgets.line_cache import CachedLines

_CONTEXT_ROWS = 2  # rows to keep visible above and below the cursor
_WHEEL_ROWS = 3
_SHORT_REMARK = 18  # columns


class _RowState(NamedTuple):
    text: Text
    mark: str
    on_thumb: bool  # whether the scrollbar's thumb covers this row


class ListPane(CachedLines, can_focus=True, inherit_bindings=False):
    """A list of rows with a cursor and a scrollbar."""

    @dataclass
    class Chosen(Message):
        """The user selected a row that links to a step or a node."""

        place: Place

    def __init__(self, theme: Theme, id: str | None = None) -> None:
        super().__init__(id=id, classes="pane")
        self.cursor: int | None = None
        self.count = 0
        self.top = 0  # the first visible row
        self.left = 0  # the first visible column
        self._colours = console_for(theme)
        self._base_style, self._width = Style(), 0
        self._row_states: dict[int, _RowState] = {}  # the lines about to be drawn

    @property
    def room(self) -> int:
        """The width available for a row's text, between the cursor mark and the scrollbar."""
        return max(self.size.width - 2, 1)

    @property
    def page(self) -> int:
        return max(self.size.height - 1, 1)

    def move(self, rows: int) -> None:
        raise NotImplementedError

    def choose(self) -> None:
        """Act on the row under the cursor."""
        raise NotImplementedError

    def row_text(self, index: int) -> Text:
        raise NotImplementedError

    def row_mark(self, index: int) -> str:
        return " "

    def row_clicked(self, index: int, column: int, chain: int) -> None:
        raise NotImplementedError

    def set_theme(self, theme: Theme) -> None:
        self._colours = console_for(theme)
        self.notify_style_update()
        self.refresh()

    def set_rows(self, count: int, cursor: int | None) -> None:
        self.count, self.cursor = count, cursor
        self.scroll_to_row(self.top)

    def reveal_cursor(self, centre: bool = False) -> None:
        if self.cursor is not None:
            height = self.size.height
            context = height // 2 if centre else min(_CONTEXT_ROWS, height // 3)
            lowest = self.cursor + context + 1 - height
            self.scroll_to_row(min(max(self.top, lowest), self.cursor - context))

    def scroll_to_row(self, row: int) -> None:
        self.top = clamp(row, 0, max(self.count - self.size.height, 0))
        self.refresh()

    def line_keys(self, rows: range) -> list[Hashable]:
        self._base_style, (self._width, height) = self.rich_style, self.size
        count, top = self.count, self.top
        thumb = range(0)
        if count > height:
            thumb = range(top * height // count, (top + height - 1) * height // count + 1)
        self._row_states = {
            y: _RowState(self.row_text(index), self.row_mark(index), y in thumb)
            for y in rows
            if (index := top + y) < count and self._width >= 3
        }
        keys: dict[int, Hashable] = {
            y: (text.plain, text.style, *text.spans, mark, on_thumb, self.left)
            for y, (text, mark, on_thumb) in self._row_states.items()
        }
        if self.cursor is not None and (y := self.cursor - top) in keys:
            keys[y] = keys[y], "cursor", self.has_focus
        return [keys.get(y, "") for y in rows]

    def render_line(self, y: int) -> Strip:
        row, width, colours = self._row_states.get(y), self._width, self._colours
        if row is None:
            return Strip.blank(width, self._base_style)
        at_cursor = self.top + y == self.cursor
        style = self._base_style + colours.get_style("cursor") if at_cursor else self._base_style
        mark = Segment(
            "▌" if at_cursor else row.mark,
            style + colours.get_style("accent" if at_cursor and self.has_focus else "muted"),
        )
        text = list(Segment.apply_style(row.text.render(colours), style))
        if self.left:
            text = list(Strip(text).crop(self.left))
        bar = Segment("▐" if row.on_thumb else " ", self._base_style + colours.get_style("wire"))
        return Strip([mark, *Segment.adjust_line_length(text, width - 2, style), bar], width)

    def on_resize(self) -> None:
        self.scroll_to_row(self.top)
        self.reveal_cursor()

    def on_click(self, click: events.Click) -> None:
        offset = click.get_content_offset(self)
        if offset is None:
            return
        if offset.x == self.size.width - 1:
            self.scroll_to_row(offset.y * self.count // self.page - self.size.height // 2)
        elif self.top + offset.y < self.count:
            self.row_clicked(self.top + offset.y, offset.x - 1, click.chain)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_to_row(self.top + _WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.scroll_to_row(self.top - _WHEEL_ROWS)


def spread(label: Text, remarks: Text, room: int) -> Text:
    """Return a row with the label on the left and as many remarks as fit on the right.

    The first remark is always shown, and is truncated only if it is long.
    """
    first, *others = remarks.split("  ")
    if first.cell_len > _SHORT_REMARK:
        first.truncate(max(room - label.cell_len - 1, _SHORT_REMARK // 2), overflow="ellipsis")
    for remark in others:
        if label.cell_len + first.cell_len + remark.cell_len + 3 <= room:
            first = Text("  ").join([first, remark])
    label.truncate(max(room - first.cell_len - bool(first), 1), overflow="ellipsis", pad=True)
    return Text(" " if first else "").join([label, first])


def start_task(
    owner: DOMNode, work: Callable[[], Any], group: str, replacing: bool = False
) -> Worker[None]:
    """Run a coroutine function as a Textual worker of `owner`.

    This takes a function because a coroutine that is cancelled before it starts causes a warning.
    Textual accepts such functions, but its type annotations do not.
    """
    return owner.run_worker(work, group=group, exclusive=replacing)
