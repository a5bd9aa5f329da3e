"""Finds the stages that partitioned a method, and the method's graphs at that point."""

from __future__ import annotations

from collections.abc import Iterator

from passviz.trace import Graph, Step, Trace


def stages_of(trace: Trace, method: int, name: str) -> list[Step]:
    """Return the stages with this name that have a step on one of the method's graphs."""

    def has_it(stage: Step) -> bool:
        graphs = {step.graph for step in (stage, *trace.descendants(stage)) if step.graph}
        return any(trace.method_of_graph(graph).id == method for graph in graphs)

    return [s for s in trace.steps if s.kind == "stage" and s.name == name and has_it(s)]


def partition_stages(trace: Trace, method: int) -> list[Step]:
    """Return the stages that partitioned the method.

    A stage that delegated nothing has no step on the method. In that case, return the stage that
    follows the method's `to_edge` and transforms, if it is a partition stage.
    """
    if own := stages_of(trace, method, "partition"):
        return own
    to_edge = stages_of(trace, method, "to_edge")
    later = trace.steps[to_edge[-1].id :] if to_edge else ()
    following = next((s for s in later if s.kind == "stage" and s.name != "transform"), None)
    return [following] if following and following.name == "partition" else []


def with_branches(trace: Trace, graph: int, position: int) -> Iterator[Graph]:
    """Yield a graph as of a position in the trace's deltas, then its branches and loop bodies."""
    pending, seen = [graph], {graph}
    while pending:
        state = trace.histories[pending.pop(0)].state(position)
        yield state
        inner = {node.subgraph for node in state if node.subgraph} - seen
        seen |= inner
        pending += sorted(
            g for g in inner if g in trace.graphs and trace.graphs[g].kind == "branch"
        )
