"""What a trace alone can say of why a node was left alone, and what to ask a re-run otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from passviz.analysis.lineage import Event, events
from passviz.analysis.pass_runs import owning_step, runs_of
from passviz.analysis.select import find_node, find_step
from passviz.analysis.subgraphs import destinations, exists_at, graph_path
from passviz.errors import InputError
from passviz.tools.why.result import Answer, Question
from passviz.trace import Node, Step, Trace
from passviz.trace.change import ARGUMENT_FIELDS, VAL_FIELDS

# A node whose neighbour was rewritten changes in these ways, and has still been left alone.
_CONSEQUENCES = ARGUMENT_FIELDS | VAL_FIELDS


@dataclass(frozen=True)
class Case:
    """The node that is asked about, and who is asked."""

    node: Node
    step: Step | None  # the pass; None for the partitioner


def find_case(trace: Trace, node: str, by: str | None) -> Case:
    """From what a user typed. A bare pass name means a run of it on the node's own graph."""
    if by is None:
        return Case(_named(trace, node, _partitioning(trace)), None)
    chosen = find_step(trace, by)
    step = trace.pass_of(chosen)
    if step is None:
        raise InputError(
            f"{chosen.key} is no pass. Name a pass for --by (`passviz steps --all` lists them), "
            "or drop --by to ask the partitioner."
        )
    runs = [step]
    if by.strip() == step.name:
        runs += runs_of(trace, step.name)
    for run in runs:
        for graph in _graphs_of(trace, run):
            for found in trace.before(run, graph):
                if node in (found.name, str(found.id)):
                    return Case(found, run)
    return Case(_named(trace, node, step), step)


def examine(trace: Trace, case: Case) -> Answer | Question:
    return _of_pass(trace, case.node, case.step) if case.step else _of_partitioner(trace, case.node)


def _named(trace: Trace, text: str, step: Step | None) -> Node:
    try:
        return find_node(trace, text, step, before=True)
    except InputError as not_there:
        try:
            return find_node(trace, text)
        except InputError:
            raise not_there from None


def _of_pass(trace: Trace, node: Node, step: Step) -> Answer | Question:
    if step.status == "skipped":
        return Answer("switched-off", f"{step.name} was switched off: {step.skip_reason}.")
    inside = [e for e in events(trace, node.id) if step.span[0] <= e.position < step.span[1]]
    if own := [event for event in inside if not _only_follows(event)]:
        return _changed(step, own[-1] if own[-1].event == "removed" else own[0])
    given = _as_given(trace, node, step)
    if given is None:
        return _absent(trace, node, step, step.name)
    rewrites = [each for each in trace.descendants(step) if each.kind == "rewrite"]
    if around := next((each for each in rewrites if each.hand == node.id), None):
        reason = f"{step.name} did act on it, in step {around.id}, by editing the graph around it."
        return Answer("changed", reason, around.at)
    if step.error and step.error.node == node.id:
        reason = f"{step.name} raised {step.error.type} with it in hand: {step.error.message}"
        return Answer("declined", reason, step.error.at)
    hands = tuple(each.hand for each in rewrites if each.hand)
    asides = tuple(_asides(trace, node, step, inside))
    return Question(node.id, given.name, step.name, step.run, hands, bool(step.error), asides)


def _asides(trace: Trace, node: Node, step: Step, inside: list[Event]) -> Iterator[str]:
    if fields := dict.fromkeys(field for event in inside for field in event.edit.fields):
        yield f"The pass's other edits, or its retrace, did change its {', '.join(fields)}."
    if step.error:
        yield f"The pass did not finish: it raised {step.error.type}."
    for event in events(trace, node.id):
        other = trace.pass_of(event.step)
        if other and other.name == step.name and other is not step and not _only_follows(event):
            yield f"Another run, {other.name}#{other.run}, {event.event} it."
            return


def _only_follows(event: Event) -> bool:
    before, after = event.edit.before, event.edit.after
    if not (before and after) or event.step.hand == after.id or before.call != after.call:
        return False
    fields = set(event.edit.fields)
    return fields <= (_CONSEQUENCES | {"meta"} if event.step.name == "retrace" else _CONSEQUENCES)


def _changed(step: Step, event: Event) -> Answer:
    fields = f" its {', '.join(event.edit.fields)}" if event.event == "changed" else " it"
    reason = (
        f"{step.name} did not leave it alone: it {event.event}{fields}, in step {event.step.id}."
    )
    if step.discarded:
        reason += " But it reported no change, so its manager threw the result away."
    return Answer("changed", reason, event.at)


def _of_partitioner(trace: Trace, node: Node) -> Answer | Question:
    taken = destinations(trace).get(node.id)
    if taken:
        backend = f" ({taken.backend})" if taken.backend else ""
        return Answer("delegated", f"It was delegated, in {graph_path(trace, taken.id)}{backend}.")
    stage = _partitioning(trace)
    if stage is None:
        ended = trace.outcome and trace.outcome.status == "done"
        why = "this lowering has none" if ended else "the lowering ended before one could"
        return Answer("no-partitioner", f"No partitioner ran: {why}. --by PASS asks a pass.")
    given = _as_given(trace, node, stage)
    if given is None:
        return _absent(trace, node, stage, "The partitioner")
    if given.is_call:
        return Question(node.id, given.name)
    for info in trace.graphs.values() if given.is_weight else ():
        first = trace.histories[info.id].first if info.kind == "partition" else ()
        if any(each.is_weight and node.id in (each.id, *each.parents) for each in first):
            return Answer("delegated", f"This weight went into {graph_path(trace, info.id)}.")
    reason = f"Only operators are delegated, and its op is {given.op}. Ask about one next to it."
    return Answer("not-looked-at", reason)


def _absent(trace: Trace, node: Node, step: Step, who: str) -> Answer:
    history = events(trace, node.id)
    never = f"{who} never saw it"
    if history and history[0].event == "made" and history[0].position >= step.span[1]:
        return Answer("absent", f"{never}: it is made later, by {_title(trace, history[0])}.")
    past = [event for event in history if event.position < step.span[0]]
    if past and past[-1].event == "removed":
        given = (each for graph in _graphs_of(trace, step) for each in trace.before(step, graph))
        heir = next((each for each in given if node.id in each.parents), None)
        instead = f" {heir.name} stands in its place." if heir else ""
        reason = f"{never}: {_title(trace, past[-1])} had removed it.{instead}"
        return Answer("absent", reason, past[-1].at)
    return Answer("absent", f"{never}: {_elsewhere(trace, node, step)}")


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


def _partitioning(trace: Trace) -> Step | None:
    return next((s for s in trace.steps if s.kind == "stage" and s.name == "partition"), None)


def _as_given(trace: Trace, node: Node, step: Step) -> Node | None:
    graphs = (trace.before(step, graph) for graph in _graphs_of(trace, step))
    return next((graph.nodes[node.id] for graph in graphs if node.id in graph.nodes), None)


def _graphs_of(trace: Trace, step: Step) -> Iterator[int]:
    """Its own, and the branches and bodies within that."""
    pending = [step.graph] if step.graph else []
    while pending:
        graph = pending.pop(0)
        yield graph
        inner = {node.subgraph for node in trace.before(step, graph) if node.subgraph}
        pending += sorted(each for each in inner if trace.graphs[each].kind == "branch")
