"""All that is wrong with a lowering, or worth knowing about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from passviz.analysis.checks.claims import wrong_claims
from passviz.analysis.checks.crash import crashes
from passviz.analysis.checks.fixpoints import unsettled_loops
from passviz.analysis.checks.recorded import recorded_findings
from passviz.analysis.checks.undone import undone_work
from passviz.trace import Finding, Trace
from passviz.trace.coverage import GRAPHS_CHECKED, NOT_CHECKED, NUMERICS_CHECKED

_CHECKS: tuple[Callable[[Trace], Iterable[Finding]], ...] = (
    recorded_findings,
    crashes,
    unsettled_loops,
    wrong_claims,
    undone_work,
)
_RANKS = {"error": 0, "warning": 1, "note": 2}


def findings(trace: Trace) -> list[Finding]:
    """The gravest first, a crash ahead of all, then in step order.

    A message's first line stands on its own.
    """
    found = [finding for check in _CHECKS for finding in check(trace)]
    last = len(trace.steps) + 1
    return sorted(found, key=lambda f: (_RANKS[f.severity], f.kind != "crash", f.step or last))


def unchecked(trace: Trace) -> list[str]:
    """What the findings say nothing about, so that their silence is not read as health."""
    gaps = []
    if GRAPHS_CHECKED not in trace.notes:
        gaps.append(
            'graph validity, meta["val"] and postconditions: they need the live graphs, '
            "so run `passviz check` on the model"
        )
    if NUMERICS_CHECKED not in trace.notes:
        gaps.append("values: run `passviz check --numerics` on the model")
    gaps += [note.removeprefix(NOT_CHECKED) for note in trace.notes if note.startswith(NOT_CHECKED)]
    if trace.outcome is None or trace.outcome.status == "stopped":
        where = f" after {trace.steps[-1].key}" if trace.steps else ""
        gaps.append(f"the rest of the lowering: the trace ends{where}")
    return gaps
