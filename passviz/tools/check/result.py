"""All that is wrong with a lowering, or worth knowing about it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from passviz.tools.check.claims import wrong_claims
from passviz.tools.check.compared import Compared
from passviz.tools.check.crash import crashes
from passviz.tools.check.fixpoints import unsettled_loops
from passviz.tools.check.recorded import recorded_findings
from passviz.tools.check.undone import undone_work
from passviz.trace import Finding, Trace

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
    found = [finding for check in _CHECKS for finding in check(trace) if trace.in_focus(finding)]
    last = len(trace.steps) + 1
    return sorted(found, key=lambda f: (_RANKS[f.severity], f.kind != "crash", f.step or last))


def unchecked(trace: Trace) -> list[str]:
    """What the findings say nothing about, so that their silence is not read as health."""
    gaps = []
    if not trace.ran("graphs"):
        gaps.append(
            'graph validity, meta["val"] and postconditions: they need the live graphs, '
            "so run `passviz check` on the model or script"
        )
    if not trace.ran("values"):
        gaps.append("values: run `passviz check --numerics` on the model or script")
    gaps += [each.gap for each in trace.coverage if each.state != "ran"]
    if trace.outcome is None or trace.outcome.status == "stopped":
        where = f" after {trace.steps[-1].key}" if trace.steps else ""
        gaps.append(f"the rest of the lowering: the trace ends{where}")
    return gaps


def compared_steps(trace: Trace) -> tuple[int, int]:
    """After how many changing steps the values were compared, and of how many."""
    tallies = [each for each in trace.results(Compared) if _in_focus(trace, each)]
    compared = sum(each.steps for each in tallies)
    return compared, compared + sum(len(each.missed) for each in tallies)


def input_cases(trace: Trace, check: str) -> list[tuple[str, tuple[str, ...]]]:
    """For each method that the check ran, its name and the labels of its sets of inputs."""
    tallies = (e for e in trace.results(Compared) if e.check == check and _in_focus(trace, e))
    named = ((trace.graphs[each.graph], each.cases) for each in tallies)
    return [(info.name, cases) for info, cases in named if info.kind == "method"]


def _in_focus(trace: Trace, tally: Compared) -> bool:
    return tally.graph in trace.graphs and trace.in_focus(trace.graphs[tally.graph])


def checker_crashed(trace: Trace) -> bool:
    """Whether a fault in passviz kept the checks from the rest of the lowering."""
    return any(each.state == "crashed" for each in trace.coverage)


def is_cut_short(trace: Trace) -> bool:
    """Whether the trace lacks a part of the lowering: it was stopped, or its file is damaged."""
    lost = any(each.check == "recording" and each.state != "ran" for each in trace.coverage)
    return lost or trace.outcome is None or trace.outcome.status == "stopped"


def runtime_agrees(trace: Trace) -> bool:
    """Whether every method of the finished program ran, and gave eager's results."""
    states = {each.state for each in trace.coverage if each.check in ("runtime", "code")}
    differs = any(f.symptom in ("fails", "differs") for f in trace.findings)
    return states == {"ran"} and not differs and not checker_crashed(trace)
