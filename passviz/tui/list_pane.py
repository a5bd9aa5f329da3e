"""The base of every list: it draws only the rows in sight."""

from __future__ import annotations

from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from passviz.render.theme import Theme
from passviz.tui.colours import console_for
from passviz.tui.place import Place

_CONTEXT_ROWS = 2  # kept in sight beyond the cursor
_SHORT_REMARK = 16  # columns


class ListPane(ScrollView, can_focus=True, inherit_bindings=False):
    @dataclass
    class Chosen(Message):
        place: Place

    def __init__(self, theme: Theme, id: str | None = None) -> None:
        super().__init__(id=id, classes="pane")
        self.cursor: int | None = None
        self.count = 0
        self._colours = console_for(theme)

    @property
    def room(self) -> int:
        """Columns for a row's text: the cursor's mark takes one."""
        return max(self.scrollable_content_region.width - 1, 1)

    @property
    def page(self) -> int:
        return max(self.scrollable_content_region.height - 1, 1)

    def move(self, rows: int) -> None:
        raise NotImplementedError

    def choose(self) -> None:
        """Act on the row under the cursor."""
        raise NotImplementedError

    def row_text(self, index: int) -> Text:
        raise NotImplementedError

    def row_mark(self, index: int) -> str:
        return " "

    def row_clicked(self, index: int, click: events.Click) -> None:
        raise NotImplementedError

    def set_theme(self, theme: Theme) -> None:
        self._colours = console_for(theme)
        self.refresh()

    def set_rows(self, count: int, cursor: int | None, width: int = 0) -> None:
        self.count, self.cursor = count, cursor
        self.virtual_size = Size(width, count)
        self.refresh()

    def reveal_cursor(self, centre: bool = False) -> None:
        if self.cursor is None:
            return
        height = self.scrollable_content_region.height
        context = height // 2 if centre else min(_CONTEXT_ROWS, height // 3)
        lowest = self.cursor + context + 1 - height
        self.scroll_to_row(min(max(self.scroll_offset.y, lowest), self.cursor - context))

    def scroll_to_row(self, row: int) -> None:
        self.scroll_to(y=row, animate=False, force=True)

    def render_line(self, y: int) -> Strip:
        index, width = self.scroll_offset.y + y, self.scrollable_content_region.width
        if index >= self.count:
            return Strip.blank(width, self.rich_style)
        at_cursor = index == self.cursor
        style = self.rich_style + self._colours.get_style("cursor" if at_cursor else "none")
        mark = Text("▌" if at_cursor else self.row_mark(index), end="")
        mark.stylize("accent" if self.has_focus and at_cursor else "muted")
        left = self.scroll_offset.x
        text = Strip(self.row_text(index).render(self._colours)).crop(left, left + width)
        strip = Strip.join([Strip(mark.render(self._colours)), text])
        return strip.apply_style(style).adjust_cell_length(width, style)

    def on_click(self, click: events.Click) -> None:
        offset = click.get_content_offset(self)
        if offset is not None and self.scroll_offset.y + offset.y < self.count:
            self.row_clicked(self.scroll_offset.y + offset.y, click)


def spread(label: Text, remarks: Text, room: int) -> Text:
    """The label on the left, and on the right the remarks that fit. A short first one stays."""
    first, *others = remarks.split("  ")
    if first.cell_len > _SHORT_REMARK:
        first.truncate(max(room - label.cell_len - 1, _SHORT_REMARK // 2), overflow="ellipsis")
    for remark in others:
        if label.cell_len + first.cell_len + remark.cell_len + 3 <= room:
            first = Text("  ").join([first, remark])
    label.truncate(max(room - first.cell_len - bool(first), 1), overflow="ellipsis", pad=True)
    return Text(" " if first else "").join([label, first])
