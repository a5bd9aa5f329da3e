"""Decides whether a lowering is clean, has an error, or was not checked well enough to tell.

A check is a chain of links from the eager model to the finished program, and each link is a
`Coverage` record. The steps that need a link are read from the trace itself, so a step for which
no check wrote anything counts as not checked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from passviz.analysis.pass_runs import outermost_pass
from passviz.tools.check.result import findings
from passviz.trace import Finding, Step, Trace
from passviz.trace.coverage import Coverage

Verdict = Literal["clean", "error", "inconclusive"]

EXIT_CODES: dict[Verdict, int] = {"clean": 0, "error": 1, "inconclusive": 3}


def verdict(trace: Trace, found: Sequence[Finding] | None = None) -> Verdict:
    """Return the verdict. Pass the trace's findings as `found` if they are already at hand."""
    if any(each.severity == "error" for each in (findings(trace) if found is None else found)):
        return "error"
    return "inconclusive" if open_gaps(trace) else "clean"


def open_gaps(trace: Trace) -> list[str]:
    """Return what was asked for and not checked. Any of these rules out a clean verdict."""
    gaps = []
    if not trace.ran("graphs"):
        gaps.append(
            'graph validity, meta["val"] and postconditions: they need the live graphs, '
            "so run `passviz check` on the model or script"
        )
    elif not (trace.ran("code") or any(step.kind == "pass" for step in trace.steps)):
        gaps.append("anything: no pass ran")
    gaps += [each.gap for each in _skipped(trace) if not _is_spanned(each, trace)]
    gaps += _missing_links(trace)
    if trace.outcome is None or trace.outcome.status == "stopped":
        where = f" after {trace.steps[-1].key}" if trace.steps else ""
        why = f". {trace.outcome.message}" if trace.outcome and trace.outcome.message else ""
        gaps.append(f"the rest of the lowering: the trace ends{where}{why}")
    return gaps


def unchecked(trace: Trace) -> list[str]:
    """Return all that was not checked: the open gaps, and those that do not affect the verdict."""
    gaps = open_gaps(trace)
    if not trace.ran("values"):
        gaps.append("values: run `passviz check --numerics` on the model or script")
    spanned = (each for each in _skipped(trace) if _is_spanned(each, trace))
    return gaps + [f"{each.gap} (an end-to-end comparison covers it)" for each in spanned]


def _skipped(trace: Trace) -> Iterator[Coverage]:
    for each in trace.coverage:
        graphs = [trace.graphs[graph] for graph in each.graphs if graph in trace.graphs]
        if each.state != "ran" and (not graphs or any(map(trace.in_focus, graphs))):
            yield each


def _is_spanned(gap: Coverage, trace: Trace) -> bool:
    """Return whether a longer link, whose ends were compared, includes one that was skipped."""
    if gap.span is None:
        return False
    links = (link for link in trace.coverage if link.state == "ran")
    return any(link.covers(gap.graphs[0], *gap.span) for link in links if gap.graphs)


def _missing_links(trace: Trace) -> Iterator[str]:
    # Older traces have a single record for all the steps that they do not list as skipped.
    is_chain = trace.ran("values") and Coverage("values") not in trace.coverage
    if not is_chain or trace.outcome is None or any(c.state == "crashed" for c in trace.coverage):
        return
    links, missed = defaultdict(list), defaultdict(list)
    for link in trace.coverage:
        for graph in link.graphs:
            links[graph].append(link)
    for step, graph in _changing_steps(trace):
        if not any(link.covers(graph, step.id, step.id) for link in links[graph]):
            missed[trace.graphs[graph].name].append(step.name)
    for name, steps in missed.items():
        yield Coverage("values", "skipped", "no check ran", name, tuple(steps)).gap
    if trace.outcome.program_size is not None:
        kinds = {each.check for each in trace.coverage} | {each.kind for each in trace.findings}
        if "runtime" not in kinds:
            yield Coverage("runtime", "skipped", "it was not run").gap


def _changing_steps(trace: Trace) -> Iterator[tuple[Step, int]]:
    """Yield each outermost step that changed a graph, with the id of its method or partition."""
    for step in trace.focused_steps:
        is_change = step.kind in ("pass", "between") and step.status == "changed"
        if is_change and step.graph and outermost_pass(trace, step) in (step, None):
            info = trace.graphs[step.graph]
            while info.kind == "branch" and info.parent:
                info = trace.graphs[info.parent]
            yield step, info.id
