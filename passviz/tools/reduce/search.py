"""Shrinks a model for as long as it has the same fault, in the same pass.

Each candidate is saved and then lowered like any other model, so the file that is kept is exactly
the one that was seen to have the fault.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect import PassSearch, Trials
from passviz.tools.check import TrialVerdict, faults, judge, open_gaps
from passviz.tools.reduce.cases import Case, Lowering, faulty_method
from passviz.tools.reduce.from_script import case_from_script
from passviz.tools.reduce.jobs import BranchEdit, Cut, ModelTensors
from passviz.tools.reduce.repro.files import ReproFiles
from passviz.tools.reduce.result import Reduction, node_count
from passviz.tools.reduce.shrinking import Part, Shrinker, branch_edits, fewest_needed
from passviz.trace import Trace

_SMALL_NODES = 10  # a larger result gets another round, starting from its own export
_CHEAP_OPS = 60  # below this, cutting from a smaller model saves no time
_SEEDS = (20, 21)  # not 0, which is likely to have produced the user's untrained weights
_PROGRESS = {"kept": "the same fault", "gone": "no fault", "other": "another fault"}


def reduce(
    runner: TrialRunner,
    request: Request,
    output: Path | None,
    test: Path | None = None,
    keep_values: bool = False,
    verify: bool = True,
) -> Reduction:
    """Reduce the model, and write `output` with its script, and `test`.

    Ctrl-C stops the shrinking, and the smallest model so far is written.
    """
    trials = Trials(runner, request)
    if trials.fault is None:
        raise InputError(_why_nothing_to_reduce(trials.baseline))
    fault = trials.fault
    # A script may end in a failed assertion of its own, about a fault that a pass introduced.
    if request.recipe.script and fault.kind == "crash" and not fault.culprit:
        fault = next((each for each in trials.known if each.culprit), fault)
    method = faulty_method(trials.baseline, fault)
    if request.recipe.script or (method and method.role):
        first, trials = case_from_script(runner, trials, fault, keep_values)
    else:
        several = sum(info.kind == "method" for info in trials.baseline.graphs.values()) > 1
        lowering = Lowering(trials.request, method=method.name if method and several else None)
        first = Case(lowering, trials.baseline, fault)

    reducer, stopped = _Reducer(runner, trials, first), False
    try:
        reducer.shrink()
    except KeyboardInterrupt:
        if reducer.best is first:
            runner.watcher.say("Stopped before a smaller model was found. Nothing was written.")
            raise
        stopped = True
        runner.watcher.say("Stopped. Keeping the smallest model so far.")
    # Ctrl-C is not caught here, so that it cannot cause the real weights to be written.
    real = reducer.tensors if keep_values else reducer.randomize()

    best = reducer.best
    culprit = reducer.culprit or best.fault.culprit
    files = ReproFiles(runner, best, culprit, keep_values)
    try:
        files.write(output, test)
        if verify and not stopped:
            files.verify()
    except KeyboardInterrupt:
        stopped = True
    # A pass that was copied out of a script raises in a scratch file, which the user cannot open.
    is_copied_crash = best.lowering.flow and fault.kind == "crash"
    return Reduction(
        dataclasses.replace(best.fault, summary=fault.summary) if is_copied_crash else best.fault,
        culprit,
        best.trace,
        node_count(first.trace, first.graph),
        files.model,
        files.script,
        files.test,
        real,
        keep_values,
        (*reducer.notes, *files.notes),
        runner.runs,
        stopped,
        method.name if method else None,
    )


class _Reducer:
    """Tries smaller models, and keeps the latest one that has the fault as `best`."""

    def __init__(self, runner: TrialRunner, trials: Trials, first: Case) -> None:
        self._runner, self._trials, self._first = runner, trials, first
        self._numbers = count(1)
        self._workaround: tuple[str, ...] = ()  # a candidate must lose the fault with these off
        self._cut_problem = ""  # why the latest cut could not be made
        self.best = first
        self.tensors = ModelTensors()  # those of `best`
        self.culprit = first.fault.culprit
        self.notes: list[str] = []

    def shrink(self) -> None:
        fault = self._first.fault
        self._runner.watcher.say(f"{_size(self._first):,} nodes: {fault.summary}")
        if fault.kind == "runtime" and fault.node is None:
            # Only a switch can tie such a fault to its pass.
            search = PassSearch(self._runner, self._trials)
            search.find_pass()
            self._workaround, self.culprit = search.result.workaround, search.result.culprit
        while self._drop_ops() or self._edit_branches():
            pass
        if self.best is not self._first:
            return
        if self._try(self._first, Cut()) != "kept":
            raise InputError(
                self._cut_problem or "The fault is not there when the same model is lowered again."
            )
        self.notes.append(f"No smaller model has the same fault. {self._cut_problem}".strip())

    def randomize(self) -> ModelTensors:
        """Give random values to all the tensors that the fault allows, and return the others."""
        base, tensors = self.best, self.tensors

        def has_fault(real: Collection[str], seed: int = _SEEDS[0]) -> bool:
            return self._try(base, Cut(seed=seed, real=tuple(real))) == "kept"

        if not (tensors.weights or tensors.inputs) or any(has_fault((), seed) for seed in _SEEDS):
            return ModelTensors()
        real = fewest_needed([tensors.weights, tensors.inputs], has_fault)
        weights = tuple(name for name in real if name in tensors.weights)
        return ModelTensors(weights, tuple(name for name in real if name in tensors.inputs))

    def _drop_ops(self) -> bool:
        """Cut ever smaller parts from one model. Return whether the result needs another round."""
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
            if len(shrinker.whole.ops) > max(_CHEAP_OPS, 2 * len(part.ops)):
                return _size(self.best) < _size(base)
        return _SMALL_NODES < _size(self.best) < _size(base)

    def _edit_branches(self) -> bool:
        """Shrink the control flow. Return whether a branch was inlined, so more ops can be cut."""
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
        """Make a cut. It becomes `best` if it has the fault, and has fewer nodes than `below`."""
        path = self._runner.folder / f"{next(self._numbers)}.pt2"
        try:
            tensors = base.lowering.ask(self._runner, replace(cut, path=str(path)), ModelTensors)
        except InputError as error:
            self._cut_problem = f"A part of it could not be exported: {error}"
            return "other"
        try:
            verdict, case = self._judge(base.lowering.of(path))
        except InputError:  # such as a quantizer that is given an already quantized part
            verdict, case = "other", None
        if case and below and _size(case) >= below:
            verdict, case = "other", None
        values = " with random values" if cut.seed else ""
        size = f", {_size(case):,} nodes" if case else ""
        self._runner.watcher.say(f"run {self._runner.runs}{size}{values}: {_PROGRESS[verdict]}")
        if case:
            self.best, self.tensors = case, tensors
        else:
            path.unlink()
        return verdict

    def _judge(self, lowering: Lowering) -> tuple[TrialVerdict, Case | None]:
        trace, wanted = self._runner.lower(lowering.request), self._first.fault
        if (verdict := self._verdict(trace)) != "kept":
            return verdict, None
        same = next(filter(wanted.is_same, faults(trace)))
        if wanted.culprit not in (None, same.culprit) or wanted.op != same.op:
            return "other", None
        if self._workaround:
            avoided = self._runner.lower(lowering.request.without(self._workaround))
            if self._verdict(avoided) != "gone":
                return "other", None
        return "kept", Case(lowering, trace, same)

    def _verdict(self, trace: Trace) -> TrialVerdict:
        return judge(trace, self._first.fault, self._first.trace, self._trials.known).verdict


def _size(case: Case) -> int:
    return node_count(case.trace, case.graph)


def _why_nothing_to_reduce(trace: Trace) -> str:
    if trace.outcome and trace.outcome.status == "stopped":
        return f"No fault showed before the lowering stopped. {trace.outcome.message}"
    gaps = "".join(f"\nNot checked: {gap}" for gap in open_gaps(trace))
    return (
        "There is no fault to keep: the lowering finishes, and `passviz check --numerics` finds no "
        f"error. Give the options that cause the fault, or try --inputs, --atol or --rtol.{gaps}"
    )
