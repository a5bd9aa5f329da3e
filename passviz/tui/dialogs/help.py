"""The keys, and what the glyphs mean."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from passviz.render.diagram import LEGEND
from passviz.render.steps import STATUS_GLYPHS
from passviz.tui.dialogs.dialog import Dialog

Section = Sequence[tuple[str, str]]  # keys or a glyph, and the meaning

_COLUMN_WIDTH = 72
_KEY_WIDTH = 13
_TREE_LEGEND = (
    *((glyph, status) for status, glyph in STATUS_GLYPHS.items()),
    ("⚠", "the step has a warning or a note"),
    ("┄", "a run of steps that changed nothing"),
    ("›", "in a text pane, a line that leads to a step or a node"),
)


class Help(Dialog[None]):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q", "cancel", priority=True)]

    def __init__(self, keys: Mapping[str, Section]) -> None:
        super().__init__()
        self._sections = {**keys, "In the tree": _TREE_LEGEND, "In the diagram": LEGEND}

    def compose(self) -> ComposeResult:
        rows = list(self._rows())
        height = -(-len(rows) // max(1, self.app.size.width // _COLUMN_WIDTH))
        with VerticalScroll(classes="box") as box, HorizontalGroup():
            box.border_title = "Keys"
            box.border_subtitle = "↑ ↓ scroll, escape closes"
            for start in range(0, len(rows), height):
                yield Static(Content("\n").join(rows[start : start + height]))

    def _rows(self) -> Iterator[Content]:
        for title, section in self._sections.items():
            yield Content.styled(title, "bold")
            for keys, semantics in section:
                yield Content.assemble((f" {keys:<{_KEY_WIDTH}}", "bold $accent"), semantics)
            yield Content()
