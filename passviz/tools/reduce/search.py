"""Shrinks a model while the same fault, in the same pass, remains.

Each candidate is saved, and then lowered as any other model is. So the file that is kept is the
very one that was seen to have the fault.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.files import copy_whole
from passviz.protocol.request import Numerics, Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect import PassSearch, Trials
from passviz.tools.check import Fault, TrialVerdict, faults, judge
from passviz.tools.reduce.jobs import Cut, ReduceJob
from passviz.tools.reduce.repro import shows_fault, write_script
from passviz.tools.reduce.result import Reduction, Weights, node_count
from passviz.tools.reduce.shrinking import Part, Shrinker
from passviz.trace import Trace

_SMALL = 10  # nodes; a larger result gets another round, from its own export
_CHEAP = 60  # ops; cutting from a model with no more is as quick as from a smaller one


@dataclass(frozen=True)
class _Case:
    """A saved model that has the fault."""

    request: Request
    trace: Trace
    fault: Fault


def reduce(
    runner: TrialRunner,
    request: Request,
    output: Path,
    random_weights: bool = False,
    verify: bool = True,
) -> Reduction:
    """Writes `output` and its script. After a KeyboardInterrupt, those of the best so far."""
    trials = Trials(runner, request)
    reducer = _Reducer(runner, trials)
    stopped = False
    for work in (reducer.shrink, reducer.hide_weights) if random_weights else (reducer.shrink,):
        try:
            work()
        except KeyboardInterrupt:
            if reducer.best is reducer.first:
                runner.watcher.say(
                    "Stopped before any smaller model was found. Nothing is written."
                )
                raise
            stopped = True
            runner.watcher.say("Stopped. Keeping the smallest model so far.")
    best, notes = reducer.best, list(reducer.notes)
    copy_whole(best.request.recipe.model or "", output)
    script, verified = None, None
    try:
        script = write_script(runner, best.request, best.trace, best.fault, output)
        if verify and not stopped:
            runner.watcher.say(f"Running {script.name} in a fresh process.")
            verified = shows_fault(runner, script, best.trace, best.fault)
    except InputError as error:
        notes.append(f"There is no script. {error}")
    except KeyboardInterrupt:
        stopped = True
    if random_weights and reducer.weights == "own":
        notes.append("The fault was not seen with random weights, so the file holds your own.")
    return Reduction(
        best.fault,
        reducer.culprit or best.fault.culprit,
        best.trace,
        node_count(trials.baseline),
        output,
        script,
        verified,
        reducer.weights,
        tuple(notes),
        runner.runs,
        stopped,
    )


class _Reducer:
    def __init__(self, runner: TrialRunner, trials: Trials) -> None:
        if trials.fault is None:
            raise InputError(_why_nothing_to_reduce(trials.baseline))
        self._runner, self._trials = runner, trials
        self._numbers = count(1)
        self._cure: tuple[str, ...] = ()
        self._uncut = ""  # why the latest cut could not be made
        self.first = self.best = _Case(trials.request, trials.baseline, trials.fault)
        self.culprit = trials.fault.culprit
        self.notes: list[str] = []
        self.weights: Weights = "own"

    def shrink(self) -> None:
        fault = self.first.fault
        self._runner.watcher.say(f"{node_count(self.first.trace):,} nodes: {fault.summary}")
        if fault.kind == "runtime" and fault.node is None:
            # Only a switch ties such a fault to its pass.
            search = PassSearch(self._runner, self._trials)
            search.settle()
            self._cure, self.culprit = search.result.cure, search.result.culprit
        while self._round():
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
        shrinker = Shrinker(base.trace, base.fault)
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
                return node_count(self.best.trace) < node_count(base.trace)
        return _SMALL < node_count(self.best.trace) < node_count(base.trace)

    def _try(self, base: _Case, cut: Cut) -> TrialVerdict:
        """Makes it the best so far if it has the fault."""
        path = self._runner.folder / f"{next(self._numbers)}.pt2"
        if problem := self._runner.run_job(base.request, ReduceJob(replace(cut, path=str(path)))):
            self._uncut = f"A part of it could not be exported: {problem}"
            return "other"
        recipe = replace(base.request.recipe, model=str(path), model_sha256=None, sample=None)
        numerics = replace(base.request.numerics or Numerics(), inputs=None)
        request = replace(base.request, recipe=recipe, numerics=numerics, afresh=True)
        try:
            verdict, case = self._judge(request)
        except InputError:  # such as a quantizer that is given a quantized part
            verdict, case = "other", None
        if case:
            self.best = case
        else:
            path.unlink()
        return verdict

    def _judge(self, request: Request) -> tuple[TrialVerdict, _Case | None]:
        trace, wanted = self._runner.lower(request), self.first.fault
        verdict = self._verdict(trace)
        same = next(filter(wanted.is_same, faults(trace)), None)
        if same and wanted.culprit not in (None, same.culprit):
            verdict = "other"
        if verdict == "kept" and self._cure:
            cured = request.without(self._cure)
            verdict = "kept" if self._verdict(self._runner.lower(cured)) == "gone" else "other"
        said = {"kept": "the same fault", "gone": "no fault", "other": "another fault"}[verdict]
        self._runner.watcher.say(f"run {self._runner.runs}, {node_count(trace):,} nodes: {said}")
        return verdict, _Case(request, trace, same) if same and verdict == "kept" else None

    def _verdict(self, trace: Trace) -> TrialVerdict:
        return judge(trace, self.first.fault, self.first.trace, self._trials.known).verdict


def _why_nothing_to_reduce(trace: Trace) -> str:
    if trace.outcome and trace.outcome.status == "stopped":
        return f"No fault showed before the lowering stopped. {trace.outcome.message}"
    return (
        "There is no fault to keep: the lowering finishes, and `passviz check --numerics` finds "
        "no error. Give the options that bring the fault, or try --inputs, --atol or --rtol."
    )
