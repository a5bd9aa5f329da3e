"""Finds the pass behind a fault that one run leaves open, by lowering again with suspects off."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as copy_with
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from passviz.analysis.pass_runs import changing_passes
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.protocol.request import Numerics, Request
from passviz.session.trial_runner import trial_timeout
from passviz.tools.check.crash import Crash, diagnose
from passviz.tools.check.fault import Fault, Trial, fault_of, faults, judge, why_not_a_workaround
from passviz.tools.check.recorded import indexed_findings, stale_source
from passviz.trace import Finding, Step, Trace
from passviz.trace.saving import with_findings

MAX_RERUNS = 24

Rerun = Callable[[Request], Trace]


def confirm_culprits(trace: Trace, request: Request, rerun: Rerun) -> Iterator[Finding]:
    """Yield findings that replace those of the trace whose culprit was still in doubt.

    These are a crash with suspects, a wrong program whose graphs were all right, and a pass that
    may have been misled by stale metadata.
    """

    def trials(finding: Finding) -> _SwitchTrials:
        return _SwitchTrials(trace, fault_of(trace, finding), request, rerun)

    crash = diagnose(trace)
    if crash and crash.suspects:
        yield _explain_crash(trace, crash, trials(crash.finding(trace)))
    for index, finding in indexed_findings(trace):
        is_open = request.numerics and not finding.confirmed
        if (finding.kind, finding.severity) == ("runtime", "error") and is_open:
            yield _explain_wrong_program(trace, replace(finding, replaces=index), trials(finding))
    for index, finding in enumerate(trace.findings):
        if stale := stale_source(trace, finding):
            tested = replace(finding, replaces=index, confirmed=True)
            yield from _explain_misled_pass(trace, tested, stale, trials(finding))


def add_findings(trace: Trace, more: Sequence[Finding], saved: Path | None = None) -> Trace:
    """Return the trace with more findings, and add them to its file if it was `saved`."""
    if more and saved and saved.is_file():
        write_whole(saved, with_findings(saved.read_bytes(), more))
    return copy_with(trace, findings=(*trace.findings, *more))


class _SwitchTrials:
    """Lowers again with one pass off at a time, and remembers what became of one fault."""

    def __init__(self, trace: Trace, fault: Fault, request: Request, rerun: Rerun) -> None:
        self._trace, self._fault, self._rerun = trace, fault, rerun
        self._known = faults(trace)
        self._request = replace(
            request,
            check=True,
            numerics=replace(request.numerics or Numerics(), narrow=False),
            program=None,
            timeout=trial_timeout(request, trace),
        )
        self._trials: dict[str, Trial] = {}

    def without(self, step: Step) -> Trial:
        if step.name not in self._trials:
            self._trials[step.name] = self._run(self._request.without([step.name]))
        return self._trials[step.name]

    def avoids(self, step: Step) -> bool:
        """Return whether the fault is gone without the pass."""
        return self.without(step).verdict == "gone"

    def workaround(self, step: Step) -> str:
        if doubt := why_not_a_workaround(self.without(step).trace, self._trace):
            return f"The fault is gone without {step.name}, but that is no workaround: {doubt}"
        return f"--switch {step.name}:off avoids it: the lowering then passes every check."

    def why_no_culprit(self, avoiding: Sequence[Step]) -> str:
        if avoiding:
            names = ", ".join(step.name for step in avoiding)
            return f"The pass at fault is unknown: switching off any one of {names} avoids it."
        return "\n".join(["No pass could be shown to cause it.", *self.summary()])

    def clears(self, suspects: Sequence[Step]) -> bool:
        """Return whether the graphs were checked, and the fault stayed without each suspect."""
        kept = self._names("kept")
        return self._trace.ran("graphs") and all(step.name in kept for step in suspects)

    def summary(self) -> Iterator[str]:
        if kept := self._names("kept"):
            yield f"Switching off {', '.join(kept)}, one at a time, does not help."
        if unknown := self._names("other"):
            yield (
                f"These could not be ruled out: {', '.join(unknown)}. Without each, the lowering "
                "fails in another way or cannot be checked."
            )

    def _names(self, verdict: str) -> list[str]:
        return [name for name, trial in self._trials.items() if trial.verdict == verdict]

    def _run(self, request: Request) -> Trial:
        try:
            trace = self._rerun(request)
        except InputError as error:  # such as a --pass placed next to the pass that is now off
            return Trial("other", self._trace, str(error))
        if trace.outcome and trace.outcome.stopped_by == "user":
            raise KeyboardInterrupt  # Ctrl-C ended only this run, but was meant for all of them
        return judge(trace, self._fault, self._trace, self._known)


def _explain_crash(trace: Trace, crash: Crash, trials: _SwitchTrials) -> Finding:
    raiser = crash.raiser
    # Without a required pass, a verifier may just have nothing left to reject.
    tried = [s for s in crash.suspects if s.switchable and (raiser or not s.required)][:MAX_RERUNS]
    avoiding = _avoiding(tried, trials)
    # Switching off one upstream pass may only hide the node from another, which is at fault.
    if raiser and raiser.switchable and not any(step.users for step in avoiding):
        avoiding += filter(trials.avoids, [raiser])
    if len(avoiding) == 1:
        cause = crash.failed if avoiding[0] is raiser else avoiding[0]
        return copy_with(crash, cause=cause, reason=trials.workaround(avoiding[0])).finding(trace)
    required_is_off = any(step.skip_reason and step.required for step in trace.steps)
    if raiser and not avoiding and not required_is_off and trials.clears(crash.suspects):
        reason = "\n".join(["No check saw an earlier fault that explains it.", *trials.summary()])
        return copy_with(crash, cause=crash.failed, reason=reason).finding(trace)
    return copy_with(crash, reason=trials.why_no_culprit(avoiding)).finding(trace)


def _explain_wrong_program(trace: Trace, finding: Finding, trials: _SwitchTrials) -> Finding:
    passes = [step for step in changing_passes(trace) if step.switchable]
    if finding.step:  # one delegate is wrong, and other switches could only keep ops out of it
        inside = {step.id for step in trace.descendants(trace.step(finding.step))}
        passes = [step for step in passes if step.id in inside or step.users]
    first_runs = list({step.name: step for step in reversed(passes)}.values())[::-1]
    avoiding = _avoiding(sorted(first_runs, key=_priority)[:MAX_RERUNS], trials)
    if len(avoiding) != 1:
        return replace(finding, message=f"{finding.message}\n{trials.why_no_culprit(avoiding)}")
    (step,) = avoiding
    message = f"{finding.message}\nEvery graph is right in eager mode. {trials.workaround(step)}"
    return replace(finding, message=message, step=step.id, culprit=step.name)


def _explain_misled_pass(
    trace: Trace, finding: Finding, stale: Finding, trials: _SwitchTrials
) -> Iterator[Finding]:
    """Blame the pass that left stale metadata, if the later fault is gone without that pass."""
    assert stale.step is not None
    verdict = trials.without(trace.step(stale.step)).verdict
    if verdict == "kept":
        yield replace(finding, message=f"{finding.message}\nIt stays with {stale.culprit} off.")
    elif verdict == "gone":
        message = (
            f"{finding.message}\nIt is gone with {stale.culprit} off, so the cause is the stale "
            "metadata that this pass leaves."
        )
        yield replace(finding, message=message, step=stale.step, culprit=stale.culprit)


def _avoiding(steps: Sequence[Step], trials: _SwitchTrials) -> list[Step]:
    """Return the passes whose switch avoids the fault, from the first group that has any."""
    for _, group in groupby(sorted(steps, key=_priority), _priority):
        if found := list(filter(trials.avoids, group)):
            return found
    return []


def _priority(step: Step) -> int:
    """The user's passes are tried first, then optional ones, then required ones."""
    return 0 if step.users else 2 if step.required else 1
