"""Lists the passes whose switches are worth trying, in the order to try them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from passviz.analysis.diff import total_counts
from passviz.analysis.pass_runs import outermost_pass
from passviz.tools.bisect.halving import Names
from passviz.tools.check import Fault, diagnose
from passviz.trace import Step, Trace
from passviz.trace.step import CODE_GENERATION


@dataclass(frozen=True)
class Suspects:
    """The passes that may have caused a fault, in groups."""

    raiser: str | None  # the pass that raised, if any; it is in none of the groups
    raiser_is_required: bool  # if so, switching it off may only silence a verifier
    users: Names  # the user's own passes, which are also in one of the next two groups
    changing: Names  # optional passes that changed a graph
    idle: Names  # optional passes that changed nothing that a trace shows
    required: Names  # required passes that changed a graph; those that add or remove nodes first


def is_outside_passes(trace: Trace, fault: Fault) -> bool:
    """Return whether the fault is under `torch.compile`, and the checks cleared every pass."""
    if fault.culprit or not any(info.role for info in trace.graphs.values()):
        return False
    if crash := diagnose(trace) if fault.kind == "crash" else None:
        return crash.failed.name == CODE_GENERATION and not (crash.suspects or crash.cause)
    return fault.kind in ("runtime", "numerics") and fault.step is None


def suspects(trace: Trace, fault: Fault) -> Suspects:
    failed = trace.step(fault.failed_step) if fault.failed_step else None
    raiser = outermost_pass(trace, failed) if failed else None
    steps = trace.focused_steps
    if fault.kind == "runtime" and fault.step:
        # One delegate is wrong, and other switches could only keep ops out of it.
        steps = trace.descendants(trace.step(fault.step))
    runs: dict[str, list[Step]] = {}
    for step in steps:
        if step.switchable and not step.skip_reason and outermost_pass(trace, step) is step:
            runs.setdefault(step.name, []).append(step)
    runs.pop(raiser.name if raiser else "", None)

    def passes_where(test: Callable[[Step], object]) -> Names:
        return tuple(name for name, each in runs.items() if any(map(test, each)))

    def is_structural(step: Step) -> bool:
        counts = total_counts(trace, step)
        return bool(counts.added or counts.removed)

    changing = passes_where(lambda step: step.status == "changed" and not step.required)
    required = passes_where(lambda step: step.status == "changed" and step.required)
    return Suspects(
        raiser.name if raiser else None,
        bool(raiser and raiser.required),
        passes_where(lambda step: step.users),
        changing,
        passes_where(lambda step: not step.required and step.name not in changing),
        tuple(sorted(required, key=lambda name: not any(map(is_structural, runs[name])))),
    )
