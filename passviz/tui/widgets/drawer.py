"""The drawer, a tabbed pane below the graph."""

from __future__ import annotations

from collections.abc import Mapping

from rich.style import Style
from rich.text import Text
from textual.message import Message

from passviz.render import ink
from passviz.render.theme import Theme
from passviz.trace import Node
from passviz.tui.keymap import DrawerTab
from passviz.tui.listings.lines import Listing, line
from passviz.tui.listings.source import location, source_listing
from passviz.tui.state.navigation import Navigator
from passviz.tui.widgets.text_pane import TextPane

_BORDER_COLUMNS = 4


class Drawer(TextPane):
    """The pane below the graph, which shows the listing of one tab at a time."""

    class Resized(Message):
        """The drawer's size changed."""

    def __init__(self, theme: Theme, tabs: Mapping[str, DrawerTab]) -> None:
        super().__init__(theme)
        self.tab: str | None = None
        self._tabs = tabs
        self._listings: dict[str, Listing] = {}

    def open(self, tab: str | None) -> None:
        """Show a tab, or close the drawer if `tab` is None."""
        if self.tab and (listing := self.listing_of(self.tab)):
            self._listings[self.tab] = listing
        self.tab = tab
        self.screen.set_class(tab is not None, "-drawer-open")
        self._draw_title()
        self._draw()

    def listing_of(self, tab: str) -> Listing | None:
        """Return a tab's listing, with its cursor where the user left it."""
        listing = self._listings.get(tab)
        if listing and tab == self.tab and listing.cursor is not None:
            return listing._replace(cursor=self.cursor_line)
        return listing

    def put(self, tab: str, listing: Listing | None, keep_place: bool = False) -> None:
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
            empty = Listing([line((self._tabs[self.tab].when_empty, "muted"))])
            self.show(self._listings.get(self.tab, empty), keep_place)
            self.border_subtitle = ink.line(self.listing.caption)

    def on_resize(self) -> None:
        self._draw_title()
        self.post_message(self.Resized())

    def _draw_title(self) -> None:
        """Draw the tab bar. If it is too wide, shorten tabs to their keys, starting with empty
        tabs.
        """
        tabs = list(self._tabs.values())
        spare = sorted(tabs, key=lambda tab: tab.stays_open or tab.name in self._listings)
        for count in range(len(tabs) + 1):
            title = Text(" ").join(self._tab_label(tab, tab not in spare[:count]) for tab in tabs)
            if title.cell_len <= self.size.width - _BORDER_COLUMNS:
                break
        self.border_title = title

    def _tab_label(self, tab: DrawerTab, named: bool) -> Text:
        is_open = tab.name == self.tab
        label = f"{tab.key} {tab.name}" if named or is_open else tab.key
        text = Text(f"[{label}]" if is_open else label)
        click = Style.from_meta({"@click": f"screen.act({tab.action.name!r})"})
        text.stylize(click + Style(bold=is_open))
        return text
