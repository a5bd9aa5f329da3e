"""Implements `passviz.summarize`, which gives a unit test the facts about one step."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from passviz.analysis.diff import changed_graphs, diff, rewrites
from passviz.analysis.subgraphs import graph_path
from passviz.render.changes import change_lines
from passviz.render.labels import GLYPHS, namer, node_line
from passviz.render.step_graph import order_with_ghosts
from passviz.trace import Graph, Step, Trace

# The checksum that follows a tensor's shape in `meta` or an argument varies with random weights.
_CHECKSUM = re.compile(r"(?<=\]) [0-9a-f]{8}\b")


@dataclass(frozen=True)
class StepSummary:
    """What one step did. The counters are keyed by target, and give 0 for an absent op."""

    ops_before: Counter[str]
    ops_after: Counter[str]
    iterations: int  # of its fixpoint loops, including the last one that finds nothing to do
    rewrites: int  # those that changed a graph
    diff: str


def step_summary(trace: Trace, step: Step) -> StepSummary:
    diffs = (_diff_lines(trace, step, graph) for graph in changed_graphs(trace, step))
    return StepSummary(
        ops_before=Counter(_ops(trace, lambda graph: trace.before(step, graph), step.graph)),
        ops_after=Counter(_ops(trace, lambda graph: trace.after(step, graph), step.graph)),
        iterations=sum(each.kind == "iteration" for each in trace.descendants(step)),
        rewrites=sum(each.status == "changed" for each in rewrites(trace, step)),
        diff=_CHECKSUM.sub("", "".join(f"{line}\n" for lines in diffs for line in lines)),
    )


def _ops(trace: Trace, state: Callable[[int | None], Graph], graph: int | None) -> Iterator[str]:
    """Yield the target of each call in a graph and in its branches."""
    for node in state(graph):
        if node.is_call:
            yield node.target
        elif (inner := trace.graphs.get(node.subgraph or 0)) and inner.kind == "branch":
            yield from _ops(trace, state, inner.id)


def _diff_lines(trace: Trace, step: Step, graph: int) -> Iterator[str]:
    """Yield a diff without ids, source lines or checksums, which change when the pass does not."""
    before, after = trace.before(step, graph), trace.after(step, graph)
    effect, old_name, new_name = (
        diff(trace, step, graph),
        namer(before, after),
        namer(after, before),
    )
    changes = {change.after.id: change for change in effect.changed}
    yield f"{graph_path(trace, graph)}:"
    for node_id in order_with_ghosts(before, after, before.nodes.keys() - after.nodes.keys()):
        mark = effect.marks.get(node_id)
        if mark == "removed":
            yield f"{GLYPHS[mark]} {node_line(before.nodes[node_id], old_name)}"
        elif mark in ("added", "changed"):
            yield f"{GLYPHS[mark]} {node_line(after.nodes[node_id], new_name)}"
        if node_id in changes:
            details = change_lines(changes[node_id], new_name, old_name, checksums=False)
            yield from (f"    {detail}" for detail in details)
