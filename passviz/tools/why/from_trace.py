"""Explains an unchanged node from the trace alone, or prepares the question for a re-run."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from passviz.analysis.lineage import Event, events
from passviz.analysis.subgraphs import graph_path
from passviz.tools.delegation import partition_stages
from passviz.tools.why.absence import absent
from passviz.tools.why.compiled import aten_ops, aten_ops_text, examine_patterns
from passviz.tools.why.lookup import Case, input_graphs, method_of
from passviz.tools.why.partitioners import PartitionerAnswers
from passviz.tools.why.result import Answer, Question
from passviz.trace import Node, Step, Trace
from passviz.trace.change import ARGUMENT_FIELDS, VAL_FIELDS

# These fields change when a neighbour is rewritten, so they do not count as a rewrite of the node.
_CONSEQUENCES = ARGUMENT_FIELDS | VAL_FIELDS


def examine(trace: Trace, case: Case) -> Answer | Question:
    """Return the answer if the trace has it, or else the question that a re-run must answer."""
    node, method = case.node, method_of(trace, case)
    if case.step:
        given = input_graphs(trace, case.step)
        found = (_examine_compile_pass if method.role else _examine_pass)(trace, case, case.step)
    elif method.role:
        found, given = examine_patterns(trace, case, method), []
    else:
        found = PartitionerAnswers(trace, method).examine(node)
        stages = partition_stages(trace, method.id)
        given = input_graphs(trace, stages[0], method.id) if stages else []
    if isinstance(found, Answer):
        found = replace(found, is_compiled=bool(method.role))
    home = next((graph.info for graph in given if node.id in graph.nodes), method)
    return replace(found, method=method.name, graph=graph_path(trace, home.id))


def _examine_compile_pass(trace: Trace, case: Case, step: Step) -> Answer | Question:
    """Examine a torch.compile pass. A pre-grad node is looked up by the ATen ops made from it."""
    ops = aten_ops(trace, case.node, method_of(trace, case))
    nodes = tuple(each.id for each in (case.node, *ops))
    given = input_graphs(trace, step)
    node = next((graph.nodes[n] for n in nodes for graph in given if n in graph.nodes), case.node)
    found = _examine_pass(trace, Case(node, step), step)
    note = () if node.id == case.node.id else (aten_ops_text(ops),)
    if isinstance(found, Question):
        return replace(found, nodes=nodes, notes=(*note, *found.notes))
    return replace(found, details=(*note, *found.details))


def _examine_pass(trace: Trace, case: Case, step: Step) -> Answer | Question:
    node = case.node
    if step.status == "skipped":
        return Answer("switched-off", f"{step.name} was switched off: {step.skip_reason}.")
    inside = [e for e in events(trace, node.id) if step.span[0] <= e.position < step.span[1]]
    if own := [event for event in inside if not _is_side_effect(event)]:
        return _changed(step, own[-1] if own[-1].event == "removed" else own[0])
    graphs = input_graphs(trace, step)
    home = next((graph for graph in graphs if node.id in graph.nodes), None)
    if home is None:
        return absent(trace, node, step, step.name, graphs)
    rewrites = [each for each in trace.descendants(step) if each.kind == "rewrite"]
    if around := next((each for each in rewrites if each.hand == node.id), None):
        reason = f"{step.name} did handle this node: step {around.id} edits the graph around it."
        return Answer("changed", reason, around.at)
    if step.error and step.error.node == node.id:
        reason = f"{step.name} raised {step.error.type} while visiting it: {step.error.message}"
        return Answer("declined", reason, step.error.at)
    rewritten = tuple(each.hand for each in rewrites if each.hand)
    notes = tuple(_notes(trace, node, step, inside))
    branch = home.info.name if home is not graphs[0] else ""
    name, fails = home.nodes[node.id].name, bool(step.error)
    return Question(node.id, name, step.name, step.run, rewritten, fails, notes, branch)


def _notes(trace: Trace, node: Node, step: Step, inside: list[Event]) -> Iterator[str]:
    if fields := dict.fromkeys(field for event in inside for field in event.edit.fields):
        yield f"The pass's other rewrites, or its retrace, changed the node's {', '.join(fields)}."
    if step.error:
        yield f"The pass did not finish: it raised {step.error.type}."
    for event in events(trace, node.id):
        other = trace.pass_of(event.step)
        if other and other.name == step.name and other is not step and not _is_side_effect(event):
            yield f"Another run, {other.name}#{other.run}, {event.event} this node."
            return


def _is_side_effect(event: Event) -> bool:
    before, after = event.edit.before, event.edit.after
    if not (before and after) or event.step.hand == after.id or before.call != after.call:
        return False
    fields = set(event.edit.fields)
    return fields <= (_CONSEQUENCES | {"meta"} if event.step.name == "retrace" else _CONSEQUENCES)


def _changed(step: Step, event: Event) -> Answer:
    fields = (
        f" the node's {', '.join(event.edit.fields)}" if event.event == "changed" else " the node"
    )
    who = event.step.pattern or "it"
    reason = f"{step.name} did not reject it: {who} {event.event}{fields} in step {event.step.id}."
    if step.discarded:
        reason += " But the pass reported no change, so the pass manager discarded its result."
    return Answer("changed", reason, event.at)
