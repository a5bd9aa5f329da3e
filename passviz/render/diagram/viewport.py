"""Keeps the diagram's selection, folds and scroll position as the user moves between steps."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Literal

from passviz.analysis.match_folds import MatchFold
from passviz.render.diagram import moves
from passviz.render.diagram.minimap import minimap_of
from passviz.render.diagram.options import DiagramOptions, Mode
from passviz.render.diagram.scene import Scene
from passviz.render.diagram.spans import Line
from passviz.render.diagram.window import Window
from passviz.render.groups import enclosing
from passviz.render.heat import HeatSource
from passviz.trace import Step, Trace

Direction = Literal[
    "up", "down", "left", "right", "page_up", "page_down", "first", "last",
    "input", "user", "next_input", "next_change", "previous_change",
]  # fmt: skip

_ROWS_PER_BOX = 4  # the height of a one-node box and the wire below it
_PAGE_OVERLAP = 2


class Viewport:
    """The interactive state of a diagram: its selection, its folds and the rows on screen."""

    def __init__(self, width: int = 80, height: int = 24, heat: HeatSource | None = None) -> None:
        self._heat = heat
        self.options = DiagramOptions(width)
        self.height = height
        self.window: Window | None = None
        self.selected: int | None = None
        # Whether the user made the selection. If so, moving to another step tries to keep it.
        self._user_selected = False
        # The node to select again when the user flips back to the side on which it exists.
        self._hidden_selection: int | None = None
        # The inputs or users of the node that the user just left along an edge.
        self._siblings: list[int] = []
        self._selection_by_graph: dict[int | None, int | None] = {}
        self._prepared: Scene | None = None

    @property
    def scene(self) -> Scene | None:
        return self.window.scene if self.window else None

    @property
    def lines(self) -> list[Line]:
        return self.window.lines if self.window else []

    @property
    def cursor(self) -> int | None:
        """The node whose row is highlighted: the selected node, or the fold that hides it."""
        if self.scene is None or self.selected is None:
            return None
        return self.scene.drawn_as(self.selected)

    def visible(self) -> dict[int, int]:
        return self.window.rows if self.window else {}

    def show(
        self, trace: Trace, step: Step, graph: int | None = None, before: bool = False
    ) -> None:
        old, graph = self.scene, step.graph if graph is None else graph
        if old and old.shows(trace, step, graph, before):
            return
        same_graph = old is not None and old.graph == graph
        same_step = old is not None and old.step.key == step.key
        seen_before = same_step and (same_graph or graph in self._selection_by_graph)
        if old and not same_graph:
            self._selection_by_graph[old.graph] = self.selected
            self.selected, self._user_selected = self._selection_by_graph.get(graph), False
        elif same_step and self._hidden_selection is not None and not self._user_selected:
            self.selected = self._hidden_selection
        if not same_step:
            kept = self.options.revealed & {self.selected}
            none: frozenset[Any] = frozenset()
            self.options = replace(
                self.options, force_folded=none, open_matches=none, revealed=kept
            )
        self._build(trace, step, graph, before)
        if not seen_before:
            self._go_to_change()
        wanted = self.selected
        if old and same_step and same_graph and before and not old.before:
            self._select_replaced_node(old)
        self._ensure_selection()
        self._hidden_selection = wanted if wanted != self.selected else None
        if not same_graph:
            self._reveal()
        if self.options.mode == "node" and self.options.centre != self.selected:
            self.set_mode("node")

    def preparer(
        self, trace: Trace, step: Step, graph: int | None, before: bool
    ) -> Callable[[], None]:
        """Return a function that lays out a step in advance. Any thread may call it."""
        clone = copy(self)
        clone._selection_by_graph, clone.window = dict(self._selection_by_graph), copy(self.window)

        def prepare() -> None:
            clone.show(trace, step, graph, before)
            self._prepared = clone.scene
            if clone.scene:
                minimap_of(clone.scene, self.height)

        return prepare

    def resize(self, width: int, height: int) -> None:
        if (width, height) != (self.options.width, self.height):
            was_visible = self.cursor in self.visible()
            self.height = height
            self._change(width=width)
            if was_visible:
                self._reveal()

    def select(self, node_id: int) -> None:
        """Select a node, unfold whatever hides it, and scroll to it."""
        scene, options = self.scene, self.options
        if scene is None or node_id not in scene.whole.nodes:
            return
        self.selected, self._user_selected = node_id, True
        if options.mode == "node":
            if options.centre != node_id:
                self.set_mode("node")
        elif match := scene.match_around(node_id):
            self._change(open_matches=options.open_matches | {match.members[-1]})
            self.select(node_id)  # a folded module may still hide it
        elif self.is_folded(scene.drawn_as(node_id)) or scene.locate(node_id) is None:
            force_folded = options.force_folded.difference(
                enclosing(scene.whole.nodes[node_id].origin.module)
            )
            self._change(revealed=options.revealed | {node_id}, force_folded=force_folded)
        self._reveal()

    def point_at(self, node_id: int | None) -> None:
        """Select a row as it is drawn, without unfolding anything."""
        if self.window and node_id is not None:
            self.selected, self._user_selected = node_id, True
            self.window.reveal(node_id)

    def set_mode(self, mode: Mode) -> None:
        scene, selected = self.scene, self.selected
        revealed: set[int] = set()
        if scene and selected is not None and mode == "node":
            revealed = {selected, *scene.whole.nodes[selected].inputs}
        self.options = DiagramOptions(self.options.width, mode, centre=selected)
        self._change(revealed=frozenset(revealed))
        self._ensure_selection()
        self._reveal()

    def is_folded(self, node_id: int) -> bool:
        """Return whether a row represents a folded module, a folded match or the unused weights."""
        scene = self.scene
        if scene is None or node_id not in scene.whole.nodes:
            return False
        unused = scene.whole.nodes[node_id].is_weight and not scene.whole.users(node_id)
        return node_id in scene.folds or (unused and not self.options.list_unused)

    @property
    def match_at_cursor(self) -> MatchFold | None:
        scene, cursor = self.scene, self.cursor
        if scene is None or cursor is None:
            return None
        return scene.folds[cursor].match if cursor in scene.folds else moves.match_at(scene, cursor)

    def is_match_folded(self, match: MatchFold) -> bool:
        return self.scene is not None and self.scene.match_around(match.members[-1]) is not None

    def toggle_fold(self) -> None:
        """Fold or unfold the large match at the selection, or else the selected node's module."""
        scene, cursor, options = self.scene, self.cursor, self.options
        if scene is None or cursor is None:
            return
        node = scene.whole.nodes[scene.roles.outermost_host(cursor)]
        if match := self.match_at_cursor:
            last = {match.members[-1]}
            if not self.is_match_folded(match):
                revealed = options.revealed.difference(match.members)
                self._change(open_matches=options.open_matches - last, revealed=revealed)
            else:
                self._change(open_matches=options.open_matches | last)
        elif cursor in scene.folds:
            module = {scene.folds[cursor].module}
            folded, force_folded = options.folded - module, options.force_folded - module
            self.selected = scene.folds[cursor].members[0]
            self._change(folded=folded, force_folded=force_folded, opened=options.opened | module)
        elif node.is_weight:
            self._change(list_unused=not options.list_unused, revealed=frozenset())
        elif around := moves.module_to_fold(scene, node.id):
            self.selected = node.id
            folded, force_folded = options.folded | {around}, options.force_folded | {around}
            self._change(folded=folded, force_folded=force_folded, opened=options.opened - {around})
        self._ensure_selection()
        self._reveal()

    def move(self, direction: Direction) -> None:
        scene, here = self.scene, self.selected
        if scene is None or here is None:
            return
        sign = -1 if direction in ("up", "left", "page_up", "previous_change") else 1
        match direction:
            case "up" | "down":
                self.point_at(moves.vertical(scene, here, sign))
            case "left" | "right":
                self.point_at(moves.sideways(scene, here, sign))
            case "first" | "last":
                self.point_at(moves.end(scene, last=direction == "last"))
            case "page_up" | "page_down":
                self._scroll_page(sign)
            case "input" | "user":
                ends = moves.inputs if direction == "input" else moves.users
                self._siblings = ends(scene, here)
                self._follow(next(iter(self._siblings), None))
            case "next_input":
                if self.cursor not in self._siblings:
                    self._siblings = moves.inputs(scene, here)
                ring = self._siblings * 2
                after = ring.index(self.cursor) + 1 if self.cursor in ring else 0
                self._follow(next(iter(ring[after:]), None))
            case "next_change" | "previous_change":
                if (change := moves.next_change(scene, here, sign)) is not None:
                    (self.point_at if scene.match_around(change) else self.select)(change)

    def scroll(self, rows: int) -> None:
        if self.window:
            self.window.scroll(rows)

    def jump(self, fraction: float) -> None:
        if self.window:
            self.window.jump(fraction)

    def _follow(self, node_id: int | None) -> None:
        if self.scene and node_id is not None:
            is_fold = node_id in self.scene.folds and self.options.mode != "node"
            (self.point_at if is_fold else self.select)(node_id)

    def _scroll_page(self, sign: int) -> None:
        assert self.window
        y = self.visible().get(self.cursor or 0, self.height // 2)
        if not self.window.scroll(sign * max(self.height - _PAGE_OVERLAP, 1)):
            self.move("last" if sign > 0 else "first")
        elif rows := self.visible():
            self.selected, self._user_selected = min(rows, key=lambda n: abs(rows[n] - y)), True

    def _change(self, **options: Any) -> None:
        self.options = replace(self.options, **options)
        if scene := self.scene:
            self._build(scene.trace, scene.step, scene.graph, scene.before)

    def _build(self, trace: Trace, step: Step, graph: int | None, before: bool) -> None:
        # If the graph fits on screen, each node gets its own box. The graph's initial size decides,
        # so that the style does not change from one step to the next.
        first = trace.histories[graph].first if graph is not None else ()
        fits = len(first) <= self.height and (
            sum(not node.is_weight for node in first) * _ROWS_PER_BOX <= self.height
        )
        self.options = replace(self.options, runs=not fits)
        scene = self._prepared
        if scene is None or not scene.shows(trace, step, graph, before):
            scene = Scene(trace, step, graph, before, self.options, self.scene, self._heat)
        elif scene.options != self.options:
            scene = Scene(trace, step, graph, before, self.options, scene, self._heat)
        previous = self.window if self.scene and self.scene.graph == graph else None
        self.window = Window(scene, self.height, previous, self.cursor)

    def _go_to_change(self) -> None:
        assert self.scene
        view, main = self.scene.view, moves.main_change(self.scene)
        visible_rows, shown = self.visible(), self.scene.drawn_as(main or 0)
        if main is None or (
            self._user_selected and self.cursor in visible_rows and shown in visible_rows
        ):
            return
        if not (self._user_selected and self.selected in view.marks) or view.failed is not None:
            self.selected, self._user_selected = main, False
        self._reveal()

    def _select_replaced_node(self, after: Scene) -> None:
        """Select what an added node replaced, because the node does not exist before its step."""
        if self.scene and self.selected and after.view.marks.get(self.selected) == "added":
            self.selected, self._user_selected = moves.replaced_node(after, self.selected), False
            self._reveal()

    def _ensure_selection(self) -> None:
        scene, selected = self.scene, self.selected
        if scene is None or (selected is not None and scene.locate(selected)):
            return
        if selected is not None and scene.index(selected) is not None and self._user_selected:
            self._change(revealed=self.options.revealed | {selected})
        else:
            self.selected, self._user_selected = (
                moves.best_visible_node(scene, self.visible()),
                False,
            )

    def _reveal(self) -> None:
        if self.window and self.selected is not None:
            self.window.reveal(self.selected, moves.related_nodes(self.window.scene, self.selected))
