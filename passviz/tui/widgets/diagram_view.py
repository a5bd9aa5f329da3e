"""The diagram widget, and the overview strip beside it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.signal import Signal
from textual.strip import Strip

from passviz.render.diagram import Direction, Mode, Painter, Viewport
from passviz.render.diagram.minimap import Minimap, minimap_of
from passviz.render.labels import GLYPHS
from passviz.render.theme import Theme
from passviz.tools.node_heat import node_heat
from passviz.trace import Node, Step, Trace
from passviz.tui.widgets.line_cache import CachedLines

_WHEEL_ROWS = 3


class DiagramView(CachedLines, can_focus=True, inherit_bindings=False):
    """Draws a `Viewport` and forwards mouse events to it. Keys are handled by the app."""

    # The diagram's full height is never computed, so the overview strip replaces a scrollbar.
    DEFAULT_CSS = "DiagramView { width: 1fr; height: 1fr; }"
    ALLOW_SELECT = False

    @dataclass
    class Selected(Message):
        """The user selected another node. Calls to `show`, and by default `select`, do not post
        this.
        """

        node_id: int

    @dataclass
    class Entered(Message):
        """The user double-clicked a node to enter its subgraph."""

        node_id: int

    def __init__(self, theme: Theme, id: str | None = None) -> None:
        super().__init__(id=id)
        self.viewport = Viewport(heat=node_heat)
        self.colours = theme
        self.redrawn: Signal[None] = Signal(self, "redrawn")
        self._painter = Painter(self.colours)
        self._clicked: int | None = None
        self._width = 0
        self._segments: dict[int, list[Segment]] = {}  # the lines about to be drawn

    @property
    def selected(self) -> int | None:
        return self.viewport.selected

    @property
    def mode(self) -> Mode:
        return self.viewport.options.mode

    def node(self, node_id: int) -> Node | None:
        """Return a node of the displayed graph, which may be one that the step removed."""
        scene = self.viewport.scene
        return scene.whole.nodes.get(node_id) if scene else None

    def users(self, node_id: int) -> list[int]:
        """Return a node's users in program order, including those that the step removed."""
        if self.viewport.scene is None:
            return []
        flow = self.viewport.scene.whole
        return sorted(flow.users(node_id), key=flow.position.__getitem__)

    def show(
        self, trace: Trace, step: Step, graph: int | None = None, before: bool = False
    ) -> None:
        with self._changing(quietly=True) as viewport:
            viewport.show(trace, step, graph, before)

    def select(self, node_id: int, quietly: bool = True) -> None:
        with self._changing(quietly) as viewport:
            viewport.select(node_id)

    def follow(self, node_id: int) -> None:
        """Select the node that another view selected, unfolding only if it has no row here."""
        with self._changing(quietly=True) as viewport:
            has_row = viewport.scene and viewport.scene.locate(node_id)
            (viewport.point_at if has_row else viewport.select)(node_id)

    def set_mode(self, mode: Mode) -> None:
        with self._changing() as viewport:
            viewport.set_mode(mode)

    def toggle_fold(self) -> None:
        with self._changing() as viewport:
            viewport.toggle_fold()

    def move(self, direction: Direction) -> None:
        with self._changing() as viewport:
            viewport.move(direction)

    def jump(self, fraction: float) -> None:
        with self._changing() as viewport:
            viewport.jump(fraction)

    def scroll_rows(self, rows: int) -> None:
        with self._changing() as viewport:
            viewport.scroll(rows)

    def set_theme(self, theme: Theme) -> None:
        with self._changing():
            self.colours, self._painter = theme, Painter(theme)

    def line_keys(self, rows: range) -> list[Hashable]:
        self._width, self._segments = self.size.width, {y: self._painted(y) for y in rows}
        return list(map(tuple, self._segments.values()))

    def render_lines(self, crop: Region) -> list[Strip]:
        strips, self._segments = super().render_lines(crop), {}
        return strips

    def render_line(self, y: int) -> Strip:
        segments = self._segments.get(y) or self._painted(y)
        width = self._width if self._segments else self.size.width
        return Strip(Segment.adjust_line_length(segments, width, self._painter.blank))

    def _painted(self, y: int) -> list[Segment]:
        viewport = self.viewport
        scene, cursor = viewport.scene, viewport.cursor
        if scene is None or y >= len(viewport.lines):
            return [Segment(" ", self._painter.blank)]
        lit = () if cursor is None else (cursor, *scene.roles.flow.nodes[cursor].inputs)
        return self._painter.paint(viewport.lines[y], cursor, lit)

    def on_resize(self) -> None:
        if self.size.area:
            with self._changing() as viewport:
                viewport.resize(*self.size)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        # Ignore the position of a second click, because the first may have scrolled the diagram.
        node_id = self._node_at(*offset) if offset and event.chain == 1 else None
        if node_id is not None:
            with self._changing() as viewport:
                viewport.point_at(node_id)
                if viewport.scene and viewport.scene.match_around(node_id):
                    viewport.toggle_fold()
                    node_id = None  # so that a second click does nothing
        if event.chain == 1:
            self._clicked = node_id
        elif event.chain == 2 and self._clicked is not None:
            if self.viewport.is_folded(self._clicked):
                self.toggle_fold()
            else:
                self.post_message(self.Entered(self._clicked))

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.scroll_rows(_WHEEL_ROWS)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.scroll_rows(-_WHEEL_ROWS)

    def _node_at(self, x: int, y: int) -> int | None:
        lines = self.viewport.lines
        for span in lines[y] if y < len(lines) else ():
            x -= cell_len(span.text)
            if x < 0:
                return span.node
        return None

    @contextmanager
    def _changing(self, quietly: bool = False) -> Iterator[Viewport]:
        selected = self.selected
        yield self.viewport
        self.refresh()
        self.redrawn.publish(None)
        if not quietly and self.selected is not None and self.selected != selected:
            self.post_message(self.Selected(self.selected))


class Overview(CachedLines):
    """A strip beside the diagram that shows where the changes are and which part is on screen."""

    DEFAULT_CSS = "Overview { width: 2; height: 1fr; }"
    ALLOW_SELECT = False

    def __init__(self, view: DiagramView) -> None:
        super().__init__()
        self._view = view
        self._minimap: Minimap | None = None
        self._window = range(0)

    def on_mount(self) -> None:
        self._view.redrawn.subscribe(self, lambda _: self._follow(), immediate=True)

    def on_resize(self) -> None:
        self._follow()

    def line_keys(self, rows: range) -> list[Hashable]:
        marks = self._minimap.marks if self._minimap else {}
        return [(marks.get(y), y in self._window, self._view.colours.name) for y in rows]

    def render_line(self, y: int) -> Strip:
        theme = self._view.colours
        mark = self._minimap.marks.get(y) if self._minimap else None
        ground = Style(bgcolor=theme.background)
        glyph = Segment(" ", ground)
        if mark:
            glyph = Segment(GLYPHS[mark], ground + Style(color=getattr(theme, mark), bold=True))
        bar, colour = ("┃", theme.accent) if y in self._window else ("┊", theme.border)
        return Strip([glyph, Segment(bar, ground + Style(color=colour))], 2)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if self._minimap is None:
            return
        if event.y in self._minimap.marks:
            self._view.select(self._minimap.first_change(event.y), quietly=False)
        else:
            self._view.jump(self._minimap.fraction(event.y))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button and self._minimap:
            self._view.jump(self._minimap.fraction(event.y))

    def _follow(self) -> None:
        viewport, height = self._view.viewport, self.size.height
        if viewport.scene is None or not height:
            return
        self._minimap = minimap_of(viewport.scene, height)
        self._window = self._minimap.covering(viewport.visible())
        self.refresh()
