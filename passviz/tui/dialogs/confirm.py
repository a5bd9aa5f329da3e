"""Asks for a yes. Enter alone is a no."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType

from passviz.tui.dialogs.choice import Choice


class Confirm(Choice):
    """Its answer is true only for a yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "agree", priority=True),
        Binding("n", "cancel", priority=True),
    ]

    def __init__(self, title: str, preamble: str, yes: str) -> None:
        super().__init__(title, ["n  No", f"y  Yes, {yes}"], preamble)

    def action_agree(self) -> None:
        self.answer(1)
