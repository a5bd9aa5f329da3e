"""Narrows a faulty pass to one of its runs, and that run to one rewrite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from passviz.analysis.diff import rewrites
from passviz.analysis.pass_runs import outermost_pass, runs_of
from passviz.tools.bisect.halving import first_faulty_index
from passviz.tools.bisect.result import Bisection, Skip
from passviz.tools.bisect.trials import Trials
from passviz.tools.check import Fault, Trial, TrialVerdict, faults
from passviz.trace import Step, Trace


def narrow(trials: Trials, found: Bisection) -> Iterator[tuple[Step | None, str]]:
    """Yield ever smaller steps that cause the fault, with a note if the search gets stuck.

    What `check` proved by running the graph between rewrites is final. Otherwise the pass runs
    again with some of its rewrites skipped.
    """
    trace, fault = found.trace, found.fault
    is_proven = fault and fault.proven and fault.culprit == found.culprit
    if is_proven and fault and fault.first_step and found.step:
        note = (
            f"The faulty rewrite is among steps {fault.first_step} to {found.step.id}. The graph "
            "cannot run between them."
        )
        yield outermost_pass(trace, found.step), note
        return
    if found.step and found.step.kind == "rewrite":
        return
    runs = runs_of(trace, found.culprit)
    run = outermost_pass(trace, found.step) if found.step else _faulty_run(trials, found, runs)
    if run is None:
        yield None, f"The pass runs {len(runs)} times, and the faulty run could not be identified."
        return
    yield found.step or run, ""
    edits = _edits(trace, run)
    if not edits or (is_proven and len(edits) > 1):
        return
    off = [*_others_off(found), *(switch_of(step) for step in runs if step.id > run.id)]
    if rewrite := _faulty_rewrite(trials, run, edits, off):
        yield rewrite, ""
    elif run.error is None:
        yield found.step or run, f"None of its {len(edits)} rewrites could be singled out."


def _faulty_run(trials: Trials, found: Bisection, runs: Sequence[Step]) -> Step | None:
    active = [step for step in runs if step.status in ("changed", "failed")] or runs
    if len(active) == 1:
        return active[0]

    def with_first(count: int) -> TrialVerdict:
        later = [switch_of(step) for step in runs if step.id >= active[count].id]
        return trials.verdict([*_others_off(found), *later])

    index = first_faulty_index(len(active), with_first)
    return None if index is None else active[index]


def _faulty_rewrite(trials: Trials, run: Step, edits: list[Step], off: list[str]) -> Step | None:
    inner = trials.baseline.descendants(run)
    if len(edits) == 1 and run.error is None and all(step.kind != "between" for step in inner):
        return edits[0]

    def skipping(index: int, alone: bool = False) -> TrialVerdict:
        what = f"{run.name} {'without' if alone else 'up to just before'} rewrite {index + 1}"
        skip = Skip(run.name, run.run, edits[index].tick, alone)
        trial = trials.without(off, skip, f"{what} of {len(edits)}")
        again = next((step for step in trial.trace.steps if step.key == run.key), None)
        # Not every rewrite can be skipped, and the trace shows whether these were.
        done = len(_edits(trial.trace, again)) if again else None
        if done != index or _has_moved(trials.fault, trial):
            return "other"
        return trial.verdict

    index = first_faulty_index(len(edits), skipping)
    # Skipping everything from the last rewrite on also skips whatever the pass does after it.
    if index is None or (index == len(edits) - 1 and skipping(index, alone=True) != "gone"):
        return None
    return edits[index]


def _has_moved(fault: Fault | None, trial: Trial) -> bool:
    """Return whether the fault is now at another node, so that skipping itself may cause it."""
    if fault is None or trial.verdict != "kept":
        return False
    return any(each.node != fault.node for each in faults(trial.trace) if each.is_same(fault))


def _edits(trace: Trace, run: Step) -> list[Step]:
    edits = (step for step in rewrites(trace, run) if step.status != "unchanged")
    return sorted(edits, key=lambda step: step.tick)


def _others_off(found: Bisection) -> list[str]:
    return [switch for switch in found.workaround if switch.partition("#")[0] != found.culprit]


def switch_of(run: Step) -> str:
    return f"{run.name}#{run.run}"
