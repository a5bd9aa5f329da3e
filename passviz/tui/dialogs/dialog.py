"""The base of every dialog."""

from __future__ import annotations

import asyncio
from typing import ClassVar, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Input

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None]):
    """Its bindings have priority, or the keys typed after an answer would go to it too."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "cancel", priority=True)]

    def __init__(self) -> None:
        super().__init__()
        self.ready = False  # whether it can take keys yet

    def on_mount(self) -> None:
        # One that opens as the program ends has no widgets.
        self.set_focus(next(iter(self.query(self.AUTO_FOCUS)), None))
        self.ready = True

    def answer(self, answer: Answer | None) -> None:
        """Only the first answer counts: keys can come faster than a dialog closes."""
        if self.is_active:
            self.dismiss(answer)

    async def typed(self, field: Input) -> str:
        """Its text, once it has taken the keys that came before this one."""
        taken = asyncio.Event()
        if field.call_later(taken.set):
            await taken.wait()
        return field.value.strip()

    def action_cancel(self) -> None:
        self.answer(None)

    def on_click(self, click: events.Click) -> None:
        if click.widget is self:
            self.answer(None)
