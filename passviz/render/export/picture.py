"""The picture of one step: its drawing, its title and its legend."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.analysis.diff import Diff, diff
from passviz.render import labels
from passviz.render.export.boxes import FAILED_GLYPH, worded_box
from passviz.render.export.grid import grids
from passviz.render.export.layout import lay_out
from passviz.render.export.scene import Options, choose
from passviz.render.export.shapes import Drawing, Line, Picture
from passviz.trace import Step, Trace


def compose(trace: Trace, step: Step, graph: int | None, options: Options) -> Picture:
    before, after = trace.before(step, graph), trace.after(step, graph)
    change = diff(trace, step, graph)
    hand = step.error.node if step.error else None
    scene = choose(before, after, change, hand, options)
    changes = {each.after.id: each for each in change.changed}
    names = labels.namer(after, before), labels.namer(before, after)
    boxes = {
        i: worded_box(item, changes.get(i), i == hand, *names) for i, item in scene.items.items()
    }
    # Inside a partition, old nodes keep its tag and new ones lack it, though all belong to it.
    framed = ("module",) if after.info.kind == "partition" else ("module", "partition")
    drawing = lay_out(grids(scene.items, framed if options.clusters else ()), boxes)
    place = [
        trace.recipe.title,
        after.info.name,
        f"{len(before):,} → {len(after):,} nodes",
    ]
    captions = [
        Line(f"step {step.id}: {step.key}", "muted"),
        Line(" · ".join(place), "muted"),
        *_remarks(step, change),
    ]
    legend = _legend(change, drawing, any(item.weights for item in scene.items.values()))
    return Picture(title(trace, step), captions, scene.notes, legend, drawing, options.side_by_side)


def title(trace: Trace, step: Step) -> str:
    """`FusePass › iteration 2 › rewrite 1`."""
    owner = trace.pass_of(step)
    if owner is None or owner is step:
        return step.name
    return " › ".join([owner.name, *step.key.removeprefix(f"{owner.key}/").split("/")])


def _remarks(step: Step, change: Diff) -> Iterator[Line]:
    if error := step.error:
        where = f" at {error.at}" if error.at else ""
        yield Line(f"{FAILED_GLYPH} {error.type}{where}: {error.message}", "error")
    elif step.skip_reason:
        yield Line(f"skipped: {step.skip_reason}", "warning")
    elif not any(change.counts):
        yield Line("no change to this graph", "text")
    if step.discarded:
        yield Line("the flow discarded this result", "warning")
    if not step.finished:
        yield Line("the trace ends inside this step", "warning")


def _legend(change: Diff, drawing: Drawing, has_weights: bool) -> list[Line]:
    counts = (*change.counts, len(change.matched))
    legend = [
        Line(f"{glyph} {count:,} {mark}", mark if count else "muted")
        for (mark, glyph), count in zip(labels.GLYPHS.items(), counts, strict=True)
    ]
    if any(box.failed for box in drawing.boxes):
        legend.append(Line(f"{FAILED_GLYPH} failed here", "error"))
    if has_weights:
        legend.append(Line("+2w weights folded in", "muted"))
    if any(wire.label for wire in drawing.wires):
        legend.append(Line("↓0 ↓1 operand order", "muted"))
    return legend
