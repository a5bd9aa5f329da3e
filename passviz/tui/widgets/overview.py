"""A thin strip beside the diagram: where the changes lie, and which part is in the window."""

from __future__ import annotations

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from passviz.render.diagram.survey import Survey
from passviz.render.labels import GLYPHS
from passviz.tui.widgets.diagram_view import DiagramView


class Overview(Widget):
    DEFAULT_CSS = "Overview { width: 2; height: 1fr; }"
    ALLOW_SELECT = False

    def __init__(self, view: DiagramView) -> None:
        super().__init__()
        self._view = view
        self._survey: Survey | None = None
        self._window = range(0)

    def on_mount(self) -> None:
        self._view.redrawn.subscribe(self, lambda _: self._follow(), immediate=True)

    def on_resize(self) -> None:
        self._follow()

    def render_line(self, y: int) -> Strip:
        theme = self._view.colours
        mark = self._survey.marks.get(y) if self._survey else None
        ground = Style(bgcolor=theme.background)
        glyph = Segment(" ", ground)
        if mark:
            glyph = Segment(GLYPHS[mark], ground + Style(color=getattr(theme, mark), bold=True))
        bar, colour = ("┃", theme.accent) if y in self._window else ("┊", theme.border)
        return Strip([glyph, Segment(bar, ground + Style(color=colour))], 2)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._survey is None:
            return
        if event.y in self._survey.marks:
            self._view.select(self._survey.first_change(event.y), quietly=False)
        else:
            self._view.jump(self._survey.fraction(event.y))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button and self._survey:
            self._view.jump(self._survey.fraction(event.y))

    def _follow(self) -> None:
        viewport, survey, height = self._view.viewport, self._survey, self.size.height
        if viewport.scene is None or not height:
            return
        if survey is None or survey.scene is not viewport.scene or survey.height != height:
            survey = self._survey = Survey(viewport.scene, height)
        self._window = survey.covering(viewport.visible())
        self.refresh()
