"""The help screen, which lists the keys and symbols, and the command palette."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.containers import HorizontalGroup, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from passviz.render.diagram import LEGEND
from passviz.render.steps import META_GLYPH, STATUS_GLYPHS
from passviz.tui.dialogs.questions import Dialog
from passviz.tui.keymap import Keymap

_COLUMN_WIDTH = 72
_KEY_WIDTH = 13
_TREE_LEGEND = (
    *((glyph, status) for status, glyph in STATUS_GLYPHS.items()),
    (META_GLYPH, "changed only node metadata, such as tags or specs"),
    ("✗ at fault", "a check found an error in this step"),
    ("⚠", "the step has a warning or a note"),
    ("┄", "several steps that changed nothing or belong to another method"),
    ("›", "in a text pane, a link to a step or a node"),
)


class HelpDialog(Dialog[None]):
    """Lists the keys and explains the symbols."""

    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q,K", "cancel", priority=True)]

    def __init__(self, keymap: Keymap | None = None) -> None:
        """Without a keymap, only the symbols are listed."""
        super().__init__()
        keys = {
            title: [(" ".join(action.key_labels), action.help) for action in actions]
            for title, actions in (keymap.groups.items() if keymap else ())
        }
        self._sections = {**keys, "In the diagram": LEGEND, "In the tree": _TREE_LEGEND}
        self._title = "Keys" if keymap else "Symbols"

    def compose(self) -> ComposeResult:
        rows = list(self._rows())
        height = -(-len(rows) // max(1, self.app.size.width // _COLUMN_WIDTH))
        with VerticalScroll(classes="box") as box, HorizontalGroup():
            box.border_title = self._title
            box.border_subtitle = "↑ ↓ scroll, escape closes"
            for start in range(0, len(rows), height):
                yield Static(Content("\n").join(rows[start : start + height]))

    def _rows(self) -> Iterator[Content]:
        for title, section in self._sections.items():
            yield Content.styled(title, "bold")
            for keys, meaning in section:
                yield Content.assemble((f" {keys:<{_KEY_WIDTH}}", "bold $accent"), meaning)
            yield Content()


def palette(keymap: Keymap) -> CommandPalette:
    """Return a Textual command palette that offers the keymap's actions."""
    entries = [(a.name, a.key_labels[0], a.help) for a in keymap.actions.values()]

    class ActionProvider(Provider):
        async def discover(self) -> Hits:
            for name, key, text in entries:
                yield DiscoveryHit(_shown(key, text), self._command(name), text)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for name, key, text in entries:
                if score := matcher.match(text):
                    yield Hit(score, _shown(key, text), self._command(name), text)

        def _command(self, name: str) -> Callable[[], object]:
            return partial(self.screen.run_action, f"act({name!r})")

    return CommandPalette([ActionProvider], placeholder="Find an action")


def _shown(key: str, text: str) -> Content:
    return Content.assemble((f"{key:<11}", "$accent"), text)
