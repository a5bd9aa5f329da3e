"""Why the partitioners left a node out, from the decisions that `delegation` records."""

from __future__ import annotations

from collections import Counter

from msgspec.structs import replace

from passviz.analysis.subgraphs import graph_path
from passviz.tools.delegation import (
    Decisions,
    NodeRefusal,
    earlier_step,
    earlier_text,
    is_traced,
    partition_stages,
    refusal_text,
)
from passviz.tools.why.absence import absent, removal, replacements, working_ops
from passviz.tools.why.lookup import graphs_given, partitions_of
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
    """Answers for the nodes of one method."""

    def __init__(self, trace: Trace, method: GraphInfo) -> None:
        self._trace, self._method = trace, method
        self._stages = partition_stages(trace, method.id)
        self._taken = partitions_of(trace, method)
        self._decisions = Decisions(trace, method.id)

    def examine(self, node: Node) -> Answer | Question:
        trace = self._trace
        if node.id in self._taken:
            return self._delegated(node)
        if not self._stages:
            return self._no_partitioner()
        for stage in self._stages:
            for graph in graphs_given(trace, stage, self._method.id):
                if given := graph.nodes.get(node.id):
                    return self._of_op(given, stage) if given.is_call else self._of_value(given)
        return self._of_absent(node)

    def _no_partitioner(self) -> Answer:
        trace = self._trace
        if any(step.kind == "stage" and step.name == "partition" for step in trace.steps):
            why = f"none was given {self._method.name}"
        elif trace.outcome and trace.outcome.status == "done":
            why = "this lowering has none"
        else:
            why = "the lowering ended before one could"
        return Answer("no-partitioner", f"No partitioner ran: {why}. --by PASS asks a pass.")

    def _delegated(self, node: Node) -> Answer:
        info = self._taken[node.id]
        backend = f" ({info.backend})" if info.backend else ""
        reason = f"It was delegated, in {graph_path(self._trace, info.id)}{backend}."
        earlier = self._decisions.refusals.get(node.id, ())
        return Answer("delegated", reason, partitioners=tuple(_said(r, node) for r in earlier))

    def _of_op(self, node: Node, stage: Step) -> Answer | Question:
        trace, decisions = self._trace, self._decisions
        if not is_traced(trace):
            last_step = self._stages[-1].id + len(trace.descendants(self._stages[-1]))
            return Question(node.id, node.name, last_step=last_step, target=node.target)
        said = tuple(_said(each, node) for each in decisions.refusals.get(node.id, ()))
        if not said:
            if stage.status == "failed" or not stage.finished:
                return Answer("unknown", "The lowering ended before the partitioner had decided.")
            return Answer("unknown", "No partitioner was seen to refuse it.")
        earlier = earlier_step(trace, node, self._method.id, stage.span[0], decisions)
        telling = max(reversed(said), key=lambda each: (each.verdict == "declined", bool(each.at)))
        reason = "\n".join(f"{each.label}: {each.reason}" for each in said)
        return replace(
            telling,
            reason=reason if len(said) > 1 else telling.reason,
            details=(earlier_text(earlier),) if earlier else (),
            partitioners=said,
        )

    def _of_value(self, node: Node) -> Answer:
        trace = self._trace
        for info in dict.fromkeys(self._taken.values()) if node.is_weight else ():
            first = trace.histories[info.id].first
            if any(each.is_weight and node.id in (each.id, *each.parents) for each in first):
                return Answer("delegated", f"This weight went into {graph_path(trace, info.id)}.")
        reason = f"Only operators are delegated, and its op is {node.op}. Ask about one next to it."
        return Answer("not-looked-at", reason)

    def _of_absent(self, node: Node) -> Answer | Question:
        """A decomposed op is answered for by the ops that do its work."""
        trace, stage = self._trace, self._stages[0]
        given = graphs_given(trace, stage, self._method.id)
        answer = absent(trace, node, stage, "The partitioner", given)
        made = replacements(trace, node, given) if removal(trace, node, stage) else []
        left = [each for each in made if each.id not in self._taken]
        working = working_ops(made)
        # Where the work is delegated, the few ops beside it are no cause to run again.
        if not is_traced(trace) and any(each in left for each in working):
            return Question(node.id, node.name, target=node.target)
        parts = [
            Replacement(each.id, each.name, each.target, found)
            for each in working
            if isinstance(found := self.examine(each), Answer)
        ]
        answer = replace(answer, replacements=tuple(parts))
        if refused := next((p.answer for p in parts if p.answer.verdict != "delegated"), None):
            answer = replace(answer, at=refused.at, conditions=refused.conditions, by=refused.by)
            answer = replace(answer, details=refused.details)
        lines = [answer.reason, *(f"{part.name}: {part.answer.reason}" for part in parts)]
        if others := [each for each in left if each not in working]:
            lines.append(_others_left(others))
        return replace(answer, reason="\n".join(lines))


def _said(found: NodeRefusal, node: Node) -> Answer:
    name, label, refusal = found
    reason = refusal_text(name, refusal, node.target)
    verdict = _VERDICTS.get(refusal.kind, "unknown")
    return Answer(verdict, reason, refusal.at, refusal.conditions, by=name, label=label)


def _others_left(ops: list[Node]) -> str:
    counts = Counter(each.target for each in ops)
    kinds = [f"{count} × {target}" for target, count in counts.most_common(_KINDS_SHOWN)]
    listed = ", ".join([*kinds, *["…"] * (len(counts) > _KINDS_SHOWN)])
    return f"Of the others, the CPU keeps {len(ops):,}: {listed}. `passviz delegation` says why."
