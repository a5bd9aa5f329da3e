"""Composes the picture of one step from its drawing, title and legend."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from passviz.analysis.diff import Diff, later_values
from passviz.analysis.match_folds import MatchFold
from passviz.render import labels
from passviz.render.export.boxes import FAILED_GLYPH, StepSide, node_box
from passviz.render.export.geometry import Drawing, Picture, TextLine
from passviz.render.export.grid import grids
from passviz.render.export.layout import lay_out, with_replacements
from passviz.render.export.selection import ExportOptions, select_nodes
from passviz.render.ink import counted
from passviz.render.step_graph import step_graph
from passviz.trace import GraphInfo, Step, Trace

LATER_LEGEND = f"{labels.LATER} set later in the pass, or seen in a run"

_OPS_NAMED = 3
_SHORT_WEIGHTS = re.compile(r" \+\d+w$")


def compose(trace: Trace, step: Step, graph: int | None, options: ExportOptions) -> Picture:
    """Return the picture of what a step did to `graph`, or to its own graph if that is None."""
    before, after = trace.before(step, graph), trace.after(step, graph)
    view = step_graph(trace, step, graph, heat=options.heat)
    change, folds = view.diff, view.large_matches
    chosen = select_nodes(view, before, after, options)
    sides = (
        StepSide(labels.namer(before, after), later_values(trace, step, graph, before=True)),
        StepSide(labels.namer(after, before), view.later),
    )
    boxes = {i: node_box(item, view, *sides) for i, item in chosen.items.items()}
    # Do not frame partitions inside a partition. All its nodes belong to it, but only the older
    # ones carry its tag.
    framed = ("module",) if after.info.kind == "partition" else ("module", "partition")
    drawing = lay_out(grids(chosen.items, framed if options.clusters else ()), boxes)
    if not options.unfolded:
        pairs = ((fold.members[-1], new) for fold in folds for new in fold.replaced_by)
        drawing = with_replacements(drawing, pairs)
    place = [
        trace.recipe.title,
        graph_label(trace, after.info),
        f"{len(before):,} → {len(after):,} nodes",
    ]
    captions = [
        TextLine(f"step {step.id}: {step.key}", "muted"),
        TextLine(" · ".join(place), "muted"),
        *_remarks(step, change),
    ]
    legend = _legend(change, drawing)
    if view.heat and any(box.heat for box in drawing.boxes):
        legend.append(TextLine(view.heat.legend, "warning"))
    summary = _summary(folds, change)
    return Picture(
        title(trace, step), summary, captions, chosen.notes, legend, drawing, options.side_by_side
    )


def title(trace: Trace, step: Step) -> str:
    """Return a step's title, such as `FusePass › iteration 2 › rewrite 1`."""
    owner = trace.pass_of(step)
    if owner is None or owner is step:
        return step.name
    return " › ".join([owner.name, *step.key.removeprefix(f"{owner.key}/").split("/")])


def graph_label(trace: Trace, info: GraphInfo) -> str:
    """Return a graph's name, prefixed with its method if the trace has several methods."""
    several = info.parent and sum(each.kind == "method" for each in trace.graphs.values()) > 1
    return f"{trace.method_of_graph(info.id).name}/{info.name}" if several else info.name


def _remarks(step: Step, change: Diff) -> Iterator[TextLine]:
    if error := step.error:
        where = f" at {error.at}" if error.at else ""
        yield TextLine(f"{FAILED_GLYPH} {error.type}{where}: {error.message}", "error")
    elif step.skip_reason:
        yield TextLine(f"skipped: {step.skip_reason}", "warning")
    elif not any(change.counts):
        yield TextLine("no change to this graph", "text")
    if step.discarded:
        yield TextLine("the caller discarded this pass's result", "warning")
    if not step.finished:
        yield TextLine("the trace ends inside this step", "warning")


def _summary(folds: Sequence[MatchFold], change: Diff) -> str:
    """Return a summary such as `35 matched nodes became 1 upsample_bilinear2d`, if there is one."""
    folds = [fold for fold in folds if fold.kind == "matched" and fold.replaced_by]
    made = {node_id for fold in folds for node_id in fold.replaced_by}
    ops = Counter(labels.op_text(n) for n in change.added if n.id in made and n.is_call)
    if not ops:
        return ""
    nodes = counted(sum(count for fold in folds for _, count in fold.ops), "matched node")
    where = f" in {len(folds):,} places" * (len(folds) > 1)
    named = ", ".join(f"{count:,} {op}" for op, count in ops.most_common(_OPS_NAMED))
    return f"{nodes}{where} became {named}{'…' * (len(ops) > _OPS_NAMED)}"


def _legend(change: Diff, drawing: Drawing) -> list[TextLine]:
    """Return the step's counts and an explanation of each symbol that this drawing uses."""
    boxes = drawing.boxes
    shows_a_match = any(box.badge or box.colour == "matched" for box in boxes)
    counts = (*change.counts, len(change.matched) * shows_a_match)
    legend = [
        TextLine(f"{glyph} {count:,} {mark}", mark)
        for (mark, glyph), count in zip(labels.GLYPHS.items(), counts, strict=True)
        if count
    ]
    if any(box.colour == "error" for box in boxes):
        legend.append(TextLine(f"{FAILED_GLYPH} failed here", "error"))
    if any(labels.LATER in line.text for box in boxes for line in (*box.lines, *box.lines_before)):
        legend.append(TextLine(LATER_LEGEND, "shape"))
    if any(_SHORT_WEIGHTS.search(box.lines[0].text) for box in boxes):
        legend.append(TextLine("+Nw reads N weights", "muted"))
    if any(wire.label for wire in drawing.wires):
        legend.append(TextLine("↓0 ↓1 operand order", "muted"))
    return legend
