"""Finds edits that a later pass reverts."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from passviz.analysis.pass_runs import changing_passes
from passviz.trace import Finding, Graph, Node, Step, Trace


def undone_work(trace: Trace) -> Iterator[Finding]:
    left_by: dict[tuple[int, Hashable], Step] = {}  # the pass that took a node out of a state
    undone: dict[tuple[int, int], list[int]] = {}
    for step in changing_passes(trace):
        for graph in trace.touched_graphs(step):
            before, after = trace.before(step, graph), trace.after(step, graph)
            for node_id, edit in trace.edits(step, graph).items():
                if not (edit.before and edit.after):
                    continue
                was, now = _state(edit.before, before), _state(edit.after, after)
                if was == now:
                    continue
                if doer := left_by.pop((node_id, now), None):
                    undone.setdefault((doer.id, step.id), []).append(node_id)
                else:
                    left_by[node_id, was] = step
    for (doer_id, undoer_id), nodes in undone.items():
        first, second = trace.step(doer_id), trace.step(undoer_id)
        places = f" in {len(nodes)} places" if len(nodes) > 1 else ""
        message = f"{second.name} (step {second.id}) undoes what {first.name} did{places}."
        yield Finding("undone", "note", message, first.id, first.name, nodes[0])


def _state(node: Node, graph: Graph) -> Hashable:
    """Identify inputs by what they compute, since a pass that restores one makes a new node."""
    sources = (graph.nodes.get(i) for i in node.inputs)
    return _call(node), tuple((_call(s), s.inputs) if s else None for s in sources)


def _call(node: Node) -> Hashable:
    return node.call if node.is_call or node.op == "output" else node.id
