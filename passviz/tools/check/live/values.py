"""Runs one graph after each step that changes it, and holds each run against the one before."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from passviz.capture.observer import LiveStep
from passviz.capture.snapshots.calls import describe_origin
from passviz.interpret.closeness import Difference, Tolerance
from passviz.interpret.divergence import ValueDivergence, find_divergence, precision
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.inputs import fits, inputs_for, is_in_range
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import step_text
from passviz.tools.check.live.cases import InputCase
from passviz.tools.check.live.loss import loss_finding
from passviz.trace import Finding, Origin

_APPROXIMATION_SQNR = 50.0  # in decibels; backends replace some functions by polynomials


@dataclass
class WrongValues:
    """A step that changed a graph's results."""

    steps: list[LiveStep]  # several where those before the last could not be run
    divergence: ValueDivergence
    good: Replay | None  # the run before it; kept only for the first, which a later step may undo
    is_slight: bool
    dropped: Op | None  # an op that the step removed, and that did more than give a value
    undone_by: LiveStep | None = None

    @property
    def is_error(self) -> bool:
        return not (self.undone_by or self.is_slight)

    def finding(self, case: InputCase, lines_of: Mapping[int | None, str]) -> Finding:
        step, found, dropped = self.steps[-1], self.divergence, self.dropped
        alone = len(self.steps) == 1
        who = step_text(step) if alone else f"A step from {self.steps[0].name} to {step.name}"
        lines = [f"{who} changes {found.result}{case.label and ' '}{case.label}: {found.gap}."]
        if dropped:
            source = describe_origin(dropped.meta, Origin(), None).source
            source = source or lines_of.get(dropped.id, "")
            effect = "draws random numbers" if dropped.may_draw and dropped.overload else ""
            effect = effect or f"writes to {dropped.inputs[0].name} in place"
            lines.append(f"It drops {dropped.name}, which {effect}{source and ': '}{source or '.'}")
        elif found.op:
            detail = f": {found.op_gap}" if found.op_gap and found.op_gap != found.gap else ""
            lines.append(f"The values first part at {found.op.label}{detail}.")
        if not alone:
            lines.append("The graphs between them do not run, so it cannot be told which.")
        if self.is_slight:
            lines.append("That is little enough to be an approximation. --rtol sets a firm limit.")
        if self.undone_by:
            lines.append(f"They are right again after {self.undone_by.name}.")
        op = dropped or found.op
        return Finding(
            "numerics",
            "note" if self.undone_by else "warning" if self.is_slight else "error",
            "\n".join(lines),
            step.id,
            step.culprit if alone else None,
            op.id if op else None,
        )


class ValueCheck:
    """Runs one graph on one case after each step, and keeps the steps that change its results."""

    def __init__(self, first: FrozenGraph, case: InputCase, tolerance: Tolerance) -> None:
        self.first, self.case = first, case
        self.last: Replay | None = None
        self.eager: Replay | None = None  # the first run, or the first after quantization
        self.loss: Difference | None = None  # quantization's own
        self.stuck: tuple[LiveStep, OpFailed] | None = None  # after which it stopped running
        self.faults: list[WrongValues] = []
        self.remarks: list[Finding] = []  # on rounding, and on quantization's loss
        self.gaps: list[tuple[list[LiveStep | None], str]] = []  # None stands for the start
        self.compared = 0  # steps
        self.is_retired = False  # the graph has ceased to take inputs of the case's sizes
        self._tolerance = replace(tolerance, adapts=semantics_of(first).adapts_results)
        self._unrun: list[LiveStep] = []  # the changing steps since the last run
        self._why_unrun = ""
        try:
            self.last = self.eager = replay(first, case.inputs, first, state=case.state)
        except (OpFailed, NotComparable) as reason:
            self._why_unrun = str(reason)
        self._has_run = self.last is not None

    def graph_changes(self, step: LiveStep, plan: FrozenGraph | None) -> None:
        if plan:
            self._follow_inputs(step, plan)
        if self.is_retired:
            return
        try:
            if plan is None:
                raise NotComparable("the graph is invalid")
            draws = self.last.draws if self.last else None
            run = replay(plan, self.case.inputs, self.first, None, self.case.state, draws)
        except (OpFailed, NotComparable) as reason:
            if isinstance(reason, OpFailed) and self.last and not self._unrun:
                self.stuck = (step, reason)
            self._unrun.append(step)
            self._why_unrun = self._why_unrun or str(reason)
            return
        steps, before = [*self._unrun, step], self.last
        if before is None and self._why_unrun:
            self._unrun.append(step)  # its result runs, but there is nothing to hold it against
        self.close_gap()
        self.last, self.stuck, self._has_run = run, None, True
        if before is None:
            return
        if _quantizes(step, before.plan, plan):
            self._note_loss(step, before, run)
        elif found := find_divergence(before, run, self._tolerance, self.first):
            self._judge(steps, found, before, run)
        else:
            self.compared += 1

    def close_gap(self) -> None:
        # Between partitioning and delegation the weights are out of reach, and no pass runs.
        harmless = self._has_run and {step.kind for step in self._unrun} == {"between"}
        if self._why_unrun and not harmless:
            self.gaps.append(([*[None] * (not self._has_run), *self._unrun], self._why_unrun))
        self._unrun, self._why_unrun = [], ""

    def _follow_inputs(self, step: LiveStep, plan: FrozenGraph) -> None:
        if len(self.case.inputs) != len(plan.inputs):
            return
        pairs = list(zip(self.case.inputs, plan.inputs, strict=True))
        fitting = all(fits(*pair) for pair in pairs)
        if self.case.label:
            self.is_retired |= not (fitting and all(is_in_range(*pair) for pair in pairs))
        elif not fitting:
            self.gaps.append(([step], "it changes the dtype or shape of an input"))
            self.case, self.last, self.eager = InputCase(inputs_for(plan, {})), None, None

    def _judge(
        self, steps: list[LiveStep], found: ValueDivergence, before: Replay, run: Replay
    ) -> None:
        step = steps[-1]
        earlier = next((f for f in self.faults if f.good and f.undone_by is None), None)
        good = earlier.good if earlier else None
        if good and not find_divergence(good, run, self._tolerance, self.first):
            for fault in self.faults:
                fault.undone_by, fault.good = fault.undone_by or step, None
        elif found.is_rounding:
            message = (
                f"{step_text(step)} changes only rounding, which later ops amplify: "
                f"in {found.result}, {found.gap}."
            )
            self.remarks.append(Finding("numerics", "note", message, step.id))
        elif why := semantics_of(run.plan).excuse(step, before.plan) or _redraws(
            before, run, found
        ):
            self.gaps.append(([step], why))
            return
        else:
            slight = step.is_shipped and self._is_approximation(found.gap, before)
            dropped = _dropped(before, run)
            self.faults.append(WrongValues(steps, found, None if good else before, slight, dropped))
        self.compared += 1

    def _is_approximation(self, gap: Difference, before: Replay) -> bool:
        by_dtype = self._tolerance.atol is None and self._tolerance.rtol is None
        close = gap.is_finite and gap.sqnr >= _APPROXIMATION_SQNR
        return by_dtype and close and precision(before) != torch.float64

    def _note_loss(self, step: LiveStep, before: Replay, run: Replay) -> None:
        self.eager = run
        if found := find_divergence(before, run, Tolerance(), self.first):
            self.loss = found.gap
            self.remarks.append(loss_finding(before, run, found.gap, step.id))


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


def _redraws(before: Replay, after: Replay, found: ValueDivergence) -> str | None:
    """Another op may turn one seed into other numbers, and be just as right."""
    old = {(op.operator or op.target, seed) for op, seed in before.draws.items()}
    for op, seed in after.draws.items():
        is_new = (op.operator or op.target, seed) not in old
        if is_new or (op is found.op and all(op.id != was.id for was in before.draws)):
            return f"{op.label} draws its random numbers in another way" if old else None
    return None


def _dropped(before: Replay, after: Replay) -> Op | None:
    """Only where nothing took its place, as a functional twin would."""
    kept, old = ({op.id for op in run.plan.walk()} for run in (after, before))
    gone = [op for op in before.plan.walk() if op.id not in kept]
    if len(after.draws) < len(before.draws):
        return next((op for op in gone if op in before.draws), None)
    return None if kept - old else next((op for op in gone if op.inputs and op.is_in_place), None)
