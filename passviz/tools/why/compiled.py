"""Answers questions about Inductor's patterns from a trace, or prepares one for a re-run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passviz.analysis.lineage import events
from passviz.tools.delegation import op_name
from passviz.tools.why.absence import replacements
from passviz.tools.why.lookup import Case, rewrites_of_patterns
from passviz.tools.why.result import Answer, Question, Verdict
from passviz.trace import GraphInfo, Node, Step, Trace

_OPS_SHOWN = 6
# AOTAutograd adds these around an op's real computation, and small patterns remove them again.
_LAYOUT_OPS = frozenset(
    {"view", "_unsafe_view", "expand", "clone", "permute", "alias", "squeeze", "unsqueeze"}
)


def examine_patterns(trace: Trace, case: Case, method: GraphInfo) -> Answer | Question:
    """Answer for the case's pattern or, if it names none, for the closest patterns."""
    stages = _stages_of_compile(trace, method)
    nodes = tuple(each.id for each in (case.node, *aten_ops(trace, case.node, method)))
    matching = _rewrites_matching(trace, nodes, stages)
    own = [step for step in matching if case.pattern in ("", step.pattern)]
    if failed := next((step for step in own if step.error), None):
        assert failed.error
        reason = f"{failed.pattern} matched it, and raised {failed.error.type}: "
        return _rewrite_answer(trace, failed, "declined", reason + failed.error.message)
    # A rewrite that only read the node, or replaced only some of its ops, is not the answer.
    taken = [step for step in own if case.pattern or _removes_all(trace, step, nodes[1:] or nodes)]
    if done := next((step for step in taken if step.status == "changed"), None):
        return _rewrite_answer(trace, done, "changed", _rewrite_text(done))
    if off := next((step for step in own if step.status == "skipped"), None):
        reason = f"{off.pattern} matched it, but was switched off: {off.skip_reason}."
        return _rewrite_answer(trace, off, "switched-off", reason)
    ids = {stage.id for stage in stages}
    passes = [s for s in trace.steps if s.kind == "pass" and s.graph in ids]
    if not passes:
        return Answer("unknown", "The compilation ended before any pass had run.")
    others = [_rewrite_text(step) for step in matching if step.status == "changed"]
    return Question(
        case.node.id,
        case.node.name,
        notes=tuple(dict.fromkeys([*others, *_removals(trace, nodes)])),
        last_step=passes[-1].id,
        nodes=nodes,
        pattern=case.pattern,
    )


def aten_ops(trace: Trace, node: Node, method: GraphInfo) -> list[Node]:
    """Return the joint graph's ATen ops for a pre-grad node, or nothing for any other node."""
    if method.role != "pre-grad":
        return []
    joint = [trace.histories[g.id].first for g in trace.graphs.values() if g.source == method.id]
    made = replacements(trace, node, joint)
    return [each for each in made if op_name(each) not in _LAYOUT_OPS] or made


def aten_ops_text(ops: Sequence[Node]) -> str:
    listed = ", ".join(f"{each.name} (node {each.id})" for each in ops[:_OPS_SHOWN])
    ending = ", …" if len(ops) > _OPS_SHOWN else "."
    return f"From the joint graph onwards, it is represented by {listed}{ending}"


def _rewrite_answer(trace: Trace, step: Step, verdict: Verdict, reason: str) -> Answer:
    run, at = trace.pass_of(step), step.error.at if step.error else step.at
    return Answer(verdict, reason, at, by=run.name if run else None, pattern=step.pattern)


def _stages_of_compile(trace: Trace, method: GraphInfo) -> list[GraphInfo]:
    def first(info: GraphInfo) -> int:
        info = trace.method_of_graph(info.id)
        return first(trace.graphs[info.source]) if info.source else info.id

    return [info for info in trace.graphs.values() if first(info) == first(method)]


def _rewrites_matching(
    trace: Trace, nodes: Sequence[int], stages: Sequence[GraphInfo]
) -> list[Step]:
    graphs = {stage.id for stage in stages}
    return [
        step
        for step in rewrites_of_patterns(trace)
        if step.graph in graphs and step.match and not set(nodes).isdisjoint(step.match.nodes)
    ]


def _removes_all(trace: Trace, step: Step, nodes: Sequence[int]) -> bool:
    run = trace.pass_of(step)
    # A required pass lowers whatever the patterns left, so it proves no match.
    if run and run.required:
        return False
    last = [event for node in nodes for event in events(trace, node) if event.event == "removed"]
    gone = {event.node.id for event in last if event.position < step.span[1]}
    return gone == set(nodes) and any(event.step.id == step.id for event in last)


def _removals(trace: Trace, nodes: Sequence[int]) -> Iterator[str]:
    for node in nodes:
        for event in events(trace, node):
            run = trace.pass_of(event.step)
            if event.event == "removed" and run and not event.step.pattern:
                yield f"{run.name} (step {run.id}) removed {event.node.name}."


def _rewrite_text(step: Step) -> str:
    return f"{step.pattern} matched this node and rewrote the graph in step {step.id}."
