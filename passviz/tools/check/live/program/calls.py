"""Plans the calls of a finished program, and finds results that need a buffer's initial value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from passviz.interpret.cases import LATER_CALLS, InputCase
from passviz.interpret.closeness import Tolerance, gap
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.tools.check.live.program.emitted import EmittedMethod
from passviz.tools.check.live.program.execution import Unavailable
from passviz.tools.check.live.values import ValueCheck
from passviz.trace import Finding
from passviz.trace.finding import Severity

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class PlannedCall:
    """One call of one method, on one of the cases that its steps were checked on."""

    method: EmittedMethod
    values: ValueCheck
    label: str
    follows: bool  # it starts from the state that the call before it left

    @property
    def case(self) -> InputCase:
        return self.values.case

    @property
    def reference(self) -> Replay:
        assert self.values.eager
        return self.values.eager

    @property
    def output_count(self) -> int:
        count = self.method.check.output_count
        return len(self.values.first.outputs) if count is None else count

    @property
    def buffers(self) -> list[str]:
        return self.buffers_of(self.method)

    @staticmethod
    def buffers_of(method: EmittedMethod) -> list[str]:
        """Return the buffers that still have eager's dtype and shape, and so can be compared."""
        check = method.check
        eager = check.values.example.eager if check.values else None
        forms = [
            {key: (op.held.dtype, op.held.shape) for op, key in plan.buffers.items()}
            if plan
            else {}
            for plan in (eager and eager.plan, check.final)
        ]
        return [key for key in method.buffers if forms[0].get(key, ()) == forms[1].get(key)]

    def eager(self, state: Mapping[str, Any]) -> Replay:
        """Run the call in eager from a state. Buffers that it lacks have their saved values."""
        if not self.follows:
            return self.reference
        return replay(self.reference.plan, self.case.inputs, state=state)


def planned_calls(methods: Sequence[EmittedMethod]) -> list[PlannedCall]:
    """Return a sequence in which the methods take turns, and then each other case by itself."""
    sequences, others = [], []
    for method in methods:
        if method.check.values is None:
            raise Unavailable("it has no inputs")
        if method.unplanned:
            raise Unavailable(f"the buffer {min(method.unplanned)} has no planned memory")
        example, *more = method.check.values.checks
        if example.eager is None:
            raise NotComparable("there are no results from eager to compare it with")
        usable = [check for check in more if check.eager and _fits(check.case, method)]
        sequences.append([example, *(check for check in usable if check.case.follows)])
        # State that a delegate keeps cannot be reset for a case of its own.
        if example.eager.new_state.keys() <= set(PlannedCall.buffers_of(method)):
            apart = (check for check in usable if not check.case.follows)
            others += [PlannedCall(method, check, check.case.label, False) for check in apart]
    if len(methods) > 1:
        return [*_taking_turns(methods, sequences), *others]
    first = [PlannedCall(methods[0], c, c.case.label, c.case.follows) for c in sequences[0]]
    return [*first, *others]


def _taking_turns(
    methods: Sequence[EmittedMethod], sequences: Sequence[Sequence[ValueCheck]]
) -> Iterator[PlannedCall]:
    state: dict[str, Any] = {}
    last = ""
    for turn in range(len(LATER_CALLS) + 1):
        for method, checks in zip(methods, sequences, strict=True):
            label = last and f"on a call of {method.name} after {last}"
            call = PlannedCall(method, checks[turn % len(checks)], label, bool(last))
            try:
                eager = call.eager(state)
            except OpFailed:
                continue  # such as a cache that the others have filled
            shared = {key: eager.starts[key] for key in call.buffers}
            state, last = {**shared, **state, **eager.new_state}, method.name
            yield call


def _fits(case: InputCase, method: EmittedMethod) -> bool:
    """A size with no upper bound is planned for the example's at most."""
    return all(
        most is None or all(size <= limit for size, limit in zip(value.shape, most, strict=False))
        for value, most in zip(case.inputs, method.input_sizes(), strict=False)
    )


def start_findings(calls: Sequence[PlannedCall]) -> Iterator[Finding]:
    """Yield findings for results that need an initial value which the program does not hold."""
    saved = {
        key: call.reference.starts[key]
        for call in reversed(calls)
        if not call.case.state
        for key in call.buffers
        if not call.method.buffers[key].is_initialized
    }
    for is_zero in (False, True):
        keys = sorted(key for key, value in saved.items() if bool(value.any()) != is_zero)
        other = {key: _other_than(saved[key]) for key in keys}
        examples = (call for call in calls if keys and not call.case.label)
        if call := next((call for call in examples if _depends_on(call, other)), None):
            yield _start_finding(keys, is_zero, call)


def _other_than(value: torch.Tensor) -> torch.Tensor:
    if value.dtype == torch.bool:
        return ~value
    noise = torch.randint(1, 4, value.shape, generator=torch.Generator().manual_seed(0))
    return value + noise.to(value.dtype)


def _depends_on(call: PlannedCall, start: Mapping[str, torch.Tensor]) -> bool:
    eager, count = call.reference, call.output_count
    try:
        other = replay(eager.plan, eager.inputs, state=start)
    except OpFailed:
        return True
    was, now = (run.outputs[len(run.outputs) - count :] for run in (eager, other))
    return gap(was, now, Tolerance()) is not None


def _start_finding(keys: Sequence[str], is_zero: bool, call: PlannedCall) -> Finding:
    names = f"buffer{'s' * (len(keys) > 1)} {', '.join(keys[:_NAMES_SHOWN])}"
    names += f" and {len(keys) - _NAMES_SHOWN} more" * (len(keys) > _NAMES_SHOWN)
    if is_zero:
        trouble = (
            f"The results need the {names} to start at zero, which the runtime does not promise."
        )
    else:
        trouble = (
            f"The results need the initial value of the {names}, but the program does not "
            "hold it: the runtime leaves a mutable buffer uninitialized."
        )
    # The pass matches placeholders, whose names have no dots.
    patterns = [key.replace(".", "_").lower() for key in keys[:_NAMES_SHOWN]]
    message = (
        f"{trouble}\nNo pass is at fault. To store the initial state, give ExecutorchBackendConfig "
        f"passes=[InitializedMutableBufferPass({patterns})]."
    )
    graph = call.method.check.info.id
    severity: Severity = "note" if is_zero else "warning"
    return Finding("runtime", severity, message, graph=graph, symptom="undefined-start")
