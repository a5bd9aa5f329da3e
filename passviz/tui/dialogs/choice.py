"""Asks for one of several options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.widgets import OptionList, Static

from passviz.render import ink
from passviz.render.labels import printable_lines
from passviz.tui.dialogs.dialog import Dialog


class Choice(Dialog[int]):
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", priority=True),
        Binding("down,j", "move(1)", priority=True),
        Binding("up,k", "move(-1)", priority=True),
    ]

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

    def action_accept(self) -> None:
        self.answer(self._options.highlighted)

    def action_move(self, rows: int) -> None:
        options = self._options
        options.highlighted = ((options.highlighted or 0) + rows) % options.option_count

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:
        self.answer(message.option_index)
