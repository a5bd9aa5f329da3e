"""The last check: the finished program, on ExecuTorch's runtime, against eager."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passviz.probe.numerics.replays import Replays
from passviz.probe.numerics.stuck import stuck_finding
from passviz.probe.plan import Delegate, Op, Plan
from passviz.probe.replay.meaning import NotComparable
from passviz.probe.replay.meanings import meaning_of
from passviz.probe.replay.run import Run, Stuck
from passviz.probe.runtime.delegates import find_bad_delegate
from passviz.probe.runtime.execution import Judge, Unavailable, execute
from passviz.probe.runtime.isolation import ChildFailed, ChildTimedOut
from passviz.probe.runtime.state import Stateful
from passviz.trace import Finding
from passviz.trace.coverage import FAILS, NOT_CHECKED, RUNTIME_AGREES
from passviz.trace.writer import TraceWriter

_STARTS_AT_ZERO = (
    "The runtime starts mutable buffers at zero, and not at their saved values, so its results "
    "differ from eager's. No pass is at fault.\n"
    "To keep the values, give ExecutorchBackendConfig an InitializedMutableBufferPass."
)


@dataclass(frozen=True)
class RuntimeCheck:
    method: Replays
    partitions: Sequence[Replays]
    final: Plan
    stateful: Stateful | None
    output_count: int
    judge: Judge
    narrows: bool
    writer: TraceWriter

    def run(self, pte: bytes) -> None:
        try:
            symptom = self._symptom(pte)
        except (Unavailable, ChildTimedOut, NotComparable, Stuck) as reason:
            self.writer.note(f"{NOT_CHECKED}the finished program: {reason}")
            return
        if symptom is None:
            self.writer.note(RUNTIME_AGREES)
        else:
            self._explain(symptom)

    def _symptom(self, pte: bytes) -> str | None:
        eager, stateful, ops = self.method.eager, self.stateful, list(self.final.walk())
        if eager is None:
            raise NotComparable("there are no values of eager's to hold it against")
        expected = stateful.two_calls(eager.inputs) if stateful else [eager]
        backends = {op.held.module.backend_id for op in ops if isinstance(op.held, Delegate)}
        # A missing ATen kernel is the program's problem; others are linked in by their users.
        custom = {_kernel(op) for op in ops if op.outs and not op.operator.startswith("aten::")}
        try:
            calls = execute(pte, eager, len(expected), backends, custom)
        except ChildTimedOut:
            raise
        except ChildFailed as failure:
            return f"{FAILS}{failure}"
        difference = self._difference(expected, calls)
        if difference and stateful and any(op.held.any() for op in stateful.buffers.values()):
            difference = self._difference(stateful.two_calls(eager.inputs, from_zero=True), calls)
            if difference is None:
                self.writer.finding(Finding("runtime", "warning", _STARTS_AT_ZERO))
        return difference and f"differs from eager: {difference}."

    def _difference(self, expected: list[Run], calls: list[list[Any]]) -> str | None:
        for number, (eager, outputs) in enumerate(zip(expected, calls, strict=True)):
            if found := self.judge.difference(eager, outputs, self.output_count):
                return f"on its second call, {found}" if number else found
        return None

    def _explain(self, symptom: str) -> None:
        message = f"On ExecuTorch's runtime, the finished program {symptom}"
        graphs = [self.method, *self.partitions]
        stuck = [g for g in graphs if g.stuck and meaning_of(g.first).is_complete]
        for graph in stuck:
            assert graph.stuck is not None
            self.writer.finding(stuck_finding(*graph.stuck, graph.first, proven=True))
        if stuck or any(graph.is_wrong for graph in graphs):
            self.writer.finding(Finding("runtime", "note", message))
            return
        last = self.method.last
        fails = symptom.startswith(FAILS)
        bad = find_bad_delegate(last, self.judge, fails) if last and self.narrows else None
        if bad is None:
            self.writer.finding(Finding("runtime", "error", message))
            return
        names = [op.name for op in bad.delegate.plan.ops]
        partition = next((p for p in self.partitions if _names(p.first) == names), None)
        which = f" of {partition.name}" if partition else ""
        lines = [
            message,
            f"The {bad.delegate.module.backend_id} delegate{which} is wrong by itself"
            + (f", first at {bad.op.label}." if bad.op else f": {bad.symptom}."),
        ]
        ids = {op.name: op.id for op in partition.first.ops} if partition else {}
        node = ids.get(bad.op.name) if bad.op else None
        self.writer.finding(Finding("runtime", "error", "\n".join(lines), node=node or bad.call.id))


def _names(plan: Plan) -> list[str]:
    return [op.name for op in plan.ops]


def _kernel(op: Op) -> str:
    assert op.overload is not None
    return f"{op.operator}.{op.overload._schema.overload_name}".removesuffix(".")
