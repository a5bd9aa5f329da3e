"""The last check: the finished program, on ExecuTorch's runtime, against eager."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from passviz.interpret.frozen import Delegate, FrozenGraph, Op
from passviz.interpret.isolation import ChildFailed, ChildTimedOut
from passviz.interpret.replay import OpFailed, Replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.tools.check.live.delegates import find_bad_delegate
from passviz.tools.check.live.execution import OutputComparison, Unavailable, execute
from passviz.tools.check.live.state import StatefulGraph
from passviz.tools.check.live.unrunnable import unrunnable_finding
from passviz.tools.check.live.values import ValueCheck
from passviz.trace import Finding
from passviz.trace.coverage import Coverage
from passviz.trace.writer import TraceWriter

_PROGRAM = "On ExecuTorch's runtime, the finished program"
_STARTS_AT_ZERO = (
    "The runtime starts mutable buffers at zero, and not at their saved values, so its results "
    "differ from eager's. No pass is at fault.\n"
    "To keep the values, give ExecutorchBackendConfig an InitializedMutableBufferPass."
)


@dataclass(frozen=True)
class RuntimeCheck:
    """The check of one method of a finished program."""

    name: str  # the method's, in the program
    graph: int
    method: ValueCheck
    partitions: Sequence[ValueCheck]
    final: FrozenGraph
    stateful: StatefulGraph | None
    output_count: int
    judge: OutputComparison
    narrows: bool
    writer: TraceWriter

    @property
    def _label(self) -> str:
        return "" if self.method.name == "forward" else self.method.name

    def run(self, pte: bytes) -> None:
        try:
            symptom = self._symptom(pte)
        except (Unavailable, ChildTimedOut, NotComparable, OpFailed) as reason:
            self.writer.coverage(Coverage("runtime", "skipped", str(reason), self._label))
            return
        if symptom is None:
            self.writer.coverage(Coverage("runtime", graph=self._label))
        else:
            self._explain(replace(symptom, graph=self.graph))

    def _symptom(self, pte: bytes) -> Finding | None:
        eager, stateful, ops = self.method.eager, self.stateful, list(self.final.walk())
        if eager is None:
            raise NotComparable("there are no values of eager's to hold it against")
        expected = stateful.two_calls(eager.inputs) if stateful else [eager]
        backends = {op.held.module.backend_id for op in ops if isinstance(op.held, Delegate)}
        # A missing ATen kernel is the program's problem; others are linked in by their users.
        custom = {_kernel(op) for op in ops if op.outs and not op.operator.startswith("aten::")}
        try:
            calls = execute(pte, eager, len(expected), backends, custom, self.name)
        except ChildTimedOut:
            raise
        except ChildFailed as failure:
            error = str(failure).partition("\n")[0]
            return Finding(
                "runtime", "error", f"{_PROGRAM} fails: {failure}", symptom="fails", error=error
            )
        difference = self._difference(expected, calls)
        if difference and stateful and any(op.held.any() for op in stateful.buffers.values()):
            difference = self._difference(stateful.two_calls(eager.inputs, from_zero=True), calls)
            if difference is None:
                self.writer.finding(
                    Finding("runtime", "warning", _STARTS_AT_ZERO, graph=self.graph)
                )
        message = f"{_PROGRAM} differs from eager: {difference}."
        return Finding("runtime", "error", message, symptom="differs") if difference else None

    def _difference(self, expected: list[Replay], calls: list[list[Any]]) -> str | None:
        for number, (eager, outputs) in enumerate(zip(expected, calls, strict=True)):
            if found := self.judge.difference(eager, outputs, self.output_count):
                return f"on its second call, {found}" if number else found
        return None

    def _explain(self, symptom: Finding) -> None:
        graphs = [self.method, *self.partitions]
        stuck = [g for g in graphs if g.stuck and semantics_of(g.first).is_complete]
        for graph in stuck:
            assert graph.stuck is not None
            self.writer.finding(unrunnable_finding(*graph.stuck, graph.first, proven=True))
        if stuck or any(graph.is_wrong for graph in graphs):
            self.writer.finding(replace(symptom, severity="note"))
            return
        last = self.method.last
        fails = symptom.symptom == "fails"
        bad = find_bad_delegate(last, self.judge, fails) if last and self.narrows else None
        if bad is None:
            self.writer.finding(symptom)
            return
        names = [op.name for op in bad.delegate.plan.ops]
        partition = next((p for p in self.partitions if _names(p.first) == names), None)
        which = f" of {partition.name}" if partition else ""
        lines = [
            symptom.message,
            f"The {bad.delegate.module.backend_id} delegate{which} is wrong by itself"
            + (f", first at {bad.op.label}." if bad.op else f": {bad.symptom}."),
        ]
        ids = {op.name: op.id for op in partition.first.ops} if partition else {}
        node = ids.get(bad.op.name) if bad.op else None
        self.writer.finding(replace(symptom, message="\n".join(lines), node=node or bad.call.id))


def _names(plan: FrozenGraph) -> list[str]:
    return [op.name for op in plan.ops]


def _kernel(op: Op) -> str:
    assert op.overload is not None
    return f"{op.operator}.{op.overload._schema.overload_name}".removesuffix(".")
