"""What became of a node that a pass or a partitioner was never given."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.analysis.lineage import Event, events
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import destinations, exists_at, graph_path
from passviz.tools.delegation import estimated_work, is_heavy
from passviz.tools.why.result import Answer
from passviz.trace import Graph, Node, Step, Trace

_WORKING_OPS_SHOWN = 4


def removal(trace: Trace, node: Node, step: Step) -> Event | None:
    past = [event for event in events(trace, node.id) if event.position < step.span[0]]
    return past[-1] if past and past[-1].event == "removed" else None


def replacements(trace: Trace, node: Node, given: Sequence[Graph]) -> list[Node]:
    """The ops of these graphs that were made from the node, at any remove, the most work first."""
    descends = {node.id: True}
    known = {each.id: each for graph in given for each in graph}  # a graph's first have no event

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


def working_ops(made: Sequence[Node]) -> list[Node]:
    """Of a node's replacements, those that do its work. The rest reshape, mask and fill."""
    return [each for each in made if is_heavy(each)][:_WORKING_OPS_SHOWN] or [*made[:1]]


def absent(trace: Trace, node: Node, step: Step, who: str, given: Sequence[Graph]) -> Answer:
    history, never = events(trace, node.id), f"{who} never saw it"
    if history and history[0].event == "made" and history[0].position >= step.span[1]:
        return Answer("absent", f"{never}: it is made later, by {_title(trace, history[0])}.")
    removed = removal(trace, node, step)
    if removed is None:
        return Answer("absent", f"{never}: {_elsewhere(trace, node, step)}")
    made = replacements(trace, node, given)
    names = ", ".join(each.name for each in working_ops(made))
    if len(made) > 1:
        what = f"had replaced it with {len(made):,} ops. Its work is done by {names}."
    else:
        what = f"had removed it. {names} stands in its place." if made else "had removed it."
    return Answer("absent", f"{never}: {_title(trace, removed)} {what}", removed.at)


def _elsewhere(trace: Trace, node: Node, step: Step) -> str:
    ran = f"it ran on {graph_path(trace, step.graph) if step.graph else 'no graph'}"
    present = (graph for graph in trace.graphs if exists_at(trace, graph, step))
    homes = [trace.graphs[graph] for graph in present if node.id in trace.before(step, graph).nodes]
    home = homes[-1] if homes else destinations(trace).get(node.id)
    if home is None:
        return f"{ran}."
    left_out = step.graph and trace.graphs[step.graph].kind == "partition" != home.kind
    hint = " It was not delegated: ask why without --by." if left_out else ""
    return f"{ran}, and the node is in {graph_path(trace, home.id)}.{hint}"


def _title(trace: Trace, event: Event) -> str:
    return f"{owning_step(trace, event.step).name} (step {event.step.id})"
