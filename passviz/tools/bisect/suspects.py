"""The passes whose switches are worth trying, each group in the order to try it in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from passviz.analysis.diff import total_counts
from passviz.analysis.pass_runs import outermost_pass
from passviz.analysis.select import failure
from passviz.tools.bisect.halving import Names
from passviz.tools.check import Fault, diagnose
from passviz.trace import Step, Trace
from passviz.trace.step import CODE_GENERATION


@dataclass(frozen=True)
class Suspects:
    """The passes that may have brought a fault, in groups."""

    raiser: str | None  # of a crash; it is in none of the groups
    raiser_is_required: bool  # then its switch may only be silencing a check
    users: Names  # the user's own, which are in one of the next two as well
    changing: Names
    idle: Names  # they changed nothing that a trace shows
    required: Names  # those that changed something, the ones that added or removed nodes first


def is_outside_passes(trace: Trace, fault: Fault) -> bool:
    """Whether the checks have cleared every pass of the `torch.compile` that has the fault."""
    if fault.culprit or not any(info.role for info in trace.graphs.values()):
        return False
    if crash := diagnose(trace) if fault.kind == "crash" else None:
        return crash.failed.name == CODE_GENERATION and not (crash.suspects or crash.cause)
    return fault.kind in ("runtime", "numerics") and fault.step is None


def suspects(trace: Trace, fault: Fault) -> Suspects:
    failed = failure(trace) if fault.kind == "crash" else None
    raiser = outermost_pass(trace, failed) if failed else None
    steps = trace.focused_steps
    if fault.kind == "runtime" and fault.step:
        # A delegate is wrong by itself. Other switches could only keep ops out of it.
        steps = trace.descendants(trace.step(fault.step))
    runs: dict[str, list[Step]] = {}
    for step in steps:
        if step.switchable and not step.skip_reason and outermost_pass(trace, step) is step:
            runs.setdefault(step.name, []).append(step)
    runs.pop(raiser.name if raiser else "", None)

    def those(test: Callable[[Step], object]) -> Names:
        return tuple(name for name, each in runs.items() if any(map(test, each)))

    def is_structural(step: Step) -> bool:
        counts = total_counts(trace, step)
        return bool(counts.added or counts.removed)

    changing = those(lambda step: step.status == "changed" and not step.required)
    required = those(lambda step: step.status == "changed" and step.required)
    return Suspects(
        raiser.name if raiser else None,
        bool(raiser and raiser.required),
        those(lambda step: step.users),
        changing,
        those(lambda step: not step.required and step.name not in changing),
        tuple(sorted(required, key=lambda name: not any(map(is_structural, runs[name])))),
    )
