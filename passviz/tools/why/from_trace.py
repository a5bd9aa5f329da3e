"""What a trace alone can say of why a node was left alone, and what to ask a re-run otherwise."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from passviz.analysis.lineage import Event, events
from passviz.analysis.subgraphs import graph_path
from passviz.tools.delegation import partition_stages
from passviz.tools.why.absence import absent
from passviz.tools.why.compiled import aten_ops, aten_ops_text, examine_patterns
from passviz.tools.why.lookup import Case, graphs_given, method_of
from passviz.tools.why.partitioners import PartitionerAnswers
from passviz.tools.why.result import Answer, Question
from passviz.trace import Node, Step, Trace
from passviz.trace.change import ARGUMENT_FIELDS, VAL_FIELDS

__all__ = ["Case", "examine"]

# A node whose neighbour was rewritten changes in these ways, and has still been left alone.
_CONSEQUENCES = ARGUMENT_FIELDS | VAL_FIELDS


def examine(trace: Trace, case: Case) -> Answer | Question:
    node, method = case.node, method_of(trace, case)
    if case.step:
        given = graphs_given(trace, case.step)
        found = (_of_compile_pass if method.role else _of_pass)(trace, case, case.step)
    elif method.role:
        found, given = examine_patterns(trace, case, method), []
    else:
        found = PartitionerAnswers(trace, method).examine(node)
        stages = partition_stages(trace, method.id)
        given = graphs_given(trace, stages[0], method.id) if stages else []
    if isinstance(found, Answer):
        found = replace(found, is_compiled=bool(method.role))
    home = next((graph.info for graph in given if node.id in graph.nodes), method)
    return replace(found, method=method.name, graph=graph_path(trace, home.id))


def _of_compile_pass(trace: Trace, case: Case, step: Step) -> Answer | Question:
    """A node of Dynamo's is asked about through the ATen ops that were made from it."""
    ops = aten_ops(trace, case.node, method_of(trace, case))
    nodes = tuple(each.id for each in (case.node, *ops))
    given = graphs_given(trace, step)
    node = next((graph.nodes[n] for n in nodes for graph in given if n in graph.nodes), case.node)
    found = _of_pass(trace, Case(node, step), step)
    aside = () if node.id == case.node.id else (aten_ops_text(ops),)
    if isinstance(found, Question):
        return replace(found, nodes=nodes, asides=(*aside, *found.asides))
    return replace(found, details=(*aside, *found.details))


def _of_pass(trace: Trace, case: Case, step: Step) -> Answer | Question:
    node = case.node
    if step.status == "skipped":
        return Answer("switched-off", f"{step.name} was switched off: {step.skip_reason}.")
    inside = [e for e in events(trace, node.id) if step.span[0] <= e.position < step.span[1]]
    if own := [event for event in inside if not _only_follows(event)]:
        return _changed(step, own[-1] if own[-1].event == "removed" else own[0])
    graphs = graphs_given(trace, step)
    home = next((graph for graph in graphs if node.id in graph.nodes), None)
    if home is None:
        return absent(trace, node, step, step.name, graphs)
    rewrites = [each for each in trace.descendants(step) if each.kind == "rewrite"]
    if around := next((each for each in rewrites if each.hand == node.id), None):
        reason = f"{step.name} did act on it, in step {around.id}, by editing the graph around it."
        return Answer("changed", reason, around.at)
    if step.error and step.error.node == node.id:
        reason = f"{step.name} raised {step.error.type} while visiting it: {step.error.message}"
        return Answer("declined", reason, step.error.at)
    rewritten = tuple(each.hand for each in rewrites if each.hand)
    asides = tuple(_asides(trace, node, step, inside))
    branch = home.info.name if home is not graphs[0] else ""
    name, fails = home.nodes[node.id].name, bool(step.error)
    return Question(node.id, name, step.name, step.run, rewritten, fails, asides, branch)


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
        f"{step.name} did not leave it alone: {event.step.pattern or 'it'} {event.event}{fields}, "
        f"in step {event.step.id}."
    )
    if step.discarded:
        reason += " But it reported no change, so its manager threw the result away."
    return Answer("changed", reason, event.at)
