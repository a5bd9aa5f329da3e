"""Asks for one of several options."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import OptionList, Static

from passviz.render import ink
from passviz.render.labels import printable_lines
from passviz.tui.dialogs.dialog import Dialog


class Choice(Dialog[int]):
    AUTO_FOCUS = "OptionList"

    def __init__(self, title: str, options: Sequence[str], preamble: str = "", at: int = 0) -> None:
        super().__init__()
        self._heading = title
        self._preamble = preamble
        self._options = OptionList(*map(ink.line, options), compact=True)
        self._options.highlighted = at

    def compose(self) -> ComposeResult:
        with Vertical(classes="box") as box:
            box.border_title = self._heading
            box.border_subtitle = "enter chooses, escape cancels"
            if self._preamble:
                yield VerticalScroll(Static(Text("\n".join(printable_lines(self._preamble)))))
            yield self._options

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:
        self.answer(message.option_index)
