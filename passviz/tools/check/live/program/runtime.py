"""Runs the finished program on ExecuTorch's runtime, and compares each call with eager mode."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import Any

import torch
from msgspec.structs import replace

from passviz.capture.observer import LiveProgram
from passviz.interpret.frozen import Delegate, Op
from passviz.interpret.isolation import ChildFailed, ChildTimedOut
from passviz.interpret.replay import OpFailed, Replay
from passviz.interpret.semantics.base import NotComparable
from passviz.tools.check.compared import Compared
from passviz.tools.check.live.program.calls import PlannedCall, planned_calls, start_findings
from passviz.tools.check.live.program.child import RuntimeCall, RuntimeProgram
from passviz.tools.check.live.program.delegates import find_bad_delegate
from passviz.tools.check.live.program.emitted import EmittedMethod
from passviz.tools.check.live.program.execution import (
    OutputComparison,
    Unavailable,
    execute,
    runtime_inputs,
)
from passviz.tools.check.live.program.interface import shortened, with_interfaces
from passviz.tools.check.live.program.kernels import find_bad_kernel, kernel_text
from passviz.tools.check.live.value_faults import model_line_text
from passviz.trace import Finding
from passviz.trace.coverage import Coverage, State
from passviz.trace.writer import TraceWriter

_PROGRAM = "On ExecuTorch's runtime, the finished program"


@dataclass(frozen=True)
class RuntimeCheck:
    """The check of one method of a finished program, or of several that share a buffer."""

    program: LiveProgram
    methods: Sequence[EmittedMethod]
    is_explained: bool  # a fault that would make it wrong has been reported
    narrows: bool
    writer: TraceWriter

    def run(self) -> None:
        try:
            calls = planned_calls(self.methods)
            symptom = self._symptom(calls)
        except (Unavailable, ChildTimedOut, NotComparable, OpFailed) as reason:
            for method in self.methods:
                self.writer.coverage(Coverage("runtime", "skipped", str(reason), method.label))
            return
        for finding in start_findings(calls):
            self.writer.finding(finding)
        if symptom:
            self._explain(*symptom)
            return
        for method in self.methods:
            own = [call for call in calls if call.method is method]
            labels = tuple(call.label for call in own)
            self.writer.result(Compared("runtime", method.check.info.id, labels))
            check, why = method.check, ""
            if drawn := sorted({name for call in own for name in _drawn(call).values()}):
                why = f"it runs, but draws its own random numbers for {', '.join(drawn)}"
            span = (own[0].values.since, check.last_step + 1) if own else None
            state: State = "skipped" if why else "ran"
            link = Coverage(
                "runtime", state, why, method.label, (), check.graph_ids, None if why else span
            )
            self.writer.coverage(link)

    def _symptom(self, calls: list[PlannedCall]) -> tuple[Finding, PlannedCall] | None:
        program, made = self._runnable(), list(_runtime_calls(calls))
        try:
            results = execute(program, made)
        except ChildTimedOut:
            raise
        except ChildFailed as failure:
            call = calls[_first_to_fail(program, made)]
            message = f"{_PROGRAM} fails{call.label and ' '}{call.label}: {failure}"
            error = str(failure).partition("\n")[0]
            return Finding("runtime", "error", message, symptom="fails", error=error), call
        state: dict[str, Any] = {}
        for call, outputs in zip(calls, results, strict=True):
            state = state if call.follows else dict(call.case.state)
            eager, count = call.eager(state), len(call.method.plan.outputs)
            buffers = dict(zip(call.buffers, outputs[count:], strict=True))
            if found := _difference(call, eager, outputs[:count], buffers, state):
                message = f"{_PROGRAM} differs from eager{call.label and ' '}{call.label}: {found}."
                return Finding("runtime", "error", message, symptom="differs"), call
            # Continuing from the runtime's own state keeps rounding errors from accumulating.
            state = {**state, **eager.new_state, **buffers}
        return None

    def _runnable(self, probes: Sequence[int] = ()) -> RuntimeProgram:
        """Return the program, with its buffers and the values at `probes` as further outputs."""
        data = list(self.program.manager._tensor_data.values())
        if len(data) > 1:
            raise Unavailable(f"its data is in {len(data)} .ptd files, and the bindings take one")
        interfaces = {}
        for method in self.methods:
            inputs = [value for value in method.plan.inputs if not method.is_text(value)]
            shown = [method.buffers[key].value for key in PlannedCall.buffers_of(method)]
            shown += probes
            if shown or inputs != method.plan.inputs:
                interfaces[method.index] = (inputs, [*method.plan.outputs, *shown])
        ops = [op for method in self.methods for op in _ops(method)]
        return RuntimeProgram(
            with_interfaces(self.program.pte, interfaces) if interfaces else self.program.pte,
            bytes(data[0]) if data else None,
            frozenset(op.held.module.backend_id for op in ops if isinstance(op.held, Delegate)),
            # A missing ATen kernel is the program's problem; others are linked in by their users.
            frozenset(
                _kernel(op) for op in ops if op.outs and not op.operator.startswith("aten::")
            ),
        )

    def _explain(self, symptom: Finding, call: PlannedCall) -> None:
        symptom = replace(symptom, graph=call.method.check.info.id)
        checks = [method.check for method in self.methods]
        graphs = [graph for c in checks for graph in (c.values, *c.partitions) if graph]
        stuck = [graph for graph in graphs if graph.blame_for_not_running()]
        known = stuck or self.is_explained or any(c.has_wrong_fake_kernel for c in checks)
        if known or any(graph.is_wrong for graph in graphs):
            self.writer.finding(replace(symptom, severity="note"))
            return
        last, fails = call.values.last, symptom.symptom == "fails"
        # A delegate that is run alone would lack the program's external data.
        narrows = self.narrows and not self.program.manager._tensor_data
        bad = find_bad_delegate(last, _comparison(call), fails) if last and narrows else None
        if bad is None:
            kernel = self._bad_kernel(call, fails) if self.narrows else None
            if kernel:
                text = kernel_text(kernel, fails) + model_line_text(kernel)
                symptom = replace(symptom, message=f"{symptom.message}\n{text}", node=kernel.id)
            self.writer.finding(symptom)
            return
        names = [op.name for op in bad.delegate.plan.ops]
        partitions = call.method.check.partitions
        partition = next((p for p in partitions if [op.name for op in p.first.ops] == names), None)
        which = f" of {partition.info.name}" if partition else ""
        lines = [
            symptom.message,
            f"The {bad.delegate.module.backend_id} delegate{which} is wrong by itself"
            + (
                f", first at {bad.op.label}.{model_line_text(bad.op)}"
                if bad.op
                else f": {bad.symptom}."
            ),
        ]
        ids = {op.name: op.id for op in partition.first.ops} if partition else {}
        node = ids.get(bad.op.name) if bad.op else None
        self.writer.finding(replace(symptom, message="\n".join(lines), node=node or bad.call.id))

    def _bad_kernel(self, call: PlannedCall, fails: bool) -> Op | None:
        method, check = call.method, call.values
        if not (check.last and check.is_current):
            return None
        alone = replace_fields(self, methods=[method])
        made = list(_runtime_calls([replace_fields(call, follows=False)], reset=True))

        def run_prefix(count: int, values: Sequence[int]) -> Sequence[Any]:
            program = alone._runnable(values)
            program = replace_fields(program, pte=shortened(program.pte, method.index, count))
            (outputs,) = execute(program, made)
            return outputs[len(outputs) - len(values) :]

        return find_bad_kernel(method.plan, check.last, run_prefix, _comparison(call), fails)


def _runtime_calls(calls: Sequence[PlannedCall], reset: bool = False) -> Iterator[RuntimeCall]:
    """Yield the calls. The runtime does not initialize buffers, so each is set to eager's value."""
    known: set[str] = set()
    for number, call in enumerate(calls):
        method, starts = call.method, call.reference.starts
        resets = (reset or number > 0) and not call.follows
        start = {
            len(method.plan.outputs) + position: starts[key]
            for position, key in enumerate(call.buffers)
            if resets or not (key in known or method.buffers[key].is_initialized)
        }
        known.update(call.buffers)
        inputs = zip(runtime_inputs(call.reference), method.plan.inputs, strict=False)
        # A string is baked into the graph, and its input is emitted as a string or as None.
        given = [None if isinstance(v, str) else v for v, i in inputs if not method.is_text(i)]
        yield RuntimeCall(method.name, given, start)


def _first_to_fail(program: RuntimeProgram, calls: Sequence[RuntimeCall]) -> int:
    for count in range(1, len(calls)):
        try:
            execute(program, calls[:count])
        except ChildFailed:
            return count - 1
    return len(calls) - 1


def _difference(
    call: PlannedCall,
    eager: Replay,
    outputs: Sequence[Any],
    buffers: Mapping[str, torch.Tensor],
    state: Mapping[str, Any],
) -> str | None:
    comparison, drawn = _comparison(call), _drawn(call)
    if found := comparison.difference(eager, outputs, call.output_count, drawn):
        return found
    expected: dict[Any, Any] = {**eager.starts, **state, **eager.written}
    for key, value in buffers.items():
        if key not in drawn and (gap := comparison.gap(eager, expected[key], value)):
            return f"in what it leaves in the buffer {key}, {gap}"
    return None


def _drawn(call: PlannedCall) -> dict[int | str, str]:
    """Return the outputs, by position, and the buffers, by name, that depend on random numbers."""
    last, count = call.values.last, call.output_count
    if not call.reference.draws:
        return {}
    plan = last.plan if last and last.draws else None
    reached = plan.downstream(last.draws) if plan and last else set()
    results = plan.outputs[len(plan.outputs) - count :] if plan else [None] * count
    found: dict[int | str, str] = {
        index: f"output {index}"
        for index, op in enumerate(results)
        if plan is None or (isinstance(op, Op) and op in reached)
    }
    updates = [plan.outputs[index] for index in plan.updates or ()] if plan else []
    if plan is None or reached.intersection(updates):
        found |= {key: f"the buffer {key}" for key in call.buffers}
    return found


def _comparison(call: PlannedCall) -> OutputComparison:
    loss = call.values.loss
    return OutputComparison(call.method.check.tolerance, loss.difference if loss else None)


def _ops(method: EmittedMethod) -> Iterator[Op]:
    return method.check.final.walk() if method.check.final else iter(())


def _kernel(op: Op) -> str:
    assert op.overload is not None
    return f"{op.operator}.{op.overload._schema.overload_name}".removesuffix(".")
