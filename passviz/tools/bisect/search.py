"""Finds the first pass that causes a fault, and then the rewrite within it.

Switching the faulty pass off often just crashes a later one. So the search starts from what the
checks saw in the first run, and uses switches only for what the checks leave open.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from passviz.analysis.pass_runs import outermost_pass, runs_of
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.recording import DIFFERS
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect.halving import Names, first_faulty_pass
from passviz.tools.bisect.result import Bisection
from passviz.tools.bisect.rewrites import narrow, switch_of
from passviz.tools.bisect.suspects import Suspects, is_outside_passes, suspects
from passviz.tools.bisect.trials import CommandTrials, FlakyResult, Trials, listed
from passviz.tools.check import Fault, diagnose, faults, findings, open_gaps, why_not_a_workaround

_EXTRA_RUNS = 3  # beyond log2(passes): the first run, the switch, and the first run again
_TEST_OUTPUT_LINES = 5
_MAX_PATTERNS_OFF = 6


def bisect(runner: TrialRunner, request: Request, test: Sequence[str] = ()) -> Bisection:
    """Search for the cause of a fault. Ctrl-C after the first run returns what is known so far."""
    if test and (backend := request.recipe.backend) in ("none", "inductor"):
        raise InputError(
            f"--backend {backend} makes no .pte to give to --test. Try --backend portable."
        )
    trials = CommandTrials(runner, request, test) if test else Trials(runner, request)
    search = PassSearch(runner, trials)
    try:
        search.run()
        search.update(runs=runner.runs)
        if search.result.culprit:
            for step, note in narrow(trials, search.result):
                search.update(note, step=step)
    except FlakyResult as flaky:
        search.result = Bisection(trials.baseline, trials.fault, "comes-and-goes", runs=runner.runs)
        search.update(str(flaky))
    except KeyboardInterrupt:
        search.update(stopped=True)
        if not search.result.culprit:
            search.update(workaround=trials.smallest_workaround(), runs=runner.runs)
    if workaround := search.result.workaround:
        trace = trials.without(workaround).trace
        why_unsafe = why_not_a_workaround(trace, trials.baseline)
        search.update(why_unsafe=why_unsafe, unchecked=tuple(open_gaps(trace)))
    if runner.differed:
        search.update(DIFFERS)
    runs = max(search.result.runs, search.runs)
    return replace(search.result, runs=runs, rewrite_runs=runner.runs - runs)


class PassSearch:
    """Searches for the pass that causes a fault: first in the findings, and then by switches."""

    def __init__(self, runner: TrialRunner, trials: Trials) -> None:
        self._runner, self._trials = runner, trials
        self._trace = trials.baseline
        passes = sum(step.kind == "pass" for step in self._trace.steps)
        self._halvings = int(math.log2(max(passes, 1)))
        self.result = Bisection(self._trace, trials.fault)
        self.runs = runner.runs

    def update(self, note: str = "", **fields: Any) -> None:
        notes = (*self.result.notes, note) if note else self.result.notes
        self.result = replace(self.result, notes=notes, **fields)

    def run(self) -> None:
        """Find the pass, and then repeat the first run to make sure that the fault is stable."""
        try:
            if self._first_run_is_usable():
                self.find_pass()
                if self._runner.runs < self._halvings + _EXTRA_RUNS:
                    self._trials.repeat_baseline()
        finally:
            self.runs = self._runner.runs

    def find_pass(self) -> None:
        fault = self._trials.fault
        self._runner.watcher.say(f"run 1: {fault.summary if fault else 'no fault.'}")
        if fault is None:
            self._report_no_fault()
        elif fault.is_in_model:
            self.update(fault.detail, answer="no-pass")
        elif is_outside_passes(self._trace, fault):
            self._find_inductor_workaround(fault)
        elif not self._use_findings(fault):
            self._use_switches(fault, suspects(self._trace, fault))

    def _first_run_is_usable(self) -> bool:
        trials, outcome = self._trials, self._trace.outcome
        assert outcome is not None
        if not isinstance(trials, CommandTrials):
            if trials.fault is None and outcome.status != "done":
                self.update(f"No fault showed before the lowering stopped. {outcome.message}")
            return trials.fault is not None or outcome.status == "done"
        if not outcome.program_sha256:
            crash = next((each for each in trials.known if each.kind == "crash"), None)
            hint = " Run without --test to bisect this crash." if crash else ""
            self.update(f"The lowering makes no .pte to test. {outcome.message}{hint}", fault=crash)
            return False
        trials.test_baseline()
        self.update(fault=trials.fault)
        if trials.fault is None and trials.exit.code != 0:
            self.update(f"With no pass switched off, the test {trials.exit}.")
            return False
        return True

    def _report_no_fault(self) -> None:
        self.update(answer="absent")
        if isinstance(self._trials, CommandTrials):
            for error in self._trials.known[:1]:
                self.update(f"The test passes, but `passviz check` finds an error: {error.summary}")
            return
        for warning in (f for f in findings(self._trace) if f.severity == "warning"):
            self.update(f"`passviz check` finds no error, but warns: {warning.message}")
        self.update(gaps=tuple(open_gaps(self._trace)))
        for gap in self.result.gaps:
            self.update(f"Not checked: {gap}")

    def _use_findings(self, fault: Fault) -> bool:
        """Name the pass that the checks blame. Return False if its switch contradicts them."""
        if not (fault.culprit and fault.step):
            return False
        before = self.result
        self.update(answer="found", culprit=fault.culprit, step=self._trace.step(fault.step))
        for other in self._trials.known:
            if other is not fault and other.proven and other.culprit == fault.culprit:
                self.update(f"The pass has another fault, at step {other.step}. {other.summary}")
        if self._try_patterns(fault) or self._try_switch(fault.culprit):
            return True
        self.result = before
        return False

    def _try_patterns(self, fault: Fault) -> bool:
        """Try to avoid the fault by switching off only patterns, and not their whole pass.

        With one pattern off, a similar one may match the same nodes and have the same fault.
        """
        off = [fault.pattern] if fault.pattern else []
        while 0 < len(off) <= _MAX_PATTERNS_OFF:
            trial = self._trials.without(off)
            if trial.verdict == "gone":
                self.update(workaround=tuple(off))
                if others := " and then ".join(off[1:]):
                    self.update(f"With {off[0]} off, {others} matches instead and is wrong too.")
                return True
            similar = (
                f for f in faults(trial.trace) if (f.kind, f.culprit) == (fault.kind, fault.culprit)
            )
            pattern = next((f.pattern for f in similar if f.pattern not in off), None)
            off = [*off, pattern] if pattern else []
        return False

    def _find_inductor_workaround(self, fault: Fault) -> None:
        """Look for a switch that hides a fault in code generation, by changing the graph."""
        self.update(fault.detail, answer="no-pass")
        verdict, changing = self._trials.verdict, suspects(self._trace, fault).changing
        if changing and verdict(changing) == "gone":
            name, off = first_faulty_pass(changing, verdict) or ("", changing)
            off = (name,) if name and verdict([name]) == "gone" else off
            self.update(
                "That switch only hides the fault, by giving Inductor a different graph.",
                workaround=off,
            )

    def _try_switch(self, name: str) -> bool:
        """Try the pass's switch. Return False if the pass is optional and the fault stays."""
        runs = runs_of(self._trace, name)
        if not any(step.switchable for step in runs):
            self.update(has_switch=False)
            return True
        trial, step = self._trials.without([name]), self.result.step
        switches = [name]
        if trial.verdict == "other" and step and len(runs) > 1:
            switches += [switch_of(run) for run in runs if run is outermost_pass(self._trace, step)]
        if switch := next((s for s in switches if self._trials.verdict([s]) == "gone"), None):
            self.update(workaround=(switch,))
            if runs[0].required:
                self.update(f"Other models may need {name}, so switch it off for this one only.")
        elif trial.verdict == "other":
            self.update(why_required=trial.trouble)
        elif runs[0].required:  # its fault may be that it leaves some of its work undone
            self.update(why_required="The lowering goes wrong in the same way.")
        else:
            return False
        return True

    def _use_switches(self, fault: Fault, among: Suspects) -> None:
        if found := self._search(fault, among):
            name, off = found
            raised = fault.failed_step if name == among.raiser else None
            step = self._trace.step(raised) if raised else None
            self.update(answer="found", culprit=name, step=step, workaround=off)
            self._try_switch(name)
            if len(self.result.workaround) > 1:
                self.update(f"Switching off {name} alone is not enough.")
        elif workaround := self._trials.smallest_workaround():
            self.update("No single pass could be shown to cause it.", workaround=workaround)
        else:
            self._report_no_workaround(fault, among)

    def _search(self, fault: Fault, among: Suspects) -> tuple[str, Names] | None:
        """Return the faulty pass, and the switches with which the fault was gone."""
        verdict = self._trials.verdict
        # A script that fails outside any pass is usually a test, and a finding may explain why.
        is_test = fault.kind == "test" or (fault.kind == "crash" and not among.raiser)
        blamed = next((each.culprit for each in self._trials.known if each.culprit), None)
        if is_test and blamed and verdict([blamed]) == "gone":
            return blamed, (blamed,)
        if among.raiser:
            if found := first_faulty_pass(among.users, verdict):
                return found
            # Switching off an upstream pass may only hide a node from the pass that raises.
            if verdict([among.raiser]) == "gone" and not among.raiser_is_required:
                cleared = not among.users or verdict(among.users) == "kept"
                return (among.raiser, (among.raiser,)) if cleared else None
        if found := self._search_optional(among):
            return found
        # Without a required pass, a crash usually just moves elsewhere, which proves nothing.
        required = among.required if fault.kind != "crash" else ()
        return next(((name, (name,)) for name in required if verdict([name]) == "gone"), None)

    def _search_optional(self, among: Suspects) -> tuple[str, Names] | None:
        verdict, changing = self._trials.verdict, among.changing
        has_a_run_to_spare = len(changing) < 2**self._halvings
        if has_a_run_to_spare and verdict((*among.idle, *changing)) == "kept":
            return None
        if found := first_faulty_pass(changing, verdict):
            return found
        cleared = changing if verdict(changing) == "kept" else ()
        if verdict((*among.idle, *cleared)) == "kept":
            return None
        return first_faulty_pass(among.idle, verdict, cleared)

    def _report_no_workaround(self, fault: Fault, among: Suspects) -> None:
        trials = self._trials
        crash = diagnose(self._trace)
        has_suspects = among.raiser or (crash and crash.suspects)
        if has_suspects or trials.verdict((*among.idle, *among.changing)) != "kept":
            if kept := trials.switches_with("kept"):
                self.update(f"The fault is still there without {listed(kept)}.")
            if unknown := trials.switches_with("other"):
                self.update(
                    f"These could not be ruled out: {listed(unknown)}. Without them, the lowering "
                    "fails in another way or cannot be checked."
                )
        else:
            self.update(answer="no-pass")
            if needed := [name for name in among.required if not trials.is_kept_without(name)]:
                self.update(f"These are required, and so cannot be ruled out: {listed(needed)}.")
        if crash and crash.suspects:
            self.update(f"Suspects: {', '.join(step.name for step in crash.suspects)}.")
        for error in trials.known[:1]:
            if fault.culprit and trials.is_kept_without(fault.culprit):
                self.update(
                    f"`passviz check` blames {fault.culprit}, but the fault stays without it."
                )
            elif fault.kind == "test":
                self.update(f"`passviz check` finds an error that may explain it: {error.summary}")
            elif error.detail and not crash:
                self.update(error.detail)
        if isinstance(trials, CommandTrials) and (output := trials.exit.output.strip()):
            last_lines = output.splitlines()[-_TEST_OUTPUT_LINES:]
            self.update("\n".join(["The test's output ends with:", *last_lines]))
