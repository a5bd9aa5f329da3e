"""Finds how graphs refer to one another through branches, loop bodies and delegated partitions."""

from __future__ import annotations

from functools import lru_cache

from passviz.trace import GraphInfo, Node, Step, Trace


def exists_at(trace: Trace, graph: int, step: Step) -> bool:
    """Return whether a graph had been recorded by the end of a step."""
    inside = trace.descendants(step)
    last = inside[-1] if inside else step
    if trace.histories[graph].born < last.id:
        return True
    return graph == step.graph or graph in trace.touched_graphs(step)


@lru_cache(maxsize=2)  # called for each row of a listing
def last_step_of(trace: Trace, graph: int | None) -> Step:
    """Return the last step on a graph that is not inside a pass, or the last such step on any
    graph.
    """
    whole = [step for step in trace.steps if trace.pass_of(step) in (None, step)]
    return next((step for step in reversed(whole) if step.graph == graph), whole[-1])


def orphans(trace: Trace, step: Step) -> set[int]:
    """Return the branches and loop bodies that no node refers to after the step."""
    present = [info for info in trace.graphs.values() if exists_at(trace, info.id, step)]
    return _unreachable(trace, present, step.span[1])


def new_orphans(trace: Trace, step: Step) -> set[int]:
    """Return the branches and loop bodies that this step left unreferenced."""
    lost = any(
        edit.before and edit.before.subgraph is not None
        for graph in trace.touched_graphs(step)
        for edit in trace.edits(step, graph).values()
    )
    if not lost:
        return set()
    earlier = [info for info in trace.graphs.values() if trace.histories[info.id].born < step.id]
    return orphans(trace, step) - _unreachable(trace, earlier, step.span[0])


def final_graphs(trace: Trace) -> list[GraphInfo]:
    """Return the graphs that are still part of the program at the end of the trace."""
    everything = list(trace.graphs.values())
    gone = _unreachable(trace, everything, len(trace.delta_graphs))
    return [info for info in everything if info.id not in gone]


@lru_cache(maxsize=2)  # the TUI asks at every step
def destinations(trace: Trace) -> dict[int, GraphInfo]:
    """Map each delegated op to its partition. A node keeps its id when it is delegated."""
    return {
        node.id: info
        for info in trace.graphs.values()
        if info.kind == "partition"
        for node in trace.histories[info.id].first
        if node.is_call
    }


def delegation(trace: Trace, step: Step) -> dict[int, GraphInfo]:
    """Map each op that this step delegated to the partition that it moved into."""
    taken = destinations(trace)
    if not taken:
        return {}
    return {
        node_id: taken[node_id]
        for graph in trace.touched_graphs(step)
        for node_id, edit in trace.edits(step, graph).items()
        if edit.before and not edit.after and node_id in taken and taken[node_id].parent == graph
    }


def left_on_cpu(trace: Trace, step: Step, graph: int | None = None) -> list[Node]:
    """Return the ops that were not delegated, or [] if this step made no partition from the graph.

    Like ExecuTorch's own count, this excludes getitem.
    """
    chosen = step.graph if graph is None else graph
    if all(info.parent != chosen for info in delegation(trace, step).values()):
        return []
    nodes = trace.after(step, chosen).nodes

    def runs_a_partition(node: Node) -> bool:
        attributes = (nodes[i] for i in node.inputs[:1] if i in nodes and not nodes[i].is_call)
        held = (trace.graphs.get(each.subgraph or 0) for each in (node, *attributes))
        return any(info and info.kind == "partition" for info in held)

    calls = (node for node in nodes.values() if node.is_call)
    return [n for n in calls if not n.target.endswith("getitem") and not runs_a_partition(n)]


def graph_path(trace: Trace, graph: int) -> str:
    """Return a graph's name prefixed with those of its parents, as in `forward/partition 0`."""
    info = trace.graphs[graph]
    names = [info.name]
    while info.parent:
        info = trace.graphs[info.parent]
        names.append(info.name)
    return "/".join(reversed(names))


def _unreachable(trace: Trace, graphs: list[GraphInfo], position: int) -> set[int]:
    unreached = {info.id for info in graphs if info.kind == "branch"}
    pending = [info.id for info in graphs if info.kind != "branch"]
    while pending and unreached:
        referred = {node.subgraph for node in trace.histories[pending.pop()].state(position)}
        found = [graph for graph in unreached if graph in referred]
        unreached.difference_update(found)
        pending += found
    return unreached
