"""Gathers the findings of a trace, and counts what the value checks compared."""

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
    """Return the findings by severity, with crashes first, and then in the order of the steps.

    The first line of each message is a complete summary.
    """
    found = [finding for check in _CHECKS for finding in check(trace) if trace.in_focus(finding)]
    last = len(trace.steps) + 1
    return sorted(found, key=lambda f: (_RANKS[f.severity], f.kind != "crash", f.step or last))


def compared_steps(trace: Trace) -> tuple[int, int]:
    """Return how many steps were compared, and how many changed a graph."""
    tallies = [each for each in trace.results(Compared) if _in_focus(trace, each)]
    compared = sum(each.steps for each in tallies)
    return compared, compared + sum(len(each.missed) for each in tallies)


def input_cases(trace: Trace, check: str) -> list[tuple[str, tuple[str, ...]]]:
    """Return the name of each method that the check ran, with the labels of its inputs."""
    tallies = (e for e in trace.results(Compared) if e.check == check and _in_focus(trace, e))
    named = ((trace.graphs[each.graph], each.cases) for each in tallies)
    return [(info.name, cases) for info, cases in named if info.kind == "method"]


def _in_focus(trace: Trace, tally: Compared) -> bool:
    return tally.graph in trace.graphs and trace.in_focus(trace.graphs[tally.graph])


def checker_crashed(trace: Trace) -> bool:
    """Return whether a bug in passviz stopped the checks."""
    return any(each.state == "crashed" for each in trace.coverage)


def runtime_agrees(trace: Trace) -> bool:
    """Return whether every method of the finished program ran and gave the results of eager."""
    states = {each.state for each in trace.coverage if each.check in ("runtime", "code")}
    differs = any(f.symptom in ("fails", "differs") for f in trace.findings)
    return states == {"ran"} and not differs and not checker_crashed(trace)
