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
from passviz.tools.why.result import Answer, IterationPlace, Question
from passviz.trace import Node, Step, Trace
from passviz.trace.change import ARGUMENT_FIELDS, VAL_FIELDS

# These fields change when a neighbour is rewritten, so they do not count as a rewrite of the node.
_CONSEQUENCES = ARGUMENT_FIELDS | VAL_FIELDS


def examine(trace: Trace, case: Case) -> Answer | Question:
    """Return the answer if the trace has it, or else the question that a re-run must answer."""
    node, method = case.node, method_of(trace, case)
    if case.step:
        given = input_graphs(trace, case.iteration or case.step, case.step.graph)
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
    given = input_graphs(trace, case.iteration or step, step.graph)
    node = next((graph.nodes[n] for n in nodes for graph in given if n in graph.nodes), case.node)
    found = _examine_pass(trace, Case(node, step, iteration=case.iteration), step)
    note = () if node.id == case.node.id else (aten_ops_text(ops),)
    if isinstance(found, Question):
        return replace(found, nodes=nodes, notes=(*note, *found.notes))
    return replace(found, details=(*note, *found.details))


def _examine_pass(trace: Trace, case: Case, step: Step) -> Answer | Question:
    node = case.node
    if step.status == "skipped":
        return Answer("switched-off", f"{step.name} was switched off: {step.skip_reason}.")
    scope = case.iteration or step
    who = f"{step.name}'s {scope.name}" if case.iteration else step.name
    inside = [e for e in events(trace, node.id) if scope.span[0] <= e.position < scope.span[1]]
    if own := [event for event in inside if not _is_side_effect(event)]:
        event = own[-1] if own[-1].event == "removed" else own[0]
        return replace(_changed(step, event), details=tuple(_waited(trace, node, scope, own[0])))
    graphs = input_graphs(trace, scope, step.graph)
    home = next((graph for graph in graphs if node.id in graph.nodes), None)
    if home is None:
        return absent(trace, node, scope, who, graphs)
    rewrites = [each for each in trace.descendants(scope) if each.kind == "rewrite"]
    if around := next((each for each in rewrites if each.current_node == node.id), None):
        reason = f"{who} did handle this node: step {around.id} edits the graph around it."
        return Answer("changed", reason, around.at)
    is_last = scope.span[1] == step.span[1] and scope.turn == scope.turns
    if step.error and step.error.node == node.id and is_last:
        reason = f"{who} raised {step.error.type} while visiting it: {step.error.message}"
        return Answer("declined", reason, step.error.at)
    rewritten = tuple(each.current_node for each in rewrites if each.current_node)
    notes = (*_rewritten_later(trace, node, scope, step), *_notes(trace, node, step, inside))
    branch = home.info.name if home is not graphs[0] else ""
    # A re-run checks the node's name as the pass begins, and a retrace in its loop may rename it.
    at_start = (graph.nodes.get(node.id) for graph in input_graphs(trace, step))
    name = next(filter(None, at_start), node).name
    question = Question(
        node.id, name, step.name, step.run, rewritten, bool(step.error), notes, branch
    )
    return replace(question, iteration=_place(trace, scope, step) if case.iteration else None)


def _place(trace: Trace, iteration: Step, step: Step) -> IterationPlace:
    at, turn, turns = iteration.at, iteration.turn, iteration.turns
    alike = [s.id for s in trace.descendants(step) if (s.at, s.turn, s.turns) == (at, turn, turns)]
    return IterationPlace(at or "", turn, turns, alike.index(iteration.id), len(alike))


def _iteration_of(trace: Trace, event: Event, within: Step) -> Step | None:
    """Return the outermost iteration around an edit that is itself inside a step."""
    around = (event.step, *trace.ancestors(event.step))
    return next((s for s in reversed(around) if s.kind == "iteration" and s.id > within.id), None)


def _waited(trace: Trace, node: Node, scope: Step, event: Event) -> Iterator[str]:
    """Point to the previous iteration, if it had the node and left it alone."""
    iteration = _iteration_of(trace, event, scope)
    if iteration is None or iteration.turn < 2 or iteration.parent is None:
        return
    siblings = trace.children(trace.step(iteration.parent))
    earlier = [s for s in siblings if s.loop == iteration.loop and s.id < iteration.id]
    if earlier and node.id in trace.before(earlier[-1], event.graph).nodes:
        yield (
            f"It waited until {iteration.name} for its first change. To see why "
            f"{earlier[-1].name} left it alone, ask with --by {earlier[-1].id}."
        )


def _rewritten_later(trace: Trace, node: Node, scope: Step, step: Step) -> Iterator[str]:
    """Say which later iteration rewrote the node, and what happened next to it until then."""
    later = (e for e in events(trace, node.id) if scope.span[1] <= e.position < step.span[1])
    event = next((each for each in later if not _is_side_effect(each)), None)
    if event is None:
        return
    iteration = _iteration_of(trace, event, scope)
    when = iteration.name if iteration else "the pass"
    yield f"Later, {when} {event.event} the node, in step {event.step.id}."
    graph = trace.before(scope, event.graph)
    if node.id not in graph.nodes:
        return
    sources = graph.nodes[node.id].inputs
    near = {*sources, *(user for each in (node.id, *sources) for user in graph.users.get(each, ()))}
    edits = (
        each
        for other in near - {node.id}
        for each in events(trace, other)
        if scope.span[0] <= each.position < event.step.span[0] and not _is_side_effect(each)
    )
    if last := max(edits, key=lambda each: each.position, default=None):
        yield f"Before that, step {last.step.id} {last.event} its neighbour {last.node.name}."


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
    if not (before and after) or event.step.current_node == after.id or before.call != after.call:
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
