"""The base class of all dialogs, and the dialogs that ask for a choice, a confirmation or text."""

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
    """The base class of all dialogs.

    Its bindings have priority. Otherwise, keys typed just after an answer would also go to the
    dialog.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "cancel", priority=True)]

    def __init__(self) -> None:
        super().__init__()
        self.ready = False  # whether the dialog can receive keys yet

    def on_mount(self) -> None:
        # A dialog that opens while the app is exiting has no widgets to focus.
        self.set_focus(next(iter(self.query(self.AUTO_FOCUS)), None))
        self.ready = True

    def answer(self, answer: Answer | None) -> None:
        """Close the dialog with a result. Later calls are ignored, as keys can arrive before it
        closes.
        """
        if self.is_active:
            self.dismiss(answer)

    async def typed(self, field: Input) -> str:
        """Return the text of an input field, after it has processed all the keys typed so far."""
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
    """Asks the user to choose an option, and returns its index."""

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
    """Asks for confirmation. The result is truthy only for yes, and the default is no."""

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
