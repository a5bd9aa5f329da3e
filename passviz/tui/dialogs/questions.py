"""The base of every dialog, and those that ask for a choice, a yes or a line of text."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from passviz.render import ink
from passviz.render.labels import printable, printable_lines

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None]):
    """The base of every dialog.

    Its bindings have priority, or the keys typed after an answer would go to it too.
    """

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


class ChoiceDialog(Dialog[int]):
    """Asks for one of several options, and answers with its index."""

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


class ConfirmDialog(ChoiceDialog):
    """Asks for a yes, and its answer is true only for one. Enter alone is a no."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "agree", priority=True),
        Binding("n", "cancel", priority=True),
    ]

    def __init__(self, title: str, preamble: str, yes: str) -> None:
        super().__init__(title, ["n  No", f"y  Yes, {yes}"], preamble)

    def action_agree(self) -> None:
        self.answer(1)


class PromptDialog(Dialog[str]):
    """Asks for a line of text."""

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
