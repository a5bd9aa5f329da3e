"""The pane under the graph, which shows one of several listings."""

from __future__ import annotations

from typing import Literal, get_args

from rich.style import Style
from rich.text import Text

from passviz.render import ink
from passviz.render.theme import Theme
from passviz.trace import Node
from passviz.tui.listings.lines import Listing, line
from passviz.tui.listings.source import location, source_listing
from passviz.tui.state.navigation import Navigator
from passviz.tui.widgets.text_pane import TextPane

Tab = Literal["source", "findings", "compare", "blame", "output", "search", "why"]
TABS: tuple[Tab, ...] = get_args(Tab)

_WHEN_EMPTY: dict[Tab, str] = {
    "findings": "Findings come once the lowering has ended.",
    "compare": "Switch a pass with space. This then compares the new run with the one before.",
    "blame": "Select a node, then press 4 for its history.",
    "why": "Select a node. w asks why this pass left it alone, and P why it was not delegated.",
    "search": "Press / to search.",
}


class Drawer(TextPane):
    def __init__(self, theme: Theme) -> None:
        super().__init__(theme)
        self.tab: Tab | None = None
        self._listings: dict[Tab, Listing] = {}

    def open(self, tab: Tab | None) -> None:
        """None closes it."""
        if self.tab and (listing := self.listing_of(self.tab)):
            self._listings[self.tab] = listing
        self.tab = tab
        self.screen.set_class(tab is not None, "-drawer-open")
        self.border_title = Text(" ").join(map(self._tab_label, TABS))
        self._draw()

    def listing_of(self, tab: Tab) -> Listing | None:
        """With its cursor where the user left it."""
        listing = self._listings.get(tab)
        if listing and tab == self.tab and listing.cursor is not None:
            return listing._replace(cursor=self.cursor)
        return listing

    def put(self, tab: Tab, listing: Listing | None, keep_place: bool = False) -> None:
        if listing is None:
            self._listings.pop(tab, None)
        else:
            self._listings[tab] = listing
        if tab == self.tab:
            self._draw(keep_place)

    def show_source(self, navigator: Navigator, node: Node | None) -> None:
        if self.tab == "source":
            at = location(navigator.trace, navigator.place, node)
            if "source" not in self._listings or self.listing.caption != (at or ""):
                self.put("source", source_listing(navigator.trace, at))

    def _draw(self, keep_place: bool = False) -> None:
        if self.tab is not None:
            empty = Listing([line((_WHEN_EMPTY.get(self.tab, ""), "muted"))])
            self.show(self._listings.get(self.tab, empty), keep_place)
            self.border_subtitle = ink.line(self.listing.caption)

    def _tab_label(self, tab: Tab) -> Text:
        label = f"{TABS.index(tab) + 1} {tab}"
        click = Style.from_meta({"@click": f"screen.act('show_{tab}')"})
        text = Text(f"[{label}]" if tab == self.tab else label)
        text.stylize(click + Style(bold=tab == self.tab))
        return text
