"""Explains a node that was not in the graph when the pass or the partitioner ran."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.analysis.lineage import Event, events
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import destinations, exists_at, graph_path
from passviz.tools.delegation import estimated_work, is_heavy
from passviz.tools.why.result import Answer
from passviz.trace import Graph, Node, Step, Trace

_MAIN_OPS_SHOWN = 4


def removal(trace: Trace, node: Node, step: Step) -> Event | None:
    """Return the event that removed the node before the step, if there is one."""
    past = [event for event in events(trace, node.id) if event.position < step.span[0]]
    return past[-1] if past and past[-1].event == "removed" else None


def replacements(trace: Trace, node: Node, given: Sequence[Graph]) -> list[Node]:
    """Return the ops in `given` that descend from the node, the most expensive first."""
    descends = {node.id: True}
    # A graph's initial nodes have no creation event.
    known = {each.id: each for graph in given for each in graph}

    def is_descendant(node_id: int) -> bool:
        if node_id not in descends:
            descends[node_id] = False
            first = next((event.node for event in events(trace, node_id)), known.get(node_id))
            descends[node_id] = any(map(is_descendant, first.parents if first else ()))
        return descends[node_id]

    ranked = [
        (is_heavy(each), estimated_work(each, graph), each)
        for graph in given
        for each in graph
        if each.is_call and each.target != "getitem" and is_descendant(each.id)
    ]
    return [each for *_, each in sorted(ranked, key=lambda row: row[:2], reverse=True)]


def main_ops(made: Sequence[Node]) -> list[Node]:
    """Return the replacements that do a node's real computation, not reshaping or masking."""
    return [each for each in made if is_heavy(each)][:_MAIN_OPS_SHOWN] or [*made[:1]]


def absent(trace: Trace, node: Node, step: Step, who: str, given: Sequence[Graph]) -> Answer:
    """Answer for a node that `who` never saw: it was created later, removed or in another graph."""
    history, never = events(trace, node.id), f"{who} never saw it"
    if history and history[0].event == "made" and history[0].position >= step.span[1]:
        return Answer("absent", f"{never}: it is created later, by {_title(trace, history[0])}.")
    removed = removal(trace, node, step)
    if removed is None:
        return Answer("absent", f"{never}: {_elsewhere(trace, node, step)}")
    made = replacements(trace, node, given)
    names = ", ".join(each.name for each in main_ops(made))
    if len(made) > 1:
        what = f"had replaced it with {len(made):,} ops. The main computation is now in {names}."
    else:
        what = f"had replaced it with {names}." if made else "had removed it."
    return Answer("absent", f"{never}: {_title(trace, removed)} {what}", removed.at)


def _elsewhere(trace: Trace, node: Node, step: Step) -> str:
    ran = f"it ran on {graph_path(trace, step.graph) if step.graph else 'no graph'}"
    present = (graph for graph in trace.graphs if exists_at(trace, graph, step))
    homes = [trace.graphs[graph] for graph in present if node.id in trace.before(step, graph).nodes]
    home = homes[-1] if homes else destinations(trace).get(node.id)
    if home is None:
        return f"{ran}."
    left_out = step.graph and trace.graphs[step.graph].kind == "partition" != home.kind
    hint = " The node was not delegated. Run `why` without --by to see why." if left_out else ""
    return f"{ran}, and the node is in {graph_path(trace, home.id)}.{hint}"


def _title(trace: Trace, event: Event) -> str:
    return f"{owning_step(trace, event.step).name} (step {event.step.id})"
