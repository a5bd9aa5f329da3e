"""Settles what one recording leaves open, by lowering again with a suspect switched off."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as copy_with
from functools import partial
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from passviz.analysis.pass_runs import changing_passes
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.protocol.request import Numerics, Request
from passviz.tools.check.crash import Crash, diagnose
from passviz.tools.check.fault import Fault, faults, why_no_cure
from passviz.tools.check.recorded import indexed_findings, stale_source
from passviz.tools.check.result import checker_crashed, runtime_agrees
from passviz.trace import Finding, Step, Trace
from passviz.trace.writer import with_findings

MAX_RERUNS = 24

Rerun = Callable[[Request], Trace]


def confirm_culprits(trace: Trace, request: Request, rerun: Rerun) -> Iterator[Finding]:
    """Findings that replace the trace's own on a crash, a wrong program or a misled pass."""
    crash = diagnose(trace)
    if crash and crash.suspects:
        yield _settle_crash(trace, crash, request, rerun)
    for index, finding in indexed_findings(trace):
        is_open = request.numerics and not finding.confirmed
        if (finding.kind, finding.severity) == ("runtime", "error") and is_open:
            yield _settle_runtime(trace, replace(finding, replaces=index), request, rerun)
    for index, finding in enumerate(trace.findings):
        if stale := stale_source(trace, finding):
            tested = replace(finding, replaces=index, confirmed=True)
            yield from _settle_misled(trace, tested, stale, request, rerun)


def add_findings(trace: Trace, more: Sequence[Finding], saved: Path | None = None) -> Trace:
    """Also writes them into the trace's file, if it was `saved`, ahead of its last line."""
    if more and saved and saved.is_file():
        write_whole(saved, with_findings(saved.read_bytes(), more))
    return copy_with(trace, findings=(*trace.findings, *more))


class _SwitchTrials:
    """Lowers again under every check, with one pass off at a time, and keeps what came of each."""

    def __init__(self, trace: Trace, kind: str, request: Request, rerun: Rerun) -> None:
        numerics = replace(request.numerics or Numerics(), narrow=False)
        self._request, self._rerun = replace(request, check=True, numerics=numerics), rerun
        self._trace, self._kind = trace, kind
        self._known = faults(trace)
        self._kept: list[str] = []
        self._unknown: list[str] = []
        self._doubts: dict[str, str] = {}  # for those that the fault is gone without

    def avoids(self, step: Step) -> bool:
        """Whether the fault is gone without the pass, in a way that speaks against it."""
        without = _without(step, self._request, self._rerun)
        found = faults(without) if without else []
        same = [f for f in found for k in self._known if k.kind == self._kind and self._alike(k, f)]
        if same:
            self._kept.append(step.name)
            return False
        finished = without and without.outcome and without.outcome.status == "done"
        if without and finished and (self._kind == "crash" or runtime_agrees(without)):
            doubt = why_no_cure(without, self._trace)
            # Without a pass that a pipeline counts on, a wrong program is only to be expected.
            if not (doubt and step.required):
                self._doubts[step.name] = doubt
                return True
        self._unknown.append(step.name)
        return False

    def cure(self, step: Step) -> str:
        if doubt := self._doubts[step.name]:
            return f"Without {step.name} it does not happen, but that is no cure: {doubt}"
        return f"--switch {step.name}:off cures it: the lowering then passes every check."

    def no_culprit(self, avoiding: Sequence[Step]) -> str:
        if avoiding:
            names = ", ".join(step.name for step in avoiding)
            return f"It cannot be told which pass brought it: it is gone without any of {names}."
        return "\n".join(["No pass can be shown to have brought it.", *self.results()])

    def cleared(self, suspects: Sequence[Step]) -> bool:
        """Whether the graphs were checked, and the fault was seen to stay without each of these."""
        return self._trace.ran("graphs") and all(step.name in self._kept for step in suspects)

    def results(self) -> Iterator[str]:
        if self._kept:
            yield f"Switching off {', '.join(self._kept)}, one at a time, is no cure."
        if self._unknown:
            yield (
                f"For {', '.join(self._unknown)} it is unknown: without each, the lowering fails "
                "in another way, or cannot be checked."
            )

    def _alike(self, known: Fault, found: Fault) -> bool:
        # These trials do not narrow a wrong program to its op.
        is_runtime = known.kind == found.kind == "runtime"
        return known.place[0] == found.place[0] if is_runtime else known.is_same(found)


def _settle_crash(trace: Trace, crash: Crash, request: Request, rerun: Rerun) -> Finding:
    trials, raiser = _SwitchTrials(trace, "crash", request, rerun), crash.raiser
    # Without a pass that every model needs, a verifier may merely have nothing left to refuse.
    tried = [s for s in crash.suspects if s.switchable and (raiser or not s.required)][:MAX_RERUNS]
    avoiding = _curing(trace, tried, trials.avoids)
    # Between two shipped passes, one's switch may only be hiding the node from the other.
    if raiser and raiser.switchable and not any(step.users for step in avoiding):
        avoiding += filter(trials.avoids, [raiser])
    if len(avoiding) == 1:
        cause = crash.failed if avoiding[0] is crash.raiser else avoiding[0]
        return copy_with(crash, cause=cause, reason=trials.cure(avoiding[0])).finding(trace)
    is_whole = not any(step.skip_reason and step.required for step in trace.steps)
    if raiser and not avoiding and is_whole and trials.cleared(crash.suspects):
        reason = "\n".join(["No check saw an earlier fault that explains it.", *trials.results()])
        return copy_with(crash, cause=crash.failed, reason=reason).finding(trace)
    return copy_with(crash, reason=trials.no_culprit(avoiding)).finding(trace)


def _settle_runtime(trace: Trace, finding: Finding, request: Request, rerun: Rerun) -> Finding:
    trials = _SwitchTrials(trace, "runtime", request, rerun)
    passes = [step for step in changing_passes(trace) if step.switchable]
    if finding.step:  # a delegate is wrong by itself; other switches could only keep ops out of it
        inside = {step.id for step in trace.descendants(trace.step(finding.step))}
        passes = [step for step in passes if step.id in inside or step.users]
    tried = list({step.name: step for step in reversed(passes)}.values())[::-1]
    tried = sorted(tried, key=partial(_rank, trace))[:MAX_RERUNS]
    avoiding = _curing(trace, tried, trials.avoids)
    if len(avoiding) != 1:
        return replace(finding, message=f"{finding.message}\n{trials.no_culprit(avoiding)}")
    (step,) = avoiding
    message = f"{finding.message}\nNo graph shows the fault in eager. {trials.cure(step)}"
    return replace(finding, message=message, step=step.id, culprit=step.name)


def _settle_misled(
    trace: Trace, finding: Finding, stale: Finding, request: Request, rerun: Rerun
) -> Iterator[Finding]:
    assert stale.step is not None
    without = _without(trace.step(stale.step), request, rerun)
    if without is None:
        return
    start = f"{finding.message}\nA second run settles it: with {stale.culprit} off"
    if any((f.kind, f.culprit) == (finding.kind, finding.culprit) for f in without.findings):
        yield replace(finding, message=f"{start}, this still happens.")
    elif without.outcome and without.outcome.status == "done" and not checker_crashed(without):
        message = f"{start} this does not happen, so the stale meta that it leaves is the cause."
        yield replace(finding, message=message, step=stale.step, culprit=stale.culprit)


def _curing(trace: Trace, steps: Sequence[Step], cures: Callable[[Step], bool]) -> list[Step]:
    """The user's passes come first, then optional ones, then those that a pipeline counts on.
    Where the flow is sound without one of the former, the latter need no trial."""
    for _, group in groupby(sorted(steps, key=partial(_rank, trace)), partial(_rank, trace)):
        if curing := list(filter(cures, group)):
            return curing
    return []


def _rank(trace: Trace, step: Step) -> int:
    return 0 if step.users else 2 if step.required else 1


def _without(step: Step, request: Request, rerun: Rerun) -> Trace | None:
    try:
        trace = rerun(replace(request.without([step.name]), program=None))
    except InputError:  # such as a --pass whose anchor no longer runs
        return None
    if trace.outcome and trace.outcome.stopped_by == "user":
        raise KeyboardInterrupt  # the user's, which the recording took as meant for itself
    return trace
