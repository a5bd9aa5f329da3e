"""A window on a scene: the selection, the scroll position and the folds, kept from step to step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from passviz.render.diagram import moves
from passviz.render.diagram.folding import enclosing
from passviz.render.diagram.options import Mode, Options
from passviz.render.diagram.scene import Scene, Spot
from passviz.render.diagram.spans import Line
from passviz.trace import Step, Trace

Direction = Literal[
    "up", "down", "left", "right", "page_up", "page_down", "first", "last",
    "input", "user", "next_input", "next_change", "previous_change",
]  # fmt: skip

_ROWS_A_BOX = 4  # for a node in a box of its own, with the wire below
_CONTEXT = 2  # rows kept in sight around the selection


class Viewport:
    def __init__(self, width: int = 80, height: int = 24) -> None:
        self.options = Options(width)
        self.height = height
        self.scene: Scene | None = None
        self.selected: int | None = None
        self.lines: list[Line] = []
        self._top = Spot()
        self._chosen = False  # the user made the selection, so a step should not take it away
        self._missed: int | None = None  # the selection, where it is only on the other side
        self._siblings: list[int] = []  # the other ends of the edges at the node that was left
        self._elsewhere: dict[int | None, int | None] = {}  # the selection in each other graph

    def show(
        self, trace: Trace, step: Step, graph: int | None = None, before: bool = False
    ) -> None:
        old, graph = self.scene, step.graph if graph is None else graph
        if old and old.shows(trace, step, graph, before):
            return
        same_graph = old is not None and old.graph == graph
        same_step = old is not None and old.step.key == step.key
        returning = not same_graph and same_step and graph in self._elsewhere
        if old and not same_graph:
            self._elsewhere[old.graph] = self.selected
            self.selected, self._chosen, self.lines = self._elsewhere.get(graph), False, []
        if not same_step:
            kept = self.options.revealed & {self.selected}
            self.options = replace(self.options, shut=frozenset(), revealed=kept)
        if same_step and same_graph and self._missed is not None and not self._chosen:
            self.selected = self._missed
        self._build(trace, step, graph, before)
        if not (same_step and same_graph) and not returning:
            self._go_to_change()
        wanted = self.selected
        self._keep_a_selection()
        self._missed = wanted if wanted != self.selected else None
        if not same_graph:
            self._bring_into_view(self.selected)
        if self.options.mode == "node" and self.options.centre != self.selected:
            self.set_mode("node")

    def resize(self, width: int, height: int) -> None:
        if (width, height) != (self.options.width, self.height):
            was_in_sight = self.cursor in self.visible()
            self.height = height
            self._change(width=width)
            if was_in_sight:
                self._bring_into_view(self.selected)

    @property
    def cursor(self) -> int | None:
        """The row that is lit: the selected node's, or that of the fold around it."""
        if self.scene is None or self.selected is None:
            return None
        return self.scene.drawn_as(self.selected)

    def visible(self) -> dict[int, int]:
        """The nodes in the window, each with the first line that it is on."""
        rows: dict[int, int] = {}
        for y, line in enumerate(self.lines):
            for span in line:
                if span.part == "edge" and span.node is not None:
                    rows.setdefault(span.node, y)
        return rows

    def select(self, node_id: int) -> None:
        """Unfolds whatever hides the node, and scrolls to it."""
        scene = self.scene
        if scene is None or node_id not in scene.whole.nodes:
            return
        node, options = scene.whole.nodes[node_id], self.options
        self.selected, self._chosen = node_id, True
        if options.mode == "node":
            self.set_mode("node")
        elif scene.drawn_as(node_id) in scene.folds or scene.roles.feeds(node_id) or node.is_weight:
            shut = options.shut.difference(enclosing(node.origin.module))
            self._change(revealed=options.revealed | {node_id}, shut=shut)
        elif scene.locate(node_id) is None:
            self._change(revealed=options.revealed | {node_id})
        self._bring_into_view(node_id)

    def point_at(self, node_id: int | None) -> None:
        """Selects a row as it is drawn, unfolding nothing."""
        if node_id is not None:
            self.selected, self._chosen = node_id, True
            self._bring_into_view(node_id)

    def set_mode(self, mode: Mode) -> None:
        scene, selected = self.scene, self.selected
        revealed: set[int] = set()
        if scene and selected is not None and mode == "node":
            revealed = {selected, *scene.whole.nodes[selected].inputs}
        nothing: frozenset[str] = frozenset()
        self._change(
            mode=mode, centre=selected, revealed=frozenset(revealed),
            folded=nothing, shut=nothing, opened=nothing,
        )  # fmt: skip
        self._keep_a_selection()
        self._bring_into_view(self.selected)

    def is_folded(self, node_id: int) -> bool:
        """Whether a row stands for several nodes: a module, or the unused weights."""
        scene = self.scene
        if scene is None or node_id not in scene.whole.nodes:
            return False
        unused = scene.whole.nodes[node_id].is_weight and not scene.whole.users(node_id)
        return node_id in scene.folds or (unused and not self.options.list_unused)

    def toggle_fold(self) -> None:
        """Opens the selected fold, or folds the module around the selected node."""
        scene, cursor, options = self.scene, self.cursor, self.options
        if scene is None or cursor is None:
            return
        node = scene.whole.nodes[scene.roles.home(cursor)]
        if cursor in scene.folds:
            module = {scene.folds[cursor].module}
            folded, shut = options.folded - module, options.shut - module
            self.selected = scene.folds[cursor].members[0]
            self._change(folded=folded, shut=shut, opened=options.opened | module)
        elif node.is_weight:
            self._change(list_unused=not options.list_unused, revealed=frozenset())
        elif around := moves.module_to_fold(scene, node.id):
            self.selected = node.id
            folded, shut = options.folded | {around}, options.shut | {around}
            self._change(folded=folded, shut=shut, opened=options.opened - {around})
        self._keep_a_selection()
        self._bring_into_view(self.selected)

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
                self._turn_page(sign)
            case "input" | "user":
                self._siblings = (moves.inputs if direction == "input" else moves.users)(
                    scene, here
                )
                self._follow(next(iter(self._siblings), None))
            case "next_input":
                if self.cursor not in self._siblings:
                    self._siblings = moves.inputs(scene, here)
                ring = self._siblings * 2
                after = ring.index(self.cursor) + 1 if self.cursor in ring else 0
                self._follow(next(iter(ring[after:]), None))
            case "next_change" | "previous_change":
                if (change := moves.next_change(scene, here, sign)) is not None:
                    self.select(change)

    def scroll(self, rows: int) -> None:
        if self.scene:
            self._scroll_to(self.scene.shifted(self._top, rows))

    def jump(self, fraction: float) -> None:
        """Centres the window on the part that lies so far through the diagram."""
        scene = self.scene
        if scene and scene.order:
            index = min(max(int(fraction * len(scene.order)), 0), len(scene.order) - 1)
            spot = scene.spot_of(scene.roles.home(scene.order[index])) if fraction > 0 else None
            self._scroll_to(scene.shifted(spot or Spot(), -(self.height // 2)))

    def _follow(self, node_id: int | None) -> None:
        if self.scene and node_id is not None:
            is_fold = node_id in self.scene.folds and self.options.mode != "node"
            (self.point_at if is_fold else self.select)(node_id)

    def _turn_page(self, sign: int) -> None:
        top, y = self._top, self.visible().get(self.cursor or 0, self.height // 2)
        self.scroll(sign * max(self.height - _CONTEXT, 1))
        rows = self.visible()
        if self._top == top:
            self.move("last" if sign > 0 else "first")
        elif rows:
            self.selected, self._chosen = min(rows, key=lambda n: abs(rows[n] - y)), True

    def _change(self, **options: Any) -> None:
        self.options = replace(self.options, **options)
        if scene := self.scene:
            self._build(scene.trace, scene.step, scene.graph, scene.before)

    def _build(self, trace: Trace, step: Step, graph: int | None, before: bool) -> None:
        """Makes the scene afresh, with what was in the window on the same lines as before."""
        rows = self.visible()
        # Judged on the graph as first seen, so that no step flips it.
        first = trace.histories[graph].first if graph is not None else ()
        small = len(first) <= self.height and (
            sum(not node.is_weight for node in first) * _ROWS_A_BOX <= self.height
        )
        self.options = replace(self.options, runs=not small)
        anchors = sorted(rows, key=lambda node_id: node_id != self.cursor)
        scene = self.scene = Scene(trace, step, graph, before, self.options, like=self.scene)
        for anchor in anchors:
            if spot := scene.spot_of(anchor):
                return self._scroll_to(scene.shifted(spot, -rows[anchor]))
        return self._scroll_to(Spot())

    def _go_to_change(self) -> None:
        assert self.scene
        marks, chief = self.scene.marks, moves.chief_change(self.scene)
        if chief is None:
            return
        if self._chosen and self.selected in marks.of and marks.failed is None:
            self._bring_into_view(self.selected)
            return
        in_sight = self.visible()
        if self._chosen and self.cursor in in_sight and chief in in_sight:
            return
        self.selected, self._chosen = chief, False
        self._bring_into_view(chief, context=self.height // 4)

    def _keep_a_selection(self) -> None:
        scene, selected = self.scene, self.selected
        if scene is None or (selected is not None and scene.locate(selected)):
            return
        if selected is not None and scene.index(selected) is not None and self._chosen:
            self._change(revealed=self.options.revealed | {selected})
            return
        rows, roles = self.visible(), scene.roles

        def dullness(node_id: int) -> tuple[bool, bool, int]:
            is_aside = scene.whole.nodes[node_id].is_weight or roles.host(node_id) is not None
            return node_id not in scene.marks.of, is_aside, rows[node_id]

        best = min(rows, key=dullness, default=None)
        self.selected, self._chosen = best or moves.end(scene, last=False), False

    def _bring_into_view(self, node_id: int | None, context: int = _CONTEXT) -> None:
        """Scrolls the least that will do if the node is in the window, else centres it."""
        scene = self.scene
        found = scene.locate(node_id) if scene and node_id is not None else None
        if scene is None or found is None:
            return
        sheet, cell = found
        spot = Spot(sheet.span.start, cell.row)
        context = min(context, max(self.height - cell.height, 0) // 2)
        lowest = max(self.height - context - cell.height, context)
        y = scene.distance(self._top, spot, self.height * 3 // 2)
        if y is None or y < -self.height // 2:
            y = self.height // 3
        self._scroll_to(scene.shifted(spot, -min(max(y, context), lowest)))

    def _scroll_to(self, top: Spot) -> None:
        assert self.scene
        self._top, self.lines = top, self.scene.window(top, self.height)
        if len(self.lines) < self.height and top != Spot():
            self._top = self.scene.shifted(top, len(self.lines) - self.height)
            self.lines = self.scene.window(self._top, self.height)
