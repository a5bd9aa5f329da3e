"""A fault in a form that other runs can be held against: is it the same one, gone, or another?"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from passviz.analysis.pass_runs import outermost_pass
from passviz.analysis.select import failure, node_at
from passviz.tools.check.result import findings, runtime_agrees
from passviz.trace import Finding, Trace
from passviz.trace.coverage import Check, Coverage
from passviz.trace.finding import FindingKind

TrialVerdict = Literal["kept", "gone", "other"]

_FIRST = ("crash", "numerics", "runtime")
_OF_THE_MODEL = ("fake-kernel", "unshared-state", "dynamic-size")
_SEEN_BY: dict[str, Check] = {
    "numerics": "values",
    "invalid-graph": "graphs",
    "stale-meta": "graphs",
    "postcondition": "graphs",
    "dynamic-size": "graphs",
    "memory-plan": "graphs",
}
_PATH = re.compile(r"\S*/\S*")
_WORD = re.compile(r"\b[A-Za-z_]\w*(?:\.\w+)*")
_NUMBERED = re.compile(r".*_\d+|[su]\d+")  # generated names, and symbolic sizes


@dataclass(frozen=True)
class Fault:
    """An error finding, reduced to what must be equal for another run to have the same one."""

    kind: FindingKind | Literal["test"]
    summary: str
    detail: str = ""
    place: tuple[str | None, ...] = ()  # what must be equal in the same fault
    words: frozenset[str] = frozenset()  # of its error message
    names: frozenset[str] = frozenset()  # the words that are names of nodes, and so may change
    culprit: str | None = None
    step: int | None = None
    node: int | None = None
    is_models: bool = False  # it lies in the model or in how it is exported, and in no pass
    pattern: str | None = None

    def is_same(self, other: Fault) -> bool:
        if (self.kind, self.place) != (other.kind, other.place):
            return False
        return self.words ^ other.words <= self.names | other.names


class Trial(NamedTuple):
    """A re-run, and what became of the fault in it."""

    verdict: TrialVerdict
    trace: Trace
    trouble: str = ""  # what went wrong instead


def faults(trace: Trace) -> list[Fault]:
    """A crash first, then wrong numbers, then the other errors that `check` reports."""
    found = [_fault(trace, each) for each in findings(trace) if each.severity == "error"]
    return sorted(found, key=lambda f: _FIRST.index(f.kind) if f.kind in _FIRST else len(_FIRST))


def judge(trace: Trace, fault: Fault, baseline: Trace, known: Sequence[Fault]) -> Trial:
    """`known` are the baseline's faults. A run that has a new one says nothing of `fault`."""
    found = faults(trace)
    if any(map(fault.is_same, found)):
        return Trial("kept", trace)
    for each in found:
        if not any(map(each.is_same, known)):
            return Trial("other", trace, each.summary)
    ending = trace.outcome
    # Without a vendor's SDK every run stops, and at the same place.
    if ending and ending.status == "stopped" and not _ends_alike(trace, baseline):
        return Trial("other", trace, "The lowering does not finish in time.")
    if gap := _unchecked(trace, fault, baseline):
        return Trial("other", trace, gap)
    return Trial("gone", trace)


def why_no_cure(trial: Trace, baseline: Trace) -> str:
    """Why a run that lacks the fault does not show its switches to be a cure, or an empty string.

    It must pass every check, and leave out nothing that the baseline did not.
    """
    if errors := faults(trial):
        return f"`passviz check` still finds an error. {errors[0].summary}"
    finished = trial.outcome and trial.outcome.status == "done"
    if not (finished or _ends_alike(trial, baseline)):
        return "it is unknown whether the program is right: the lowering does not finish."
    if not trial.ran("values"):
        return "it is unknown whether the program is right: its values were not checked."
    before = {part for each in baseline.coverage for part in _left_out(each)}
    for each in trial.coverage:
        is_news = each.check in ("values", "runtime", "code", "memory") and _left_out(each) - before
        if each.state == "crashed" or is_news:
            return f"it is unknown whether the program is right. Not checked: {each.gap}"
    return ""


def _unchecked(trace: Trace, fault: Fault, baseline: Trace) -> str:
    """Why the checks could not have seen the fault in this run, or an empty string."""
    if fault.kind == "runtime" and not runtime_agrees(trace):
        return "The finished program cannot be held against eager."
    if fault.kind in ("memory-plan", "unshared-state") and not _has_program(trace):
        return "It makes no program."
    needed = _SEEN_BY.get(fault.kind)
    if needed and not trace.ran(needed):
        return f"Its {needed} were not checked."
    before = {part for each in baseline.coverage for part in _left_out(each)}
    for each in trace.coverage:
        if each.state == "crashed" or (needed and _left_out(each) - before):
            return f"Not checked: {each.gap}"
    return ""


def _has_program(trace: Trace) -> bool:
    return trace.outcome is not None and trace.outcome.program_size is not None


def _left_out(coverage: Coverage) -> set[tuple[str, str, str]]:
    steps = () if coverage.state == "ran" else coverage.steps or ("",)
    return {(coverage.check, coverage.graph, step) for step in steps}


def _ends_alike(a: Trace, b: Trace) -> bool:
    return all(each.outcome and each.outcome.stopped_by == "missing-sdk" for each in (a, b))


def _fault(trace: Trace, finding: Finding) -> Fault:
    summary, _, detail = finding.message.partition("\n")
    place: tuple[str | None, ...] = (finding.culprit,)
    message, names = "", set[str]()
    if finding.kind == "crash":
        place, message, names = _crash(trace)
    elif finding.kind == "runtime":
        step = trace.step(finding.step or len(trace.steps))
        node = node_at(trace, finding.node, step) if finding.node else None
        message = finding.error
        place = (finding.symptom, node.target if node else None)
    words = frozenset(_WORD.findall(_PATH.sub("", message.strip().partition("\n")[0])))
    varying = frozenset(word for word in words if word in names or _NUMBERED.fullmatch(word))
    where = (finding.culprit, finding.step, finding.node)
    is_models = finding.symptom == "refused" or (
        finding.kind in _OF_THE_MODEL and not finding.culprit
    )
    place += (finding.pattern,) if finding.pattern else ()
    facts = (place, words, varying, *where, is_models, finding.pattern)
    return Fault(finding.kind, summary, detail, *facts)


def _crash(trace: Trace) -> tuple[tuple[str | None, ...], str, set[str]]:
    failed = failure(trace)
    if failed is None or failed.error is None:
        return (), trace.outcome.message if trace.outcome else "", set()
    raiser, error = outermost_pass(trace, failed), failed.error
    graphs = (*map(trace.final, trace.graphs), trace.before(raiser or failed))
    names = {node.name for graph in graphs for node in graph}
    return (raiser.name if raiser else None, error.type, error.at), error.message, names


def fault_document(fault: Fault | None) -> dict[str, str] | None:
    return {"kind": fault.kind, "message": fault.summary} if fault else None
