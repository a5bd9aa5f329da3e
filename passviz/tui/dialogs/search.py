"""The dialogs that search for nodes or steps as the user types."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input

from passviz.errors import InputError
from passviz.render import ink
from passviz.render.theme import Theme
from passviz.tui.dialogs.questions import Dialog
from passviz.tui.listings.lines import Listing, paragraph
from passviz.tui.state.navigation import Place
from passviz.tui.widgets.list_pane import start_task
from passviz.tui.widgets.text_pane import TextPane

_EXAMPLES = """conv             a name, op, module or dtype that contains the word
op:permute       also name:, module:, dtype: and shape:
i8[1,*,8]        a dtype and a shape, where * is any size
relu layer1      all the words must match"""
_PAUSE_SECONDS = 0.05  # how long to wait after a key before searching


class SearchDialog(Dialog[Listing]):
    """Lists the matches for the text so far, and returns them with the cursor on the chosen one."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab,shift+tab", "tab", priority=True),
        Binding("enter", "accept", priority=True),
        Binding("down", "move(1)", priority=True),
        Binding("up", "move(-1)", priority=True),
        Binding("pagedown", "move(10)", priority=True),
        Binding("pageup", "move(-10)", priority=True),
    ]

    def __init__(self, theme: Theme, search: Callable[[str], Listing], placeholder: str) -> None:
        """`search` is called on a thread, and may raise InputError."""
        super().__init__()
        self._find = search
        self._input = Input(compact=True, placeholder=placeholder, select_on_focus=False)
        self._results = TextPane(theme)
        self._results.can_focus = False
        self._box = Vertical(self._input, self._results, classes="box")
        self._searched: tuple[str, object] | None = None

    def compose(self) -> ComposeResult:
        yield self._box

    def on_mount(self) -> None:
        self._restart()

    def on_input_changed(self) -> None:
        self._restart()

    async def action_accept(self) -> None:
        await self._search()
        if self._results.cursor is not None:
            self.answer(self._results.listing._replace(cursor=self._results.cursor))

    async def on_list_pane_chosen(self) -> None:
        await self.action_accept()

    async def action_move(self, rows: int) -> None:
        await self._search()
        for _ in range(abs(rows)):
            self._results.move(1 if rows > 0 else -1)

    def _restart(self) -> None:
        start_task(self, self._search_after_a_pause, "search", replacing=True)

    async def _search_after_a_pause(self) -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        await self._search()

    async def _search(self) -> None:
        text, find = await self.typed(self._input), self._find
        # If the last search found nothing, repeat it, because the trace may have grown since.
        if self._searched == (text, find) and self._results.cursor is not None:
            return
        try:
            listing = await asyncio.to_thread(find, text)
        except InputError as error:
            listing = Listing(paragraph(str(error), "warning"))
        if self._searched != (text, find) or self._results.cursor is None:
            self._searched = text, find
            self._results.show(listing)
            self._box.border_subtitle = ink.line(listing.caption)


class NodeSearch(SearchDialog):
    """Searches for nodes. Tab switches between the search scopes."""

    def __init__(self, theme: Theme, scopes: Mapping[str, Callable[[str], Listing]]) -> None:
        super().__init__(theme, lambda text: Listing(), "name, op, module, dtype or shape")
        self._scopes = list(scopes.items())
        self._take_scope()

    def action_tab(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self._take_scope()
        self._restart()

    def _take_scope(self) -> None:
        scope, search = self._scopes[0]

        def find(text: str) -> Listing:
            if text and (hits := search(text)).lines:
                return hits
            nothing = f"No matches in {scope}.\n\n" if text else ""
            return Listing(paragraph(nothing + _EXAMPLES, "muted"))

        self._find = find
        self._box.border_title = f"Find in {scope} · tab: {self._scopes[-1][0]}"


class StepSearch(SearchDialog):
    """Searches for a step to go to. Tab completes the name of the step under the cursor."""

    def __init__(
        self, theme: Theme, search: Callable[[str], Listing], name_of: Callable[[Place], str]
    ) -> None:
        super().__init__(theme, search, "an id, part of a name, Name#K or a key")
        self._name_of = name_of
        self._box.border_title = "Go to step · tab completes"

    async def action_tab(self) -> None:
        await self._search()
        cursor = self._results.cursor
        if cursor is not None and (place := self._results.listing.lines[cursor].place):
            self._input.value = self._name_of(place)
            self._input.action_end()
