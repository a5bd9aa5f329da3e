"""Assembles the diagram of one step, laying out only the sections that are shown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import count
from typing import NamedTuple

from passviz.analysis.match_folds import MatchFold
from passviz.render.diagram.flow import DataFlow
from passviz.render.diagram.folding import fold_all
from passviz.render.diagram.layout import NodeCell, SectionLayout
from passviz.render.diagram.options import ColumnGrid, DiagramOptions
from passviz.render.diagram.roles import NodeRoles
from passviz.render.diagram.rows import RowWriter
from passviz.render.diagram.sections import Sections
from passviz.render.diagram.spans import Line
from passviz.render.heat import HeatSource
from passviz.render.step_graph import StepGraph, step_graph, with_neighbours
from passviz.trace import Step, Trace

_LAYOUTS_KEPT = 16


class Spot(NamedTuple):
    """The address of a diagram row, relative to its section because earlier ones may not be laid
    out.
    """

    section: int = 0  # the position of the section's first node
    row: int = 0


class Scene:
    """The diagram of one graph before or after one step. Its sections are laid out on demand."""

    def __init__(
        self,
        trace: Trace,
        step: Step,
        graph: int | None = None,
        before: bool = False,
        options: DiagramOptions | None = None,
        previous: Scene | None = None,
        heat: HeatSource | None = None,
    ) -> None:
        """`previous` is a recent scene whose indexes can be reused. It affects only speed."""
        self.trace, self.step, self.before = trace, step, before
        self.graph = step.graph if graph is None else graph
        self.options = options = options or DiagramOptions()
        self.whole: DataFlow  # every node, including those that folds hide
        self.view: StepGraph
        if previous and previous.shows(trace, step, self.graph, before):
            self.whole, self.view = previous.whole, previous.view
        else:
            self.view = view = step_graph(trace, step, self.graph, before, heat)
            known = previous.whole if previous else None
            is_same = known is not None and known.nodes is view.nodes
            self.whole = known if known and is_same else DataFlow(view.nodes, view.order, known)
        flow, self.folds = fold_all(self.whole, self.view, options)
        self._stand_ins = {m: last for last, fold in self.folds.items() for m in fold.members}
        self.grid = ColumnGrid.fitting(options.width)
        trailing = self.view.ghosts if options.runs else frozenset()
        if self.grid.columns > 1 and self.folds:
            # With several columns, a folded match is drawn beside its replacement instead.
            trailing = trailing.difference(self.folds)
        self.roles = NodeRoles(flow, self.view.ghosts, trailing)
        focus = self._focus()
        self.order = flow.order if focus is None else focus
        self.position = flow.position if focus is None else dict(zip(focus, count()))
        self._sections = Sections(self.order, self.position, self.roles)
        writer = RowWriter(
            self.roles, self.view, self.folds, trace.graphs, options, before, self.grid.box - 2
        )
        lay_out = partial(SectionLayout, sections=self._sections, writer=writer, grid=self.grid)
        self._layout_of = lru_cache(_LAYOUTS_KEPT)(lay_out)

    def shows(self, trace: Trace, step: Step, graph: int | None, before: bool) -> bool:
        return self.trace is trace and (self.step, self.graph, self.before) == (step, graph, before)

    def drawn_as(self, node_id: int) -> int:
        """Return the id of the fold that hides a node, or the node's own id."""
        return self._stand_ins.get(node_id, node_id)

    def match_around(self, node_id: int) -> MatchFold | None:
        """Return the folded match that hides a node, if there is one."""
        fold = self.folds.get(self.drawn_as(node_id))
        return fold.match if fold else None

    def index(self, node_id: int) -> int | None:
        """Return the position in `order` of the node's box, or None if this view omits the node."""
        if node_id not in self.whole.nodes:
            return None
        return self.position.get(self.roles.outermost_host(self.drawn_as(node_id)))

    def layout(self, index: int) -> SectionLayout:
        return self._layout_of(self._sections.around(index))

    def layouts(self, index: int = 0, backwards: bool = False) -> Iterator[SectionLayout]:
        while 0 <= index < len(self.order):
            layout = self.layout(index)
            yield layout
            index = layout.span.start - 1 if backwards else layout.span.stop

    def locate(self, node_id: int) -> tuple[SectionLayout, NodeCell] | None:
        """Return the section and cell of a node's row, or None if it has no row, as for most
        weights.
        """
        index = self.index(node_id)
        if index is None:
            return None
        layout = self.layout(index)
        cell = layout.cells.get(self.drawn_as(node_id))
        return (layout, cell) if cell else None

    def spot_of(self, node_id: int) -> Spot | None:
        found = self.locate(node_id)
        return Spot(found[0].span.start, found[1].row) if found else None

    def shifted(self, spot: Spot, rows: int) -> Spot:
        """Return the spot `rows` further down (up if negative), stopping at the diagram's ends."""
        row, last = spot.row + rows, Spot()
        if row < 0:
            for layout in self.layouts(spot.section - 1, backwards=True):
                row += layout.height
                if row >= 0:
                    return Spot(layout.span.start, row)
            return last
        for layout in self.layouts(spot.section):
            last = Spot(layout.span.start, min(row, max(layout.height - 1, 0)))
            row -= layout.height
            if row < 0:
                break
        return last

    def distance(self, start: Spot, stop: Spot, limit: int) -> int | None:
        """Return the signed number of rows from `start` to `stop`, or None past `limit`."""
        upper, lower = sorted((start, stop))
        rows = lower.row - upper.row
        for layout in self.layouts(upper.section):
            if layout.span.start == lower.section:
                break
            rows += layout.height
            if rows > limit:
                break
        return None if rows > limit else rows if start == upper else -rows

    def window(self, top: Spot, height: int) -> list[Line]:
        lines: list[Line] = []
        first = top.row
        for layout in self.layouts(top.section):
            lines += map(layout.line, range(first, min(first + height - len(lines), layout.height)))
            if len(lines) >= height:
                break
            first = 0
        return lines

    @cached_property
    def changes(self) -> Sequence[int]:
        """The marked nodes, from the top of the diagram down."""
        position = self.whole.position
        shown = {self.drawn_as(i) if self.match_around(i) else i for i in self.view.marks}
        places = ((self.index(node_id), position[node_id], node_id) for node_id in shown)
        return [place[2] for place in sorted(p for p in places if p[0] is not None)]

    def _focus(self) -> list[int] | None:
        """Return the nodes that the "change" or "node" mode keeps, or None to show every node."""
        options, flow = self.options, self.roles.flow
        seeds: set[int | None] = set()
        if options.mode == "change":
            seeds = {*self.view.marks, *self.view.on_cpu, self.view.failed}
        elif options.mode == "node":
            seeds = {options.centre}
        centres = {self.drawn_as(i) for i in seeds if i is not None and i in self.whole.nodes}
        if not centres:
            return None
        kept = with_neighbours(centres, lambda i: (flow.nodes[i].inputs, flow.users(i)))
        kept.update(map(self.drawn_as, options.revealed))
        hosts = {self.roles.outermost_host(node_id) for node_id in kept if node_id in flow.nodes}
        return sorted(hosts, key=flow.position.__getitem__)
