"""Builds the report's data for each step: its row in the tree, details, changes and drawings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import msgspec

from passviz.analysis.diff import (
    Diff,
    changed_graphs,
    creates,
    diff,
    later_values,
    meta_only,
    own_edits,
)
from passviz.analysis.search import steps_named
from passviz.render import labels, steps
from passviz.render.changes import change_lines
from passviz.render.export.geometry import Picture
from passviz.render.export.picture import compose, title
from passviz.render.export.report.node_table import Facts, Json, printable_facts
from passviz.render.export.selection import ExportOptions
from passviz.render.ink import seconds_text
from passviz.render.text.details import location
from passviz.render.text.titles import method_label
from passviz.trace import Step, Trace

# Passes always get a picture. Past this many other steps, the report draws one node at a time.
MAX_EXTRA_PICTURES = 600
_NODES_READ = 3_000_000  # the total graph size that those extra pictures may read
_BOXES_IN_ALL = 30_000  # divided among the passes that changed a graph
_BOXES_EACH = (60, 400)


def tree_rows(trace: Trace, parent: Step | None) -> list[int | Json]:
    """Return the ids of a step's children, with each run of unchanged ones as one labelled row."""
    return [
        {"label": row.label, "rows": [step.id for step in row.steps]}
        if isinstance(row, steps.Folded)
        else row.id
        for row in steps.fold(trace, trace.children(parent))
    ]


class StepPages:
    """The report's data for each step, and the drawings that it refers to by index."""

    def __init__(
        self,
        trace: Trace,
        options: ExportOptions,
        start: Step | None,
        linked: Iterable[tuple[int, int | None]],
    ) -> None:
        """`linked` lists the (step, graph) pairs that links in the report lead to."""
        self.trace = trace
        self.drawings: list[msgspec.Raw] = []
        self._numbers: dict[bytes, int] = {}
        self._unchanged_drawings: dict[tuple[int, int, int], int] = {}
        self._names: dict[int, dict[int, str]] = {}  # each graph's node names before this step
        self._pictured = _pictured(trace) | {start.id if start else 0}
        self._named = {step.id for step in steps_named(trace, "")}
        self._linked: dict[int, list[int | None]] = {}
        for step_id, graph in dict.fromkeys(linked):
            self._linked.setdefault(step_id, []).append(graph)
        changing = sum(step.kind == "pass" and step.status == "changed" for step in trace.steps)
        boxes = min(max(_BOXES_EACH[0], _BOXES_IN_ALL // (changing + 1)), _BOXES_EACH[1])
        self._options = replace(options, skip_repeats=False, large=boxes, most=boxes)
        self.pages = list(map(self._page, trace.steps))

    def _page(self, step: Step) -> Json:
        trace = self.trace
        graphs: list[int | None] = [*changed_graphs(trace, step)]
        if step.kind in ("stage", "graph") and step.graph in graphs:
            # A stage's partitions and branches are shown by their own steps.
            graphs = [g for g in graphs if g == step.graph or not trace.graphs[g or 0].parent]
        graphs = [*(graphs or [step.graph]), *self._linked.get(step.id, ())]
        method = labels.printable(method_label(trace, step))
        label, (glyph, role) = steps.step_label(step), steps.step_glyph(trace, step)
        names = {"name": step.name, "title": labels.printable(title(trace, step))}
        page = {
            "id": step.id,
            "parent": step.parent,
            "kind": step.kind,
            "span": step.span,
            "label": label,
            **{key: text for key, text in names.items() if text != label},  # usually equal to label
            "isSearched": step.id in self._named,
            "method": method,
            "inFocus": trace.in_focus(step),
            "glyph": glyph,
            "role": role,
            "status": step.status,
            "metaOnly": meta_only(trace, step),
            "summary": steps.summary_parts(trace, step),
            "facts": _facts(trace, step, method),
            "rows": tree_rows(trace, step),
            "views": [self._view(step, graph) for graph in dict.fromkeys(graphs) if graph],
        }
        for graph, edit in own_edits(trace, step):
            if edit.after:
                self._names_in(graph)[edit.after.id] = edit.after.name
        return page

    def _names_in(self, graph: int) -> dict[int, str]:
        if graph not in self._names:
            self._names[graph] = {node.id: node.name for node in self.trace.histories[graph].first}
        return self._names[graph]

    def _view(self, step: Step, graph: int) -> Json:
        """Return the data that describes what a step did to one graph."""
        names, edits = self._names_in(graph), self.trace.edits(step, graph)

        def old_name_of(node_id: int) -> str:
            return names.get(node_id, f"#{node_id}")

        def name_of(node_id: int) -> str:
            node = edits[node_id].after if node_id in edits else None
            return node.name if node else old_name_of(node_id)

        change = diff(self.trace, step, graph)
        changes = [
            *(("added", node.id) for node in change.added),
            *(("removed", node.id) for node in change.removed),
            *(
                (
                    "changed",
                    each.after.id,
                    change_lines(each, name_of, old_name_of, checksums=False),
                )
                for each in change.changed
            ),
        ]
        is_new, (before, after) = creates(self.trace, step, graph), self.trace.sizes(step, graph)
        return {
            "graph": graph,
            "isNew": is_new,
            "sizes": (0 if is_new else before, after),
            "changes": changes,
            "matched": change.matched,
            "later": [self._later(step, graph, change, side) for side in (True, False)],
            "drawings": self._drawings(step, graph, change) if step.id in self._pictured else [],
        }

    def _later(self, step: Step, graph: int, change: Diff, before: bool) -> dict[int, str]:
        """Return the values that the pass sets later, for changed nodes and their inputs."""
        near = [*change.added, *change.removed, *(each.after for each in change.changed)]
        values = later_values(self.trace, step, graph, before) if near else {}
        ids = (i for node in near for i in (node.id, *node.inputs)) if values else ()
        return {i: labels.later_value_text(values[i]) for i in ids if i in values}

    def _drawings(self, step: Step, graph: int, change: Diff) -> list[int]:
        """Return the index of the step's drawing and, if it has a fold, of the unfolded version."""
        options = self._options
        has_heat = options.heat and options.heat(self.trace, step, graph)
        if not (change.marks or step.error or has_heat):
            history = self.trace.histories[graph]
            state = graph, history.version(step.span[0]), history.version(step.span[1])
            if state not in self._unchanged_drawings:
                if self.trace.sizes(step, graph)[1] > options.large:
                    options = replace(options, most=_BOXES_EACH[0])
                self._unchanged_drawings[state] = self._number(
                    compose(self.trace, step, graph, options)
                )
            return [self._unchanged_drawings[state]]
        if step.kind == "rewrite":
            options = replace(options, large=ExportOptions.large, most=ExportOptions.large)
        pictures = [compose(self.trace, step, graph, replace(options, unfolded=False))]
        if any(box.members for box in pictures[0].drawing.boxes):
            opened = replace(options, unfolded=True, most=self._options.most)
            pictures.append(compose(self.trace, step, graph, opened))
        return list(map(self._number, pictures))

    def _number(self, picture: Picture) -> int:
        words = {"summary": picture.summary, "legend": picture.legend, "omitted": picture.omitted}
        encoded = msgspec.json.encode(picture.drawing._asdict() | words)
        if encoded not in self._numbers:
            self._numbers[encoded] = len(self.drawings)
            self.drawings.append(msgspec.Raw(encoded))
        return self._numbers[encoded]


def _pictured(trace: Trace) -> set[int]:
    """Return the ids of the steps that get a drawing.

    Passes, failed steps and changes between passes always do. The others share a budget, which goes
    to the earliest children of each step first.
    """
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
    extras = [step_id for _, step_id in sorted(queue)[:MAX_EXTRA_PICTURES]]
    read = accumulate(trace.sizes(trace.step(step_id))[1] for step_id in extras)
    return chosen | {i for i, nodes in zip(extras, read, strict=True) if nodes <= _NODES_READ}


def _facts(trace: Trace, step: Step, method: str) -> Facts:
    error = step.error
    return printable_facts(
        ("error", error and f"{error.type}: {error.message}"),
        ("raised at", error and error.at and location(trace, error.at).plain),
        ("step", f"{step.id}: {step.key}"),
        ("method", method),
        ("code", step.at and location(trace, step.at).plain),
        ("time", seconds_text(step.seconds)),
        ("reported", step.claimed_modified is not None and f"modified={step.claimed_modified}"),
        ("skipped", step.skip_reason),
        ("pattern", step.match and step.match.pattern),
        *(("note", note) for note in step.notes),
        ("traceback", error and error.traceback),
    )
