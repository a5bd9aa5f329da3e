"""Searches as the user types, in the graph on show or across all steps."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input

from passviz.analysis.search import Query, parse_query
from passviz.errors import InputError
from passviz.render import ink
from passviz.render.theme import Theme
from passviz.tui.dialogs.dialog import Dialog
from passviz.tui.listings.lines import Listing, paragraph
from passviz.tui.tasks import start_task
from passviz.tui.widgets.text_pane import TextPane

_EXAMPLES = """conv             a name, op, module or dtype that holds the word
op:permute       also name:, module:, dtype: and shape:
i8[1,*,8]        a dtype and a shape, where * is any size
relu layer1      all the words must fit"""
_PAUSE_SECONDS = 0.05  # between keys, before a search starts


class Search(Dialog[Listing]):
    """Its answer is the results, with the cursor on the chosen one."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab,shift+tab", "next_scope", priority=True),
        Binding("enter", "accept", priority=True),
        Binding("down", "move(1)", priority=True),
        Binding("up", "move(-1)", priority=True),
        Binding("pagedown", "move(10)", priority=True),
        Binding("pageup", "move(-10)", priority=True),
    ]

    def __init__(self, theme: Theme, scopes: Mapping[str, Callable[[Query], Listing]]) -> None:
        super().__init__()
        self._scopes = list(scopes.items())
        self._input = Input(compact=True, placeholder="name, op, module, dtype or shape")
        self._results = TextPane(theme)
        self._results.can_focus = False
        self._box = Vertical(self._input, self._results, classes="box")
        self._searched: tuple[str, str] | None = None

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

    def action_next_scope(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self._restart()

    async def action_move(self, rows: int) -> None:
        await self._search()
        for _ in range(abs(rows)):
            self._results.move(1 if rows > 0 else -1)

    def _restart(self) -> None:
        self._box.border_title = f"Find in {self._scopes[0][0]} · tab: {self._scopes[-1][0]}"
        start_task(self, self._search_after_a_pause, "search", replacing=True)

    async def _search_after_a_pause(self) -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        await self._search()

    async def _search(self) -> None:
        text, (scope, search) = await self.typed(self._input), self._scopes[0]
        if self._searched == (text, scope):
            return
        listing = Listing(paragraph(_EXAMPLES, "muted"))
        try:
            if text:
                listing = await asyncio.to_thread(search, parse_query(text))
            if not listing.lines:
                listing = Listing(paragraph(f"Nothing in {scope} fits.\n\n{_EXAMPLES}", "muted"))
        except InputError as error:
            listing = Listing(paragraph(str(error), "warning"))
        if self._searched != (text, scope):
            self._searched = text, scope
            self._results.show(listing)
            self._box.border_subtitle = ink.line(listing.caption)
