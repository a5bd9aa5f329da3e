"""Asks for a line of text."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from passviz.render.labels import printable
from passviz.tui.dialogs.dialog import Dialog


class Prompt(Dialog[str]):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "accept", priority=True)]

    def __init__(
        self,
        question: str,
        suggestion: str = "",
        hint: str = "",
        while_typing: Callable[[str], None] = lambda text: None,
    ) -> None:
        super().__init__()
        self._input = Input(printable(suggestion))
        self._input.border_title = question
        self._input.border_subtitle = hint or "enter accepts, escape cancels"
        self._while_typing = while_typing

    def compose(self) -> ComposeResult:
        yield self._input

    def on_input_changed(self, message: Input.Changed) -> None:
        self._while_typing(message.value)

    async def action_accept(self) -> None:
        self.answer(await self.typed(self._input))
