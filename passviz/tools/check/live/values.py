"""Runs one graph after each step that changes it, and holds each run against the one before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from passviz.capture.observer import LiveStep
from passviz.interpret.closeness import Difference, Tolerance
from passviz.interpret.divergence import ValueDivergence, find_divergence, precision
from passviz.interpret.frozen import FrozenGraph
from passviz.interpret.inputs import fits, inputs_for
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import step_text
from passviz.tools.check.live.unrunnable import unrunnable_finding
from passviz.trace import Finding
from passviz.trace.coverage import Coverage
from passviz.trace.finding import Severity
from passviz.trace.writer import TraceWriter

# In decibels.
_POOR_SQNR = 10.0
_APPROXIMATION_SQNR = 50.0  # backends replace some functions by polynomials, on purpose


@dataclass
class _WrongValues:
    steps: list[LiveStep]  # several where those before the last could not be run
    divergence: ValueDivergence
    good: Replay | None  # the run before it; kept only for the first, which a later step may undo
    is_slight: bool
    undone_by: LiveStep | None = None


class ValueCheck:
    """Runs one graph after each step, and reports the steps that change its results."""

    def __init__(
        self,
        name: str,
        first: FrozenGraph,
        inputs: Sequence[Any],
        tolerance: Tolerance,
        writer: TraceWriter,
    ) -> None:
        self.name, self.first, self.inputs = name, first, inputs
        self.last: Replay | None = None
        self.eager: Replay | None = None  # the first run, or the first after quantization
        self.loss: Difference | None = None  # quantization's own
        self.stuck: tuple[LiveStep, OpFailed] | None = (
            None  # the step after which it stopped running
        )
        self._tolerance = replace(tolerance, adapts=semantics_of(first).adapts_results)
        self._writer = writer
        self._faults: list[_WrongValues] = []
        self._unrun: list[LiveStep] = []  # the changing steps since the last run
        self._why_unrun = ""
        try:
            self.last = self.eager = replay(first, inputs, first)
        except (OpFailed, NotComparable) as reason:
            self._why_unrun = str(reason)
        self._has_run = self.last is not None

    @property
    def is_wrong(self) -> bool:
        return any(not (fault.undone_by or fault.is_slight) for fault in self._faults)

    def graph_changes(self, step: LiveStep, plan: FrozenGraph | None) -> None:
        try:
            if plan is None:
                raise NotComparable("the graph is invalid")
            self._follow_inputs(step, plan)
            run = replay(plan, self.inputs, self.first)
        except (OpFailed, NotComparable) as reason:
            if isinstance(reason, OpFailed) and self.last and not self._unrun:
                self.stuck = (step, reason)
            self._unrun.append(step)
            self._why_unrun = self._why_unrun or str(reason)
            return
        steps = [*self._unrun, step]
        self._note_unrun()
        before, self.last, self.stuck = self.last, run, None
        self._has_run = True
        if before is None:
            return
        if _quantizes(step, before.plan, plan):
            self._report_loss(step, before, run)
        elif found := find_divergence(before, run, self._tolerance, self.first):
            self._judge(steps, found, before, run)

    def finish(self, crashed: bool) -> None:
        for fault in self._faults:
            self._writer.finding(_finding(fault))
        if self.stuck and (crashed or not self.stuck[0].is_shipped):
            self._writer.finding(unrunnable_finding(*self.stuck, self.first))
        self._note_unrun()

    def _follow_inputs(self, step: LiveStep, plan: FrozenGraph) -> None:
        pairs = zip(self.inputs, plan.inputs, strict=False)
        if len(self.inputs) == len(plan.inputs) and not all(fits(*pair) for pair in pairs):
            self._not_comparable([step.name], "it changes the dtype or shape of an input")
            self.inputs, self.last, self.eager = inputs_for(plan, {}), None, None

    def _judge(
        self, steps: list[LiveStep], found: ValueDivergence, before: Replay, run: Replay
    ) -> None:
        step = steps[-1]
        earlier = next((f for f in self._faults if f.good and f.undone_by is None), None)
        if (
            earlier
            and earlier.good
            and not find_divergence(earlier.good, run, self._tolerance, self.first)
        ):
            for fault in self._faults:
                fault.undone_by, fault.good = fault.undone_by or step, None
        elif found.is_rounding:
            message = (
                f"{step_text(step)} changes only rounding, which later ops amplify: "
                f"in {found.result}, {found.gap}."
            )
            self._writer.finding(Finding("numerics", "note", message, step.id))
        elif excuse := semantics_of(run.plan).excuse(step, before.plan):
            self._not_comparable([step.name], excuse)
        else:
            slight = step.is_shipped and self._is_approximation(found.gap, before)
            self._faults.append(_WrongValues(steps, found, None if earlier else before, slight))

    def _is_approximation(self, gap: Difference, before: Replay) -> bool:
        by_dtype = self._tolerance.atol is None and self._tolerance.rtol is None
        close = gap.is_finite and gap.sqnr >= _APPROXIMATION_SQNR
        return by_dtype and close and precision(before) != torch.float64

    def _report_loss(self, step: LiveStep, before: Replay, run: Replay) -> None:
        found = find_divergence(before, run, Tolerance(), self.first)
        self.eager = run
        if found:
            self.loss = found.gap
            severity: Severity = "warning" if found.gap.sqnr < _POOR_SQNR else "note"
            message = f"Quantization's own loss, which is no pass's fault: {found.gap}."
            self._writer.finding(Finding("numerics", severity, message, step.id))

    def _note_unrun(self) -> None:
        # Between partitioning and delegation the weights are out of reach, and no pass runs.
        if self._why_unrun and {step.kind for step in self._unrun} != {"between"}:
            names = ["its start"] * (not self._has_run) + [step.name for step in self._unrun]
            self._not_comparable(names, self._why_unrun)
        self._unrun, self._why_unrun = [], ""

    def _not_comparable(self, steps: list[str], why: str) -> None:
        self._writer.coverage(Coverage("values", "skipped", why, self.name, tuple(steps)))


def is_quantized(plan: FrozenGraph) -> bool:
    return any(op.dequantizes or op.quantizes for op in plan.walk())


def _quantizes(step: LiveStep, before: FrozenGraph, after: FrozenGraph) -> bool:
    if before.backend or not is_quantized(after):
        return False
    if not is_quantized(before):
        return True
    # Observers stand for their operands, and may be converted in several steps.
    observers = [sum(op.kind == "call_module" for op in plan.walk()) for plan in (before, after)]
    return step.stage == "quantize" and observers[1] < observers[0]


def _finding(fault: _WrongValues) -> Finding:
    step, found = fault.steps[-1], fault.divergence
    alone = len(fault.steps) == 1
    who = step_text(step) if alone else f"A step from {fault.steps[0].name} to {step.name}"
    lines = [f"{who} changes {found.result}: {found.gap}."]
    if found.op:
        detail = f": {found.op_gap}" if found.op_gap and found.op_gap != found.gap else ""
        lines.append(f"The values first part at {found.op.label}{detail}.")
    if not alone:
        lines.append("The graphs between them do not run, so it cannot be told which.")
    if fault.is_slight:
        lines.append("That is little enough to be an approximation. --rtol sets a firm limit.")
    if fault.undone_by:
        lines.append(f"They are right again after {fault.undone_by.name}.")
    return Finding(
        "numerics",
        "note" if fault.undone_by else "warning" if fault.is_slight else "error",
        "\n".join(lines),
        step.id,
        step.culprit if alone else None,
        found.op.id if found.op else None,
    )
