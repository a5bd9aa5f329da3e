"""A message above the footer. It stays until the next action."""

from __future__ import annotations

from rich.text import Text
from textual.widgets import Static

from passviz.render.labels import printable_lines

_MOST_LINES = 8


class Notice(Static):
    def __init__(self) -> None:
        super().__init__(markup=False)
        self.text = ""
        self.display = False

    def say(self, text: str, bad: bool = False) -> None:
        if text or self.text:
            self.text = text
            self.update(Text("\n".join(printable_lines(text.strip())[-_MOST_LINES:])))
            self.set_class(bad, "-bad")
            self.display = bool(text)

    def on_click(self) -> None:
        self.say("")
