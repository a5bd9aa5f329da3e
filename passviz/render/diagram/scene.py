"""One side of one step, as a column of rows that are laid out only where they are looked at."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import count
from typing import NamedTuple

from passviz.analysis.diff import diff
from passviz.analysis.match_folds import MatchFold
from passviz.render.diagram.flow import DataFlow, with_ghosts
from passviz.render.diagram.folding import fold_all
from passviz.render.diagram.layout import NodeCell, SectionLayout
from passviz.render.diagram.marks import NodeMarks, marks_of
from passviz.render.diagram.options import ColumnGrid, DiagramOptions
from passviz.render.diagram.roles import NodeRoles
from passviz.render.diagram.rows import RowWriter
from passviz.render.diagram.sections import Sections
from passviz.render.diagram.spans import Line
from passviz.trace import Step, Trace

_LAYOUTS_KEPT = 16


class Spot(NamedTuple):
    """A row of the diagram. The rows above it are not counted, as they may never be laid out."""

    section: int = 0  # the position of the section's first node
    row: int = 0


class Scene:
    """The diagram of one side of one step. It is laid out only where it is looked at."""

    def __init__(
        self,
        trace: Trace,
        step: Step,
        graph: int | None = None,
        before: bool = False,
        options: DiagramOptions | None = None,
        like: Scene | None = None,
    ) -> None:
        """`like` is the scene shown last. It saves time and alters nothing."""
        self.trace, self.step, self.before = trace, step, before
        self.graph = step.graph if graph is None else graph
        self.options = options = options or DiagramOptions()
        self.whole: DataFlow  # every node, folded or not
        self.marks: NodeMarks
        if like and like.shows(trace, step, self.graph, before):
            self.whole, self.marks = like.whole, like.marks
        else:
            self.whole, self.marks = self._read(like.whole if like else None)
        flow, self.folds = fold_all(self.whole, self.marks, options)
        self._stand_ins = {m: last for last, fold in self.folds.items() for m in fold.members}
        self.grid = ColumnGrid.fitting(options.width)
        trailing = self.marks.ghosts if options.runs else frozenset()
        if self.grid.columns > 1 and self.folds:
            trailing = trailing.difference(self.folds)  # there is room beside what replaced them
        self.roles = NodeRoles(flow, self.marks.ghosts, trailing)
        focus = self._focus()
        self.order = flow.order if focus is None else focus
        self.position = flow.position if focus is None else dict(zip(focus, count()))
        self._sections = Sections(self.order, self.position, self.roles)
        writer = RowWriter(
            self.roles, self.marks, self.folds, trace.graphs, options, before, self.grid.box - 2
        )
        lay_out = partial(SectionLayout, sections=self._sections, writer=writer, grid=self.grid)
        self._layout_of = lru_cache(_LAYOUTS_KEPT)(lay_out)

    def shows(self, trace: Trace, step: Step, graph: int | None, before: bool) -> bool:
        return self.trace is trace and (self.step, self.graph, self.before) == (step, graph, before)

    def drawn_as(self, node_id: int) -> int:
        """The node itself, or the fold that hides it."""
        return self._stand_ins.get(node_id, node_id)

    def match_around(self, node_id: int) -> MatchFold | None:
        """The folded match that hides a node."""
        fold = self.folds.get(self.drawn_as(node_id))
        return fold.match if fold else None

    def index(self, node_id: int) -> int | None:
        """How far along the diagram a node's box comes. None if it is not in this view."""
        if node_id not in self.whole.nodes:
            return None
        return self.position.get(self.roles.home(self.drawn_as(node_id)))

    def layout(self, index: int) -> SectionLayout:
        return self._layout_of(self._sections.around(index))

    def layouts(self, index: int = 0, backwards: bool = False) -> Iterator[SectionLayout]:
        while 0 <= index < len(self.order):
            layout = self.layout(index)
            yield layout
            index = layout.span.start - 1 if backwards else layout.span.stop

    def locate(self, node_id: int) -> tuple[SectionLayout, NodeCell] | None:
        """Where a node has a row. A weight that is only a badge has none."""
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
        """The spot some rows further down or up, or the end that comes first."""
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
        """How many rows down from one spot another is, unless it is past a limit either way."""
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
        shown = {self.drawn_as(i) if self.match_around(i) else i for i in self.marks.of}
        places = ((self.index(node_id), position[node_id], node_id) for node_id in shown)
        return [place[2] for place in sorted(p for p in places if p[0] is not None)]

    def _read(self, like: DataFlow | None) -> tuple[DataFlow, NodeMarks]:
        trace, step, graph = self.trace, self.step, self.graph
        changes = diff(trace, step, graph)
        if changes.removed and not self.before:
            was = trace.before(step, graph)
            flow = with_ghosts(trace.after(step, graph), was, changes.removed, like)
        else:
            nodes = (trace.before if self.before else trace.after)(step, graph).nodes
            same = like is not None and like.nodes is nodes
            flow = like if like and same else DataFlow(nodes, list(nodes), like)
        return flow, marks_of(trace, step, graph, changes, flow.nodes, self.before)

    def _focus(self) -> list[int] | None:
        """The nodes that a focus view keeps. With nothing to focus on, all are shown."""
        options, flow = self.options, self.roles.flow
        seeds: set[int | None] = set()
        if options.mode == "change":
            seeds = {*self.marks.of, *self.marks.on_cpu, self.marks.failed}
        elif options.mode == "node":
            seeds = {options.centre}
        centres = {self.drawn_as(i) for i in seeds if i is not None and i in self.whole.nodes}
        if not centres:
            return None
        kept = centres | {self.drawn_as(i) for i in options.revealed}
        for centre in centres:
            kept.update(flow.nodes[centre].inputs, flow.users(centre))
        homes = {self.roles.home(node_id) for node_id in kept if node_id in flow.nodes}
        return sorted(homes, key=flow.position.__getitem__)
