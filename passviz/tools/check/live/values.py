"""Runs one graph after each step that changes it, and compares each run with the one before."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from passviz.capture.observer import LiveStep
from passviz.interpret.cases import InputCase
from passviz.interpret.closeness import Tolerance
from passviz.interpret.comparison import Alias, Mismatch, aliases, find_mismatch, results
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.inputs import fits, inputs_for, is_in_range
from passviz.interpret.node_errors import node_errors
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.rewrite_search import Blame, RewriteSearch
from passviz.interpret.rewrites import Rewrites
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.text import step_text
from passviz.tools.check.live import intended
from passviz.tools.check.live.value_faults import Stuck, ValueFault
from passviz.trace import Finding

SLACK = 10.0  # widens the default tolerance for a comparison across many steps

_APPROXIMATION_SQNR = 50.0  # in decibels; backends replace some functions with polynomials


class Link(NamedTuple):
    """A comparison of the graph before some steps with the graph after them."""

    first: int
    last: int
    differs: bool = False
    why_not: str = ""  # why it was not checked
    steps: tuple[LiveStep | None, ...] = ()  # those not checked; None stands for the graph's start


class ValueCheck:
    """Follows one graph on one set of inputs, and keeps the steps that change its results.

    `eager` is the reference that the final result must match. It is the first run, until the
    results change on purpose, as they do in quantization or training.
    """

    def __init__(
        self,
        first: FrozenGraph,
        case: InputCase,
        tolerance: Tolerance,
        start: int = 0,  # the id of the first step that can change the graph
        source: ValueCheck | None = None,  # the check of the graph that this one was made from
    ) -> None:
        self.first, self.case = first, case
        self.tolerance = replace(tolerance, adapts=semantics_of(first).adapts_results)
        self.last: Replay | None = None
        self.eager: Replay | None = None
        self.since = start  # the id of the first step after `eager`
        self.loss: Mismatch | None = None  # the loss of quantization itself
        self.stuck: Stuck | None = None
        self.faults: list[ValueFault] = []
        self.remarks: list[Finding] = []  # on rounding, and on the loss of quantization
        self.links: list[Link] = []
        self.compared = 0  # steps
        self.is_retired = False  # the graph no longer takes these inputs
        self.eager_aliases: set[Alias] = set(source.eager_aliases if source else ())
        self._inherited: list[ValueFault] = source._all_faults if source else []
        self.next_step = start  # the id of the first step after `last`
        self._unrun: list[LiveStep | None] = []  # the changing steps since the last run
        self._why_unrun = ""
        self._refreshed: Replay | None = None
        self._modes = intended.modes(first)
        draws = source.last.draws if source and source.last else None
        try:
            self.last = self.eager = replay(first, case.of(first), first, None, case.state, draws)
        except (OpFailed, NotComparable) as reason:
            self._unrun, self._why_unrun = [None], str(reason)
        else:
            self.eager_aliases |= set() if source else aliases(self.last)

    @property
    def _all_faults(self) -> list[ValueFault]:
        return [*self._inherited, *self.faults]

    @property
    def has_error(self) -> bool:
        return any(fault.is_error for fault in self._all_faults)

    @property
    def is_current(self) -> bool:
        """Whether `last` is a run of the graph as it is now."""
        return self.last is not None and not self._unrun

    def refresh(self, plan: FrozenGraph | None = None) -> None:
        """Run the graph again, since something other than a finished step has changed it."""
        if self.last:
            with suppress(OpFailed, NotComparable):
                self._refreshed = self._run(plan or self.last.plan)
                self._modes = intended.modes(self._refreshed.plan)

    def graph_changes(self, step: LiveStep, plan: FrozenGraph | None, rewrites: Rewrites) -> None:
        if plan and self.case.ids is None:
            self._follow_inputs(step, plan)
        if self.is_retired:
            return
        try:
            if plan is None:
                raise NotComparable("the graph is invalid")
            run = self._run(plan)
        except (OpFailed, NotComparable) as reason:
            if isinstance(reason, OpFailed) and plan and self.last and not self._unrun:
                search = RewriteSearch(rewrites, self.last, plan)
                self.stuck = Stuck(step, reason, search.breaking_rewrite(reason))
            self._unrun.append(step)
            self._why_unrun = self._why_unrun or str(reason)
            return
        steps = [*filter(None, self._unrun), step]
        if self.last is None:
            self._unrun.append(step)  # its result runs, but there is nothing to compare it with
            self._close_gap()
            self._restart(run, step.id + 1)
        else:
            # Between partitioning and delegation the weights are out of reach, and no pass runs.
            self._close_gap(is_reported=any(each.kind == "pass" for each in steps[:-1]))
            self._compare(steps, run, rewrites)
        self.last, self.stuck, self._refreshed = run, None, None
        self._modes, self.next_step = intended.modes(plan), step.id + 1

    def undo_faults(self, run: Replay, where: str) -> bool:
        """Excuse the faults that a run no longer has. Returns whether its values were restored."""
        faults = [fault for fault in self._all_faults if not fault.excuse]
        is_restored = False
        for fault in faults:
            first = fault.blames[0].mismatch
            if fault.is_alias:
                pairs = {(each.mismatch.result, each.mismatch.other) for each in fault.blames}
                if first.result in results(run) and pairs.isdisjoint(aliases(run)):
                    fault.excuse = f"The aliasing is gone {where}."
                continue
            with suppress(NotComparable):
                is_visible = first.result in results(run) or first.result not in results(fault.good)
                is_restored = is_restored or (
                    is_visible and not self._beyond_rounding(fault.good, run)
                )
            if is_restored:
                fault.excuse = f"The results are right again {where}."
        return is_restored

    def finish(self) -> None:
        unrun = self._unrun
        self._close_gap()
        self._compare_end_to_end()
        self._unrun = unrun  # `is_current` is still asked

    def keep_only_results(self) -> None:
        """Release all but what is needed to compare a later graph with this one."""
        self.case, self.eager = InputCase(()), None
        for run in filter(None, (self.last, *(fault.good for fault in self._all_faults))):
            run.keep_only_results()

    def _run(self, plan: FrozenGraph) -> Replay:
        draws = self.last.draws if self.last else None
        return replay(plan, self.case.of(plan), self.first, None, self.case.state, draws)

    def _mismatch(self, before: Replay, after: Replay) -> Mismatch | None:
        return find_mismatch(before, after, self.tolerance, self.eager_aliases)

    def _beyond_rounding(self, before: Replay, after: Replay) -> Mismatch | None:
        found = self._mismatch(before, after)
        return None if found and found.kind == "rounding" else found

    def _compare(self, steps: list[LiveStep], run: Replay, rewrites: Rewrites) -> None:
        step, link = steps[-1], Link(steps[0].id, steps[-1].id, differs=True)
        assert self.last
        before, after = self._refreshed or self.last, run
        if intended.quantizes(step, before.plan, run.plan):
            self.loss = intended.note_loss(step, before, run, self.remarks) or self.loss
            self._restart(run, step.id + 1)
            self.links.append(link)
            return
        try:
            if intended.switches_mode(step, self._modes, run.plan):
                self._restart(run, step.id + 1)
                before, after = (each.again(evaluating=True) for each in (before, run))
            elif self._refreshed:
                # The recorder may have seen the pass begin only after it had edited a weight.
                is_own_edit = self._beyond_rounding(before, run) and not self._beyond_rounding(
                    self.last, run
                )
                if is_own_edit:
                    before = self.last
                else:
                    self._restart(before, step.id)
            found = self._mismatch(before, after)
            if found and intended.only_assigns_weights(step, before.plan, run.plan):
                self._restart(run, step.id + 1)
            elif found:
                self._judge(steps, found, before, after, rewrites)
            elif any(fault.is_alias for fault in self._all_faults):
                self.undo_faults(run, f"after {step.name}")
        except (NotComparable, OpFailed) as reason:
            self.links.append(link._replace(why_not=str(reason), steps=tuple(steps)))
        else:
            self.links.append(link._replace(differs=found is not None))
            self.compared += 1

    def _judge(
        self, steps: list[LiveStep], found: Mismatch, before: Replay, run: Replay, edits: Rewrites
    ) -> None:
        """Record a step's fault. Raises NotComparable if the mismatch proves nothing."""
        step = steps[-1]
        if self.undo_faults(run, f"after {step.name}"):
            return
        if found.kind == "rounding":
            message = (
                f"{step_text(step)} changes only rounding, which later ops amplify: "
                f"in {found.result}, {found.difference}."
            )
            self.remarks.append(Finding("numerics", "note", message, step.id))
            return
        if why := semantics_of(run.plan).excuse(step, before.plan) or _redraws(before, run, found):
            raise NotComparable(why)
        if step.is_shipped and any(fault.takes_over(found, step) for fault in self.faults):
            return
        fault = ValueFault(step_text(step), step, [Blame(found)], before, (), _dropped(before, run))
        fault.is_slight = step.is_shipped and self._is_approximation(found, before)
        if len(steps) == 1:
            fault.errors = node_errors(before, run, found, self.tolerance)
        if len(steps) > 1:
            fault.who = f"A step from {steps[0].name} to {step.name}"
            fault.step = replace(step, kind="between")  # so that it is not named as the culprit
            fault.details = ("The graphs between them cannot be run, so no one step can be named.",)
        elif not fault.is_slight:
            search = RewriteSearch(edits, before, run.plan)
            with suppress(NotComparable):
                fault.blames = search.wrong_rewrites(
                    found, run, self._beyond_rounding, self.tolerance
                )
        self.faults.append(fault)

    def _is_approximation(self, found: Mismatch, before: Replay) -> bool:
        error = found.difference if found.kind == "values" else None
        is_close = error is not None and error.is_finite and error.sqnr >= _APPROXIMATION_SQNR
        return is_close and not self.tolerance.is_explicit and before.precision != torch.float64

    def _restart(self, reference: Replay, since: int) -> None:
        self._compare_end_to_end()
        self.eager, self.since = reference, since
        self.eager_aliases |= aliases(reference)

    def _compare_end_to_end(self) -> None:
        """Compare the last run with the reference, which also covers steps that were skipped."""
        eager, last = self.eager, self.last
        if not (eager and last) or self.next_step <= self.since or self.has_error:
            return
        with suppress(NotComparable):
            found = find_mismatch(eager, last, replace(self.tolerance, slack=SLACK))
            is_explained = any(
                each.differs or each.why_not for each in self.links if each.last >= self.since
            )
            if found is None or found.kind == "rounding":
                self.links.append(Link(self.since, self.next_step - 1))
            elif not (is_explained or intended.is_quantized(last.plan)):
                detail = "Each step stays within the tolerance, but their errors add up."
                self.faults.append(
                    ValueFault("The pipeline", None, [Blame(found)], eager, (detail,))
                )

    def _close_gap(self, is_reported: bool = True) -> None:
        if self._unrun and is_reported:
            ids = [step.id if step else self.since for step in self._unrun]
            self.links.append(Link(ids[0], ids[-1], False, self._why_unrun, tuple(self._unrun)))
        self._unrun, self._why_unrun = [], ""

    def _follow_inputs(self, step: LiveStep, plan: FrozenGraph) -> None:
        if len(self.case.inputs) != len(plan.inputs):
            return
        pairs = list(zip(self.case.inputs, plan.inputs, strict=True))
        fitting = all(fits(*pair) for pair in pairs)
        if self.case.label:
            self.is_retired |= not (fitting and all(is_in_range(*pair) for pair in pairs))
        elif not fitting:
            self._compare_end_to_end()
            self._why_unrun = self._why_unrun or "it changes the dtype or shape of an input"
            self.case, self.last, self.eager = InputCase(inputs_for(plan, {})), None, None


def _redraws(before: Replay, after: Replay, found: Mismatch) -> str | None:
    """A different random op may turn the same seed into other numbers, and be just as right."""
    old = {(op.operator or op.target, seed) for op, seed in before.draws.items()}
    for op, seed in after.draws.items():
        is_new = (op.operator or op.target, seed) not in old
        if is_new or (op is found.op and all(op.id != was.id for was in before.draws)):
            return f"{op.label} draws its random numbers in another way" if old else None
    return None


def _dropped(before: Replay, after: Replay) -> Op | None:
    """Return a random or in-place op that a step removed without putting anything in its place."""
    kept, old = ({op.id for op in run.plan.walk()} for run in (after, before))
    gone = [op for op in before.plan.walk() if op.id not in kept]
    if len(after.draws) < len(before.draws):
        return next((op for op in gone if op in before.draws), None)
    return None if kept - old else next((op for op in gone if op.inputs and op.is_in_place), None)
