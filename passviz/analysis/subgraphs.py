"""How graphs refer to one another: branches, bodies and delegated partitions."""

from __future__ import annotations

from functools import lru_cache

from passviz.trace import GraphInfo, Node, Step, Trace


def exists_at(trace: Trace, graph: int, step: Step) -> bool:
    """Whether the graph had been seen by the end of the step."""
    inside = trace.descendants(step)
    last = inside[-1] if inside else step
    if trace.histories[graph].born < last.id:
        return True
    return graph == step.graph or graph in trace.touched_graphs(step)


@lru_cache(maxsize=2)  # each row of a listing may ask
def last_step_of(trace: Trace, graph: int | None) -> Step:
    """The last pass or other whole step to work on a graph; failing that, the last of all."""
    whole = [step for step in trace.steps if trace.pass_of(step) in (None, step)]
    return next((step for step in reversed(whole) if step.graph == graph), whole[-1])


def orphans(trace: Trace, step: Step) -> set[int]:
    """The branches and bodies to which no node refers after the step."""
    present = [info for info in trace.graphs.values() if exists_at(trace, info.id, step)]
    return _unreached(trace, present, step.span[1])


def new_orphans(trace: Trace, step: Step) -> set[int]:
    """Those that the step itself cut loose."""
    lost = any(
        edit.before and edit.before.subgraph is not None
        for graph in trace.touched_graphs(step)
        for edit in trace.edits(step, graph).values()
    )
    if not lost:
        return set()
    earlier = [info for info in trace.graphs.values() if trace.histories[info.id].born < step.id]
    return orphans(trace, step) - _unreached(trace, earlier, step.span[0])


def final_graphs(trace: Trace) -> list[GraphInfo]:
    """The graphs that make up the program as the trace leaves it."""
    everything = list(trace.graphs.values())
    gone = _unreached(trace, everything, len(trace.delta_graphs))
    return [info for info in everything if info.id not in gone]


@lru_cache(maxsize=2)  # a viewer asks at every step
def destinations(trace: Trace) -> dict[int, GraphInfo]:
    """For each op that a delegate took, its partition. Nodes keep their ids as they move."""
    return {
        node.id: info
        for info in trace.graphs.values()
        if info.kind == "partition"
        for node in trace.histories[info.id].first
        if node.is_call
    }


def delegation(trace: Trace, step: Step) -> dict[int, GraphInfo]:
    """The ops that this step moved out of their graph, each with the partition that took it."""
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
    """The ops that stayed in a graph from which this step cut partitions. Else none.

    Like ExecuTorch's own count, it leaves out getitem.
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
    """`forward/partition 0`: its name after those of the graphs around it."""
    info = trace.graphs[graph]
    names = [info.name]
    while info.parent:
        info = trace.graphs[info.parent]
        names.append(info.name)
    return "/".join(reversed(names))


def _unreached(trace: Trace, graphs: list[GraphInfo], position: int) -> set[int]:
    unreached = {info.id for info in graphs if info.kind == "branch"}
    pending = [info.id for info in graphs if info.kind != "branch"]
    while pending and unreached:
        referred = {node.subgraph for node in trace.histories[pending.pop()].state(position)}
        found = [graph for graph in unreached if graph in referred]
        unreached.difference_update(found)
        pending += found
    return unreached
