"""Formats the lists of a lowering's fixpoint loops and of the ops that it inserted."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from passviz.analysis.diff import later_values
from passviz.analysis.insertions import Insertion
from passviz.analysis.pass_runs import owning_step
from passviz.render.ink import Part, counted, line
from passviz.render.labels import GLYPHS, node_value_text
from passviz.render.steps import LOOP_ENDS, loop_name, step_label
from passviz.render.text.titles import method_label
from passviz.trace import Step, Trace

_PASSES_NAMED = 3


def loop_line(trace: Trace, turns: Sequence[Step]) -> Text:
    """Format a loop as `FusePass 3 iterations, converged  in fuse()  fuse.py:41`, indented if
    nested.
    """
    first, last = turns[0], turns[-1]
    depth = sum(step.kind == "iteration" for step in trace.ancestors(first))
    holder = trace.pass_of(first) or next(trace.ancestors(first), first)
    # A loop that ended with `break` or `return` may or may not have converged.
    unknown: Part = ("ended" if last.finished else "running", "muted")
    return line(
        "  " * depth,
        ("↳", "muted") if depth else (step_label(holder), "title"),
        f" {counted(len(turns), first.kind)}, ",
        LOOP_ENDS[last.loop_end] if last.loop_end else unknown,
        (f"  in {loop_name(first)}" if first.loop else "", "matched"),
        (f"  {first.at}" if first.at else "", "muted"),
        _method(trace, first),
    )


def inserted_kind_line(trace: Trace, op: str, found: Sequence[Insertion]) -> Text:
    """Summarise the insertions of one op, as in `repeat ×3  by BroadcastArgsPass`."""
    names = list(dict.fromkeys(owning_step(trace, each.step).name for each in found))
    by = ", ".join(names[:_PASSES_NAMED]) + (", …" if len(names) > _PASSES_NAMED else "")
    return line((op, "title"), f" ×{len(found):,}", (f"  by {by}", "muted"))


def insertion_line(trace: Trace, insertion: Insertion) -> Text:
    step, graph, node = insertion
    later = later_values(trace, step, graph) if node.val is None else {}
    return line(
        (f"{GLYPHS['added']} ", "added"),
        (step_label(owning_step(trace, step)), "title"),
        f"  {node.name} {node_value_text(node, later)}",
        (f"  {node.origin.made_at}" if node.origin.made_at else "", "muted"),
        _method(trace, step),
    )


def _method(trace: Trace, step: Step) -> Part:
    method = method_label(trace, step)
    return f"  in {method}" if method else "", "muted"
