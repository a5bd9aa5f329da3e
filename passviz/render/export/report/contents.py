"""All that the page shows, worded and laid out here so that its scripts only have to draw."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import accumulate
from typing import Any

from passviz.analysis.diff import changed_graphs, diff, own_edits
from passviz.analysis.select import first_stop
from passviz.render import labels, steps
from passviz.render.changes import change_lines
from passviz.render.export.boxes import FAILED_GLYPH
from passviz.render.export.picture import compose, title
from passviz.render.export.report.facts import headline, node_facts, step_facts
from passviz.render.export.scene import Options
from passviz.render.export.shapes import ARROW, BOX_PADDING, BOX_WIDTH, LINE_HEIGHT
from passviz.render.labels import Namer
from passviz.tools.check import findings, unchecked
from passviz.trace import Node, Step, Trace

MOST_EXTRA_PICTURES = 600  # beyond those of passes; other steps are shown on their pass's picture
_NODES_READ = 3_000_000  # for those pictures, each of which reads its whole graph
_BOXES_IN_ALL = 30_000  # shared out among the passes
_BOXES_EACH = (60, 400)

Json = dict[str, Any]


def gather(trace: Trace, step: Step | None, graph: int | None, options: Options) -> Json:
    book = _Book(trace, options)
    start = step or first_stop(trace)
    pages = [
        book.page(each, graph if each is start else None, each is start) for each in trace.steps
    ]
    return {
        "headline": headline(trace),
        "notes": [labels.printable(note) for note in trace.remarks],
        "start": [start.id if start else None, graph],
        "glyphs": {**labels.GLYPHS, "error": FAILED_GLYPH},
        "metrics": [BOX_WIDTH, BOX_PADDING, LINE_HEIGHT, ARROW],
        "graphs": {info.id: labels.printable(info.name) for info in trace.graphs.values()},
        "top": _rows(trace, None),
        "steps": pages,
        "present": book.present,
        "nodes": book.nodes,
        "drawings": book.drawings,
        "findings": [
            {
                "severity": found.severity,
                "kind": found.kind,
                "message": "\n".join(labels.printable_lines(found.message)),
                "step": found.step,
                "node": found.node,
            }
            for found in findings(trace)
        ],
        "unchecked": unchecked(trace),
    }


def _rows(trace: Trace, parent: Step | None) -> list[int | Json]:
    return [
        {"label": row.label, "rows": [step.id for step in row.steps]}
        if isinstance(row, steps.Folded)
        else row.id
        for row in steps.fold(trace, trace.children(parent))
    ]


def _pictured(trace: Trace) -> set[int]:
    """Passes and the changes between them; then, up to a bound, each step's earliest children."""
    chosen = {
        step.id
        for step in trace.steps
        if step.kind == "pass" or step.error or (step.kind == "between" and not trace.pass_of(step))
    }
    places: Counter[int | None] = Counter()
    queue = []
    for step in trace.steps:
        if step.id not in chosen:
            places[step.parent] += 1
            queue.append((places[step.parent], step.id))
    extras = [step_id for _, step_id in sorted(queue)[:MOST_EXTRA_PICTURES]]
    read = accumulate(trace.sizes(trace.step(step_id))[1] for step_id in extras)
    return chosen | {i for i, nodes in zip(extras, read, strict=True) if nodes <= _NODES_READ}


class _Book:
    """Takes the steps in order, and stores each version of a node and each drawing once."""

    def __init__(self, trace: Trace, options: Options) -> None:
        self.trace = trace
        self.nodes: list[Json] = []
        self.drawings: list[Json] = []
        self.present: list[tuple[int, int, list[int]]] = []  # each graph where first worked on
        self._node_places: dict[tuple[Node, tuple[str, ...]], int] = {}
        self._idle_pictures: dict[tuple[int, int], int] = {}
        self._names: dict[int, dict[int, str]] = {}  # by graph, ahead of the current step
        self._pictured = _pictured(trace)
        changing = sum(step.kind == "pass" and step.status == "changed" for step in trace.steps)
        boxes = min(max(_BOXES_EACH[0], _BOXES_IN_ALL // (changing + 1)), _BOXES_EACH[1])
        self._options = replace(options, skip_repeats=False, large=boxes, most=boxes)

    def page(self, step: Step, extra_graph: int | None, must_draw: bool) -> Json:
        trace = self.trace
        graphs = (*changed_graphs(trace, step),) or (step.graph,)
        shown = [g for g in dict.fromkeys((*graphs, extra_graph)) if g is not None]
        if step.kind in ("stage", "graph") and step.graph in shown:
            shown = [g for g in shown if g in (step.graph, extra_graph)]
        draw = must_draw or step.id in self._pictured
        page = {
            "id": step.id,
            "parent": step.parent,
            "kind": step.kind,
            "label": steps.step_label(step),
            "title": labels.printable(title(trace, step)),
            "glyph": steps.STATUS_GLYPHS[step.status],
            "status": step.status,
            "summary": steps.summary_parts(trace, step),
            "facts": step_facts(trace, step),
            "rows": _rows(trace, step),
            "views": [self._view(step, graph, draw) for graph in shown],
        }
        for graph, edit in own_edits(trace, step):
            if edit.after:
                self._names_in(graph, step)[edit.after.id] = edit.after.name
        return page

    def _names_in(self, graph: int, step: Step) -> dict[int, str]:
        if graph not in self._names:
            first = self.trace.histories[graph].first
            self._names[graph] = {node.id: node.name for node in first}
            name_of = labels.namer(first)
            self.present.append((step.id, graph, [self._node(node, name_of) for node in first]))
        return self._names[graph]

    def _view(self, step: Step, graph: int, draw: bool) -> Json:
        names, edits = self._names_in(graph, step), self.trace.edits(step, graph)

        def old_name_of(node_id: int) -> str:
            return names.get(node_id, f"#{node_id}")

        def name_of(node_id: int) -> str:
            node = edits[node_id].after if node_id in edits else None
            return node.name if node else old_name_of(node_id)

        change = diff(self.trace, step, graph)
        changes = [
            *(["added", self._node(node, name_of)] for node in change.added),
            *(["removed", self._node(node, old_name_of)] for node in change.removed),
            *(
                [
                    "changed",
                    self._node(each.after, name_of),
                    change_lines(each, name_of, old_name_of),
                ]
                for each in change.changed
            ),
        ]
        drawing = None
        if draw and (change.marks or step.error):
            drawing = self._drawing(step, graph)
        elif draw and self.trace.sizes(step, graph)[1] <= self._options.large:
            state = graph, self.trace.histories[graph].version(step.span[1])
            if state not in self._idle_pictures:
                self._idle_pictures[state] = self._drawing(step, graph)
            drawing = self._idle_pictures[state]
        sizes = self.trace.sizes(step, graph)
        return {"graph": graph, "sizes": sizes, "changes": changes, "drawing": drawing}

    def _drawing(self, step: Step, graph: int) -> int:
        options = self._options
        if step.kind == "rewrite":
            options = replace(options, large=Options.large, most=Options.large)
        picture = compose(self.trace, step, graph, options)
        before, after = self.trace.before(step, graph), self.trace.after(step, graph)
        drawing = picture.drawing
        homes = ((before if box.mark == "removed" else after, box.node) for box in drawing.boxes)
        self.drawings.append(
            {
                **drawing._asdict(),
                "nodes": [self._node(home.nodes[i], labels.namer(home)) for home, i in homes],
                "legend": picture.legend,
                "omitted": picture.omitted,
            }
        )
        return len(self.drawings) - 1

    def _node(self, node: Node, name_of: Namer) -> int:
        key = node, tuple(map(name_of, node.inputs))
        if key not in self._node_places:
            self._node_places[key] = len(self.nodes)
            self.nodes.append(node_facts(node, name_of))
        return self._node_places[key]
