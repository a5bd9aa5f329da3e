"""The base of the one-line bars at the top and the bottom of the screen."""

from __future__ import annotations

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from passviz.render.theme import Theme
from passviz.tui.colours import console_for


class Bar(Widget):
    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._colours = console_for(theme)

    def set_theme(self, theme: Theme) -> None:
        self._colours = console_for(theme)
        self.refresh()

    def strip(self, text: Text) -> Strip:
        strip = Strip(text.render(self._colours)).apply_style(self.rich_style)
        return strip.adjust_cell_length(self.size.width, self.rich_style)
