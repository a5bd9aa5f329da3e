"""Shrinks a model while the same fault, in the same pass, remains.

Each candidate is saved, and then lowered as any other model is. So the file that is kept is the
very one that was seen to have the fault.
"""

from __future__ import annotations

import dataclasses
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect import PassSearch, Trials
from passviz.tools.check import Fault, TrialVerdict, faults, judge
from passviz.tools.reduce.cases import Case, Lowering, faulty_method, out_of_script
from passviz.tools.reduce.jobs import BranchEdit, Cut
from passviz.tools.reduce.repro import ReproFiles
from passviz.tools.reduce.result import Reduction, Weights, node_count
from passviz.tools.reduce.shrinking import Part, Shrinker, branch_edits
from passviz.trace import Trace

_SMALL = 10  # nodes; a larger result gets another round, from its own export
_CHEAP = 60  # ops; cutting from a model with no more is as quick as from a smaller one


def reduce(
    runner: TrialRunner,
    request: Request,
    output: Path | None,
    random_weights: bool = False,
    verify: bool = True,
    test: Path | None = None,
) -> Reduction:
    """Writes `output` and its script, and `test`. After a KeyboardInterrupt, of the best so far."""
    trials = Trials(runner, request)
    if trials.fault is None:
        raise InputError(_why_nothing_to_reduce(trials.baseline))
    # A script may end by an assertion of its own, over a fault that a pass has brought.
    fault = trials.fault
    if request.recipe.script and fault.kind == "crash" and not fault.culprit:
        fault = next((each for each in trials.known if each.culprit), fault)
    method = faulty_method(trials.baseline, fault)
    if request.recipe.script or (method and method.role):
        first, trials = out_of_script(runner, trials, fault)
    else:
        several = sum(info.kind == "method" for info in trials.baseline.graphs.values()) > 1
        lowering = Lowering(trials.request, method=method.name if method and several else None)
        first = Case(lowering, trials.baseline, fault)
    reducer = _Reducer(runner, trials, first)
    stopped = False
    for work in (reducer.shrink, reducer.hide_weights) if random_weights else (reducer.shrink,):
        try:
            work()
        except KeyboardInterrupt:
            if reducer.best is first:
                runner.watcher.say(
                    "Stopped before any smaller model was found. Nothing is written."
                )
                raise
            stopped = True
            runner.watcher.say("Stopped. Keeping the smallest model so far.")
    best = _as_the_user_has_it(reducer.best, fault)
    culprit = reducer.culprit or best.fault.culprit
    files = ReproFiles(runner, best, culprit)
    try:
        files.write(output, test)
        if verify and not stopped:
            files.verify()
    except KeyboardInterrupt:
        stopped = True
    notes = [*reducer.notes, *files.notes]
    if random_weights and reducer.weights == "own":
        notes.append("The fault was not seen with random weights, so your own are written.")
    return Reduction(
        best.fault,
        culprit,
        best.trace,
        node_count(first.trace, first.graph),
        files.model,
        files.script,
        files.test,
        reducer.weights,
        tuple(notes),
        runner.runs,
        stopped,
        method.name if method else None,
    )


class _Reducer:
    def __init__(self, runner: TrialRunner, trials: Trials, first: Case) -> None:
        self._runner, self._trials = runner, trials
        self._numbers = count(1)
        self._cure: tuple[str, ...] = ()
        self._uncut = ""  # why the latest cut could not be made
        self.first = self.best = first
        self.culprit = first.fault.culprit
        self.notes: list[str] = []
        self.weights: Weights = "own"

    def shrink(self) -> None:
        fault = self.first.fault
        self._runner.watcher.say(f"{_size(self.first):,} nodes: {fault.summary}")
        if fault.kind == "runtime" and fault.node is None:
            # Only a switch ties such a fault to its pass.
            search = PassSearch(self._runner, self._trials)
            search.find_pass()
            self._cure, self.culprit = search.result.workaround, search.result.culprit
        while self._round() or self._cut_into_a_branch():
            pass
        if self.best is not self.first:
            return
        if self._try(self.first, Cut()) != "kept":
            raise InputError(
                self._uncut
                or "The fault comes and goes: the same model, lowered again, does not have it."
            )
        self.notes.append(f"No smaller model has the same fault. {self._uncut}".strip())

    def hide_weights(self) -> None:
        # Inputs that were inner values come from the weights, so they go too if they can.
        if self._try(self.best, Cut(random_weights=True, random_inputs=True)) == "kept":
            self.weights = "random"
        elif self._try(self.best, Cut(random_weights=True)) == "kept":
            self.weights = "random-with-real-inputs"

    def _round(self) -> bool:
        """Cuts from one model. True if its result is worth another round."""
        base = self.best
        if not base.trace.histories:
            return False
        shrinker = Shrinker(base.trace, base.fault, base.graph)
        part = shrinker.whole
        tried = {shrinker.selection(part)}
        healthy: list[Part] = []

        def has_fault(candidate: Part) -> bool:
            selection = shrinker.selection(candidate)
            if selection in tried or not selection.outputs or any(map(candidate.within, healthy)):
                return False
            tried.add(selection)
            verdict = self._try(base, Cut(selection))
            if verdict == "gone":
                healthy.append(candidate)
            return verdict == "kept"

        while smaller := next(filter(has_fault, shrinker.smaller(part)), None):
            part = smaller
            if len(shrinker.whole.ops) > max(_CHEAP, 2 * len(part.ops)):
                return _size(self.best) < _size(base)
        return _SMALL < _size(self.best) < _size(base)

    def _cut_into_a_branch(self) -> bool:
        """True if that has brought ops out of a branch, which are then worth a round."""
        failed: set[BranchEdit] = set()
        while True:
            base = self.best
            edits = (e for e in branch_edits(base.trace, base.fault, base.graph) if e not in failed)
            if (edit := next(edits, None)) is None:
                return False
            if self._try(base, Cut(branch=edit), below=_size(base)) != "kept":
                failed.add(edit)
            elif not edit.dropped:
                return True

    def _try(self, base: Case, cut: Cut, below: int | None = None) -> TrialVerdict:
        """Makes it the best so far if it has the fault, and fewer nodes than `below`."""
        path = self._runner.folder / f"{next(self._numbers)}.pt2"
        if problem := base.lowering.run(self._runner, replace(cut, path=str(path))):
            self._uncut = f"A part of it could not be exported: {problem}"
            return "other"
        try:
            verdict, case = self._judge(base.lowering.of(path))
        except InputError:  # such as a quantizer that is given a quantized part
            verdict, case = "other", None
        if case and below and _size(case) >= below:
            verdict, case = "other", None
        if case:
            self.best = case
        else:
            path.unlink()
        return verdict

    def _judge(self, lowering: Lowering) -> tuple[TrialVerdict, Case | None]:
        trace, wanted = self._runner.lower(lowering.request), self.first.fault
        verdict = self._verdict(trace)
        same = next(filter(wanted.is_same, faults(trace)), None)
        if same and wanted.culprit not in (None, same.culprit):
            verdict = "other"
        if verdict == "kept" and self._cure:
            cured = lowering.request.without(self._cure)
            verdict = "kept" if self._verdict(self._runner.lower(cured)) == "gone" else "other"
        said = {"kept": "the same fault", "gone": "no fault"}.get(verdict, "another fault")
        self._runner.watcher.say(f"run {self._runner.runs}, {node_count(trace):,} nodes: {said}")
        return verdict, Case(lowering, trace, same) if same and verdict == "kept" else None

    def _verdict(self, trace: Trace) -> TrialVerdict:
        return judge(trace, self.first.fault, self.first.trace, self._trials.known).verdict


def _size(case: Case) -> int:
    return node_count(case.trace, case.graph)


def _as_the_user_has_it(case: Case, original: Fault) -> Case:
    """A pass that was copied out of a script fails in a scratch file, which nobody can look at."""
    model = case.lowering.model
    if model and Path(model.trial_script).name in case.fault.summary:
        fault = dataclasses.replace(case.fault, summary=original.summary)
        return dataclasses.replace(case, fault=fault)
    return case


def _why_nothing_to_reduce(trace: Trace) -> str:
    if trace.outcome and trace.outcome.status == "stopped":
        return f"No fault showed before the lowering stopped. {trace.outcome.message}"
    return (
        "There is no fault to keep: the lowering finishes, and `passviz check --numerics` finds "
        "no error. Give the options that bring the fault, or try --inputs, --atol or --rtol."
    )
