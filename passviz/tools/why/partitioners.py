"""Explains why a node was not delegated, from the decisions that `delegation` records."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from passviz.analysis.subgraphs import graph_path
from passviz.tools.delegation import (
    Decisions,
    NodeRefusal,
    attributed,
    deciding,
    earlier_step,
    earlier_text,
    is_traced,
    partition_stages,
    refusal_text,
)
from passviz.tools.why.absence import absent, main_ops, removal, replacements
from passviz.tools.why.lookup import input_graphs, partitions_of
from passviz.tools.why.result import Answer, Question, Replacement, Verdict
from passviz.trace import GraphInfo, Node, Step, Trace
from passviz.trace.conditions import RefusalKind

_VERDICTS: dict[RefusalKind, Verdict] = {
    "declined": "declined",
    "untagged": "declined",
    "no-config": "no-config",
    "no-pattern": "mismatch",
    "in-branch": "in-branch",
    "not-looked-at": "not-looked-at",
}
_KINDS_SHOWN = 6


class PartitionerAnswers:
    """Explains the partitioners' decisions about the nodes of one method."""

    def __init__(self, trace: Trace, method: GraphInfo) -> None:
        self._trace, self._method = trace, method
        self._stages = partition_stages(trace, method.id)
        self._partitions = partitions_of(trace, method)
        self._decisions = Decisions(trace, method.id)

    def examine(self, node: Node) -> Answer | Question:
        trace = self._trace
        if node.id in self._partitions:
            return self._delegated(node)
        if not self._stages:
            return self._no_partitioner()
        for stage in self._stages:
            for graph in input_graphs(trace, stage, self._method.id):
                if given := graph.nodes.get(node.id):
                    return (
                        self._examine_op(given, stage)
                        if given.is_call
                        else self._examine_value(given)
                    )
        return self._examine_absent(node)

    def _no_partitioner(self) -> Answer:
        trace = self._trace
        if any(step.kind == "stage" and step.name == "partition" for step in trace.steps):
            why = f"none was set for {self._method.name}"
        elif trace.outcome and trace.outcome.status == "done":
            why = "this lowering has none"
        else:
            why = "the lowering ended before partitioning"
        return Answer(
            "no-partitioner", f"No partitioner ran: {why}. To ask about a pass, add --by PASS."
        )

    def _delegated(self, node: Node) -> Answer:
        info = self._partitions[node.id]
        backend = f" ({info.backend})" if info.backend else ""
        reason = f"It was delegated to {graph_path(self._trace, info.id)}{backend}."
        earlier = self._decisions.refusals.get(node.id, ())
        return Answer(
            "delegated", reason, partitioners=tuple(_refusal_answer(r, node) for r in earlier)
        )

    def _examine_op(self, node: Node, stage: Step) -> Answer | Question:
        trace, decisions = self._trace, self._decisions
        if not is_traced(trace):
            last_step = self._stages[-1].id + len(trace.descendants(self._stages[-1]))
            return Question(node.id, node.name, last_step=last_step, target=node.target)
        answers = tuple(_refusal_answer(each, node) for each in decisions.refusals.get(node.id, ()))
        if not answers:
            if stage.status == "failed" or not stage.finished:
                return Answer("unknown", "The lowering ended before the partitioner had decided.")
            return Answer("unknown", "passviz did not see any partitioner reject it.")
        earlier = earlier_step(trace, node, self._method.id, stage.span[0], decisions)
        best = _refusal_answer(deciding(decisions.refusals[node.id]), node)
        reason = "\n".join(attributed(each.label, each.reason) for each in answers)
        return replace(
            best,
            reason=reason if len(answers) > 1 else best.reason,
            details=(earlier_text(earlier),) if earlier else (),
            partitioners=answers,
        )

    def _examine_value(self, node: Node) -> Answer:
        trace = self._trace
        for info in dict.fromkeys(self._partitions.values()) if node.is_weight else ():
            first = trace.histories[info.id].first
            if any(each.is_weight and node.id in (each.id, *each.parents) for each in first):
                return Answer(
                    "delegated", f"This weight was moved into {graph_path(trace, info.id)}."
                )
        reason = (
            f"Only operators are delegated, and this node's op is {node.op}. "
            "Ask about an operator next to it."
        )
        return Answer("not-looked-at", reason)

    def _examine_absent(self, node: Node) -> Answer | Question:
        """Explain a node that no partitioner saw. For a decomposed op, explain its main ops."""
        trace, stage = self._trace, self._stages[0]
        given = input_graphs(trace, stage, self._method.id)
        answer = absent(trace, node, stage, "The partitioner", given)
        made = replacements(trace, node, given) if removal(trace, node, stage) else []
        left = [each for each in made if each.id not in self._partitions]
        main = main_ops(made)
        # If the main ops are delegated, the few helper ops do not justify a re-run.
        if not is_traced(trace) and any(each in left for each in main):
            return Question(node.id, node.name, target=node.target)
        parts = [
            Replacement(each.id, each.name, each.target, found)
            for each in main
            if isinstance(found := self.examine(each), Answer)
        ]
        answer = replace(answer, replacements=tuple(parts))
        if refused := next((p.answer for p in parts if p.answer.verdict != "delegated"), None):
            answer = replace(answer, at=refused.at, conditions=refused.conditions, by=refused.by)
            answer = replace(answer, details=refused.details)
        lines = [answer.reason, *(f"{part.name}: {part.answer.reason}" for part in parts)]
        if others := [each for each in left if each not in main]:
            lines.append(_others_left(others))
        return replace(answer, reason="\n".join(lines))


def _refusal_answer(found: NodeRefusal, node: Node) -> Answer:
    name, label, refusal = found
    reason = refusal_text(name, refusal, node.target)
    verdict = _VERDICTS.get(refusal.kind, "unknown")
    return Answer(verdict, reason, refusal.at, refusal.conditions, by=name, label=label)


def _others_left(ops: list[Node]) -> str:
    counts = Counter(each.target for each in ops)
    kinds = [f"{count} × {target}" for target, count in counts.most_common(_KINDS_SHOWN)]
    listed = ", ".join([*kinds, *["…"] * (len(counts) > _KINDS_SHOWN)])
    return (
        f"Its other ops include {len(ops):,} on the CPU: {listed}. "
        "`passviz delegation` gives the reasons."
    )
