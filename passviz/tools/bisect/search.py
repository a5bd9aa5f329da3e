"""Finds the first pass that brings a fault, and then its rewrite.

Switching a guilty pass off often just crashes a later one. So what the checks saw in the first
run comes first, and switches settle what they leave open.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from passviz.analysis.pass_runs import outermost_pass, runs_of
from passviz.analysis.select import failure
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.recording import DIFFERS
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect.halving import Names, first_guilty
from passviz.tools.bisect.result import Bisection
from passviz.tools.bisect.rewrites import narrow, switch_of
from passviz.tools.bisect.suspects import Suspects, is_outside_passes, suspects
from passviz.tools.bisect.trials import CommandTrials, FlakyResult, Trials, listed
from passviz.tools.check import Fault, diagnose, faults, findings, unchecked, why_no_cure

_SPARE_RUNS = 3  # beyond log2(passes): the baseline, the switch, and the baseline again
_TEST_LINES = 5
_SIBLINGS = 6


def bisect(runner: TrialRunner, request: Request, test: Sequence[str] = ()) -> Bisection:
    """A KeyboardInterrupt after the first run gives what is known so far, as `stopped`."""
    if test and (backend := request.recipe.backend) in ("none", "inductor"):
        raise InputError(
            f"--backend {backend} makes no .pte to give to --test. Try --backend portable."
        )
    trials = CommandTrials(runner, request, test) if test else Trials(runner, request)
    search = PassSearch(runner, trials)
    try:
        search.run()
        search.learn(runs=runner.runs)
        if search.result.culprit:
            for step, note in narrow(trials, search.result):
                search.learn(note, step=step)
    except FlakyResult as unsteady:
        search.result = Bisection(trials.baseline, trials.fault, "comes-and-goes", runs=runner.runs)
        search.learn(str(unsteady))
    except KeyboardInterrupt:
        search.learn(stopped=True)
        if not search.result.culprit:
            search.learn(cure=tuple(sorted(trials.smallest_cure())), runs=runner.runs)
    if cure := search.result.cure:
        trial = trials.without(cure).trace
        doubt = why_no_cure(trial, trials.baseline)
        search.learn(no_cure=doubt, unchecked=tuple(unchecked(trial)))
    if runner.differed:
        search.learn(DIFFERS)
    runs = max(search.result.runs, search.runs)
    return replace(search.result, runs=runs, rewrite_runs=runner.runs - runs)


class PassSearch:
    """The search for the pass that brings a fault, by evidence and then by switches."""

    def __init__(self, runner: TrialRunner, trials: Trials) -> None:
        self._runner, self._trials = runner, trials
        self._trace = trials.baseline
        passes = sum(step.kind == "pass" for step in self._trace.steps)
        self._halvings = int(math.log2(max(passes, 1)))
        self.result = Bisection(self._trace, trials.fault)
        self.runs = runner.runs

    def learn(self, note: str = "", **facts: Any) -> None:
        notes = (*self.result.notes, note) if note else self.result.notes
        self.result = replace(self.result, notes=notes, **facts)

    def run(self) -> None:
        try:
            if self._can_tell():
                self.settle()
                if self._runner.runs < self._halvings + _SPARE_RUNS:
                    self._trials.repeat()
        finally:
            self.runs = self._runner.runs

    def settle(self) -> None:
        fault = self._trials.fault
        self._runner.watcher.say(f"run 1: {fault.summary if fault else 'no fault.'}")
        if fault is None:
            self.learn(answer="absent")
            if not isinstance(self._trials, CommandTrials):
                for warning in (f for f in findings(self._trace) if f.severity == "warning"):
                    self.learn(f"`passviz check` finds no error, but warns: {warning.message}")
                for gap in unchecked(self._trace):
                    self.learn(f"Not checked: {gap}")
        elif fault.is_models:
            self.learn(fault.detail, answer="no-pass")
        elif is_outside_passes(self._trace, fault):
            self._find_workaround(fault)
        elif not self._by_evidence(fault):
            self._by_switches(fault, suspects(self._trace, fault))

    def _can_tell(self) -> bool:
        trials, outcome = self._trials, self._trace.outcome
        assert outcome is not None
        if not isinstance(trials, CommandTrials):
            if trials.fault is None and outcome.status != "done":
                self.learn(f"No fault showed before the lowering stopped. {outcome.message}")
            return trials.fault is not None or outcome.status == "done"
        if not outcome.program_sha256:
            hint = " Drop --test to bisect that." if outcome.status == "failed" else ""
            self.learn(f"The lowering makes no .pte to test. {outcome.message}{hint}")
            return False
        trials.test_baseline()
        self.learn(fault=trials.fault)
        if trials.fault is None and trials.exit.code != 0:
            self.learn(f"On the lowering as it is, the test {trials.exit}.")
            return False
        return True

    def _by_evidence(self, fault: Fault) -> bool:
        """The checks saw the pass bring the fault, so that it need not be dispensable."""
        if not (fault.culprit and fault.step):
            return False
        before = self.result
        self.learn(answer="found", culprit=fault.culprit, step=self._trace.step(fault.step))
        if self._try_patterns(fault) or self._try_switch(fault.culprit):
            return True
        self.result = before
        return False

    def _try_patterns(self, fault: Fault) -> bool:
        """A pattern is less to give up than its pass. A sibling may step in, with its fault."""
        off = [fault.pattern] if fault.pattern else []
        while 0 < len(off) <= _SIBLINGS:
            trial = self._trials.without(off)
            if trial.verdict == "gone":
                siblings = (
                    f"With {off[0]} off, {' and then '.join(off[1:])} goes wrong in its place."
                )
                self.learn(siblings * (len(off) > 1), cure=tuple(off))
                return True
            heirs = (
                f for f in faults(trial.trace) if (f.kind, f.culprit) == (fault.kind, fault.culprit)
            )
            sibling = next((f.pattern for f in heirs if f.pattern not in off), None)
            off = [*off, sibling] if sibling else []
        return False

    def _find_workaround(self, fault: Fault) -> None:
        """No pass is to blame, but without one of them Inductor may not meet its fault."""
        self.learn(fault.detail, answer="no-pass")
        verdict, changing = self._trials.verdict, suspects(self._trace, fault).changing
        if changing and verdict(changing) == "gone":
            name, off = first_guilty(changing, verdict) or ("", changing)
            off = (name,) if name and verdict([name]) == "gone" else off
            self.learn(
                "That switch only hides the fault, by giving Inductor another graph.", cure=off
            )

    def _try_switch(self, name: str) -> bool:
        """False if the lowering can do without the pass, and has the same fault then."""
        runs = runs_of(self._trace, name)
        if not any(step.switchable for step in runs):
            self.learn(required="The flow needs what it returns, so it has no switch.")
            return True
        trial, step = self._trials.without([name]), self.result.step
        switches = [name]
        if trial.verdict == "other" and step and len(runs) > 1:
            switches += [switch_of(run) for run in runs if run is outermost_pass(self._trace, step)]
        if cure := next((s for s in switches if self._trials.verdict([s]) == "gone"), None):
            self.learn(cure=(cure,))
            if runs[0].required:
                self.learn(f"Other models may need {name}, so switch it off for this one only.")
        elif trial.verdict == "other":
            self.learn(required=trial.trouble)
        elif runs[0].required:  # its fault may be that it leaves a part of its work undone
            self.learn(required="The lowering goes wrong in the same way.")
        else:
            return False
        return True

    def _by_switches(self, fault: Fault, among: Suspects) -> None:
        if found := self._search(fault, among):
            name, off = found
            step = failure(self._trace) if name == among.raiser else None
            self.learn(answer="found", culprit=name, step=step, cure=off)
            self._try_switch(name)
            if len(self.result.cure) > 1:
                self.learn(f"Switching off {name} alone is not enough.")
        elif cure := self._trials.smallest_cure():
            self.learn("No single pass can be shown to bring it.", cure=tuple(sorted(cure)))
        else:
            self._no_cure(fault, among)

    def _search(self, fault: Fault, among: Suspects) -> tuple[str, Names] | None:
        verdict = self._trials.verdict
        # A script that fails outside any pass is most often a test, which a finding may explain.
        is_test = fault.kind == "test" or (fault.kind == "crash" and not among.raiser)
        for seen in [each for each in self._trials.known if each.culprit][:1] if is_test else ():
            if seen.culprit and verdict([seen.culprit]) == "gone":
                return seen.culprit, (seen.culprit,)
        if among.raiser:
            if found := first_guilty(among.users, verdict):
                return found
            # Switching off a shipped pass may only be hiding a node from the one that raises.
            if verdict([among.raiser]) == "gone" and not among.raiser_is_required:
                cleared = not among.users or verdict(among.users) == "kept"
                return (among.raiser, (among.raiser,)) if cleared else None
        if found := self._search_optional(among):
            return found
        # Without a required pass, a crash mostly moves elsewhere, which proves nothing.
        required = among.required if fault.kind != "crash" else ()
        return next(((name, (name,)) for name in required if verdict([name]) == "gone"), None)

    def _search_optional(self, among: Suspects) -> tuple[str, Names] | None:
        verdict, changing = self._trials.verdict, among.changing
        has_a_run_to_spare = len(changing) < 2**self._halvings
        if has_a_run_to_spare and verdict((*among.idle, *changing)) == "kept":
            return None
        if found := first_guilty(changing, verdict):
            return found
        later = changing if verdict(changing) == "kept" else ()
        if verdict((*among.idle, *later)) == "kept":
            return None
        return first_guilty(among.idle, verdict, later)

    def _no_cure(self, fault: Fault, among: Suspects) -> None:
        trials = self._trials
        crash = diagnose(self._trace)
        is_open = among.raiser or (crash and crash.suspects)
        if is_open or trials.verdict((*among.idle, *among.changing)) != "kept":
            kept, unknown = trials.switches_with("kept"), trials.switches_with("other")
            if kept:
                self.learn(f"It is still there without {listed(kept)}.")
            if unknown:
                self.learn(
                    f"For {listed(unknown)} it is unknown: those runs fail in another way, or "
                    "cannot be checked."
                )
        else:
            self.learn(answer="no-pass")
            if needed := [name for name in among.required if not trials.is_kept_without(name)]:
                self.learn(f"These are required, and so cannot be ruled out: {listed(needed)}.")
        if crash and crash.suspects:
            self.learn(f"Suspects: {', '.join(step.name for step in crash.suspects)}.")
        for seen in trials.known[:1]:
            if fault.culprit and trials.is_kept_without(fault.culprit):
                self.learn(f"`passviz check` names {fault.culprit}, but its switch is no cure.")
            elif fault.kind == "test":
                self.learn(f"It may be this, which `passviz check` finds. {seen.summary}")
            elif seen.detail and not crash:
                self.learn(seen.detail)
        if isinstance(trials, CommandTrials) and (said := trials.exit.output.strip()):
            self.learn("\n".join(["The test ends with:", *said.splitlines()[-_TEST_LINES:]]))
