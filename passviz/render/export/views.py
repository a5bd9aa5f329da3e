"""Chooses the steps and graphs to export, and names their files."""

from __future__ import annotations

import re
from collections.abc import Iterator

from passviz.analysis.diff import changed_graphs
from passviz.analysis.select import first_stop
from passviz.errors import InputError
from passviz.render.export.picture import title
from passviz.trace import Step, Trace


def default_step(trace: Trace, graph: int | None = None) -> Step:
    """Return the first step that changes `graph`, or else the step at which the TUI opens."""
    changing = () if graph is None else _folder_steps(trace, None, rewrites=False)
    step = next((s for s in changing if graph in changed_graphs(trace, s)), first_stop(trace))
    if step is None:
        raise InputError("This trace has no steps, so there is nothing to draw.")
    return step


def default_graph(trace: Trace, step: Step) -> int | None:
    """Return the step's own graph or, if the step changed only others, the first of those."""
    changed = changed_graphs(trace, step)
    return step.graph if step.graph in changed or not changed else changed[0]


def file_stem(trace: Trace, step: Step, graph: int | None = None) -> str:
    """Return a file name such as `0042-FusePass-iteration-2`, which is safe and sorts in step
    order.
    """
    name = re.sub(r"\W+", "-", title(trace, step)).strip("-")
    name = name.encode()[:120].decode(errors="ignore")
    other_graph = "" if graph in (None, step.graph) else f"graph-{graph}"
    return "-".join(
        filter(None, (str(step.id).zfill(len(str(len(trace.steps)))), name, other_graph))
    )


def _folder_steps(trace: Trace, within: Step | None, rewrites: bool) -> Iterator[Step]:
    for step in (within, *trace.descendants(within)) if within else trace.steps:
        is_leaf = not trace.children(step)
        wanted = step.kind in ("pass", "iteration") or step is within
        wanted = wanted or (is_leaf and (rewrites or trace.pass_of(step) is None))
        if wanted and step.status in ("changed", "failed") and trace.in_focus(step):
            yield step


def folder_views(
    trace: Trace, within: Step | None, graph: int | None, rewrites: bool
) -> list[tuple[Step, int | None]]:
    return [
        (step, each)
        for step in _folder_steps(trace, within, rewrites)
        for each in (*changed_graphs(trace, step),) or ((step.graph,) if step.error else ())
        if graph in (None, each)
    ]
