"""Which steps left their mark on a node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from passviz.trace import Node, Step, Trace
from passviz.trace.change import Edit


class Touch(NamedTuple):
    step: Step  # a leaf: a rewrite where there is one
    edit: Edit

    @property
    def made(self) -> bool:
        return self.edit.before is None


def touches(trace: Trace, node: int, end: int, start: int = 0) -> Iterator[Touch]:
    """The leaf steps within a range of deltas that made or changed the node, the latest first."""
    for step in reversed(trace.steps):
        if not start <= step.span[0] < step.span[1] <= end or trace.children(step):
            continue
        if step.reverts or any(outer.discarded for outer in (step, *trace.ancestors(step))):
            continue
        for graph in trace.touched_graphs(step):
            edit = trace.edits(step, graph).get(node)
            if edit and edit.after and edit.is_real:
                yield Touch(step, edit)


def outermost_pass(trace: Trace, step: Step) -> Step | None:
    passes = [s for s in (step, *trace.ancestors(step)) if s.kind == "pass"]
    return passes[-1] if passes else None


def node_at(trace: Trace, node: int, step: Step) -> Node | None:
    """The node as the step left it, else as it found it, in whichever graph holds it."""
    for graph in dict.fromkeys((step.graph, *reversed(list(trace.graphs)))):
        for side in (trace.after, trace.before):
            if found := side(step, graph).nodes.get(node):
                return found
    return None
