"""Converts diagram rows to Rich segments, applying the theme and highlighting the selection."""

from __future__ import annotations

from collections.abc import Collection

from rich.segment import Segment
from rich.style import Style

from passviz.render.colour import blend
from passviz.render.diagram.spans import Line
from passviz.render.heat import NodeHeat
from passviz.render.theme import Theme

_CURSOR = "▶"
ROW_TINT = 0.14  # the opacity of an edit's colour behind its row
_EDITS = ("added", "removed", "changed")
_BOLD = (*_EDITS, "matched", "error")


class Painter:
    """Styles diagram rows with the colours of one theme."""

    def __init__(self, theme: Theme) -> None:
        self._theme = theme
        self._styles: dict[tuple[str, str | NodeHeat, bool], Style] = {}
        self.blank = Style(color=theme.text, bgcolor=theme.background)

    def paint(
        self, line: Line, cursor: int | None = None, highlighted: Collection[int] = ()
    ) -> list[Segment]:
        """Style one row. `cursor` is the selected node; the wires from `highlighted` stand out."""
        tints: dict[int | None, str | NodeHeat] = {
            s.node: s.ink for s in reversed(line) if s.part == "row" and s.ink in _EDITS
        }
        tints.update((s.node, s.heat._replace(text="")) for s in line if s.heat and s.heat.band)
        segments = []
        for text, ink, node, part, heat in line:
            if node is None:
                style = self.blank
            elif part == "row":
                behind = "selection" if node == cursor else tints.get(node, "background")
                style = self._style(
                    heat.colour if heat else ink, behind, ink in _BOLD or node == cursor
                )
            elif part == "edge" and node == cursor:
                text, style = _CURSOR, self._style("accent", "background", True)
            elif part == "wire" and node in highlighted:
                style = self._style("accent" if ink == "wire" else ink, "background", True)
            else:
                style = self._style(ink, "background", False)
            segments.append(Segment(text, style))
        return segments

    def _style(self, ink: str, background: str | NodeHeat, bold: bool) -> Style:
        key = (ink, background, bold)
        if key not in self._styles:
            theme = self._theme
            colour = theme.removed if ink == "ghost" else getattr(theme, ink)
            if isinstance(background, NodeHeat):
                behind = background.background(theme)
            elif background in _EDITS:
                behind = blend(getattr(theme, background), theme.background, ROW_TINT)
            else:
                behind = getattr(theme, background)
            self._styles[key] = Style(
                color=colour, bgcolor=behind, bold=bold, strike=ink == "ghost"
            )
        return self._styles[key]
