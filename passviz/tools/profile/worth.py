"""Measures what each pass or pattern is worth, by building the program without it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from passviz.analysis.pass_runs import changing_passes
from passviz.analysis.passes import switch_rows
from passviz.errors import InputError, did_you_mean
from passviz.protocol.request import Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.profile.task import TimeProgram
from passviz.trace import Trace
from passviz.trace.timings import Slowdown, Timings

# Two builds of one program differ by up to this much, because their memory is laid out differently.
_SMALLEST_EFFECT = 0.02


@dataclass(frozen=True)
class Worth:
    """How much slower one method is without one pass or pattern."""

    name: str
    slowdown: Slowdown

    @property
    def is_measurable(self) -> bool:
        found = self.slowdown
        return not found.low <= 1 <= found.high and abs(found.ratio - 1) > _SMALLEST_EFFECT


def candidates(trace: Trace, named: str | None) -> list[str]:
    """Return the named pass, or else each optional pass and each pattern that changed a graph."""
    rows = {row.name: row for row in switch_rows(trace) if row.switchable}
    if named and named not in rows:
        raise InputError(
            f"No pass or pattern named {named!r} ran.{did_you_mean(named, rows)} "
            "`passviz steps` lists the passes."
        )
    if named and not rows[named].enabled:
        raise InputError(f"{named} is already switched off. Switch it on to measure its worth.")
    if named:
        return [named]
    changing = {step.name for step in changing_passes(trace) if trace.in_focus(step)}
    return [
        name
        for name, row in rows.items()
        if row.enabled and (row.applied if row.within else name in changing and not row.required)
    ]


def measure(
    trials: TrialRunner, request: Request, task: TimeProgram, names: Sequence[str]
) -> Iterator[Worth]:
    """Lower once without each pass. `task` is that of the baseline run, which saved its methods."""
    comparing = replace(request, program=None, inputs=task.inputs).with_task(
        replace(task, save_to=None, baseline=task.save_to)
    )
    for number, name in enumerate(names, 1):
        trials.watcher.say(f"Timing the program without {name} ({number} of {len(names)}).")
        trace = trials.lower(comparing.without([name]))
        slowdowns = [each for stored in trace.results(Timings) for each in stored.slowdowns]
        for slowdown in slowdowns or [Slowdown("", problem=_why_not_built(trace))]:
            yield Worth(name, slowdown)


def _why_not_built(trace: Trace) -> str:
    if trace.outcome and trace.outcome.status == "failed":
        last_line = trace.outcome.message.strip().rpartition("\n")[2]
        return f"the lowering fails without it: {last_line}"
    return "the lowering does not finish without it"
