"""Which passes could have brought a fault, as far as a trace tells."""

from __future__ import annotations

import re

from passviz.analysis.lineage import Event, events
from passviz.trace import Node, Step, Trace
from passviz.trace.step import split_location

_SHIPPED = re.compile(r"[/\\](executorch[/\\](exir|backends|extension)|torch|torchao)[/\\]")
# Every node changes dialect, and a retrace refreshes shapes: neither makes a pass a suspect.
_MATERIAL = {"op", "target", "inputs", "args", "kwargs", "value"}


def outermost_pass(trace: Trace, step: Step) -> Step | None:
    passes = [s for s in (step, *trace.ancestors(step)) if s.kind == "pass"]
    return passes[-1] if passes else None


def changing_passes(trace: Trace) -> list[Step]:
    """The outermost ones whose work was kept, in order."""
    return [
        step
        for step in trace.steps
        if step.kind == "pass" and step.status == "changed" and not step.discarded
        if outermost_pass(trace, step) is step
    ]


def is_users(trace: Trace, step: Step) -> bool:
    """Whether the pass is defined outside torch and ExecuTorch."""
    source = trace.sources.get(split_location(step.at or "")[0])
    return source is not None and not _SHIPPED.search(source.path)


def marks(trace: Trace, node: int, end: int) -> list[Event]:
    """How the node was made and changed before a position in the trace, oldest first."""
    return [
        event
        for event in events(trace, node)
        if event.position < end and event.event in ("made", "changed")
        if not event.step.reverts
        if not any(step.discarded for step in (event.step, *trace.ancestors(event.step)))
    ]


def is_material(event: Event) -> bool:
    return event.event == "made" or bool(_MATERIAL.intersection(event.edit.fields))


def node_at(trace: Trace, node: int, step: Step) -> Node | None:
    """The node as the step found it, else as it left it, in whichever graph holds it."""
    for graph in dict.fromkeys((step.graph, *reversed(list(trace.graphs)))):
        for side in (trace.before, trace.after):
            if found := side(step, graph).nodes.get(node):
                return found
    return None
