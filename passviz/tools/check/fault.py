"""Decides whether a fault is still there in another run, for `check`, `bisect` and `reduce`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from passviz.analysis.pass_runs import outermost_pass
from passviz.analysis.select import failure, node_at
from passviz.tools.check.result import findings, runtime_agrees
from passviz.tools.check.verdict import open_gaps
from passviz.trace import Finding, Step, Trace
from passviz.trace.coverage import Check, Coverage
from passviz.trace.finding import FindingKind, Symptom

# `kept`: the run has the same fault. `gone`: the checks would have seen the fault, and did not.
# `other`: the run failed in another way or could not be checked, so it proves nothing.
TrialVerdict = Literal["kept", "gone", "other"]

_MOST_SERIOUS = ("crash", "numerics", "runtime")
_MODEL_FAULTS = ("fake-kernel", "unshared-state", "dynamic-size")
_DETECTED_BY: dict[str, Check] = {
    "numerics": "values",
    "invalid-graph": "graphs",
    "stale-meta": "graphs",
    "postcondition": "graphs",
    "dynamic-size": "graphs",
    "memory-plan": "graphs",
}
_PATH = re.compile(r"\S*/\S*")
_WORD = re.compile(r"\b[A-Za-z_]\w*(?:\.\w+)*")
_GENERATED_NAME = re.compile(r".*_\d+|[su]\d+")  # a numbered node, or a symbolic size


class Signature(NamedTuple):
    """The facts that must be equal for two runs to have the same fault."""

    pass_name: str | None = None  # the pass that raised, or the one that introduced the fault
    pattern: str | None = None
    error_type: str = ""
    raised_at: str | None = None
    symptom: Symptom | None = None


@dataclass(frozen=True)
class Fault:
    """An error finding, in a form that can be compared between runs."""

    kind: FindingKind | Literal["test", "hang"]
    summary: str
    detail: str = ""
    signature: Signature = field(default_factory=Signature)
    words: frozenset[str] = frozenset()  # the words of its error message
    node_names: frozenset[str] = frozenset()  # the words that name nodes, and so vary between runs
    op: str | None = None  # the op that a wrong program was traced to
    culprit: str | None = None
    step: int | None = None
    node: int | None = None
    graph: int | None = None  # set where no step says which graph has the fault
    is_in_model: bool = False  # the model or its export is at fault, and no pass is
    failed_step: int | None = None  # for a crash, the step that raised
    proven: bool = False  # as in `Finding`: the graph was run before and after `step`
    first_step: int | None = None  # as in `Finding`: the fault lies between this and `step`

    @property
    def pattern(self) -> str | None:
        return self.signature.pattern

    def is_same(self, other: Fault) -> bool:
        if (self.kind, self.signature) != (other.kind, other.signature):
            return False
        # Tracing a wrong program to an op takes more lowerings, so some trials skip it.
        if self.op and other.op and self.op != other.op:
            return False
        return self.words ^ other.words <= self.node_names | other.node_names


class Trial(NamedTuple):
    """A repeated lowering, and what became of the fault in it."""

    verdict: TrialVerdict
    trace: Trace
    trouble: str = ""  # why the verdict is `other`


def faults(trace: Trace) -> list[Fault]:
    """Return the errors that `check` reports: a crash first, then wrong results, then the rest."""

    def rank(fault: Fault) -> int:
        return (*_MOST_SERIOUS, fault.kind).index(fault.kind)

    errors = (each for each in findings(trace) if each.severity == "error")
    return sorted((fault_of(trace, each) for each in errors), key=rank)


def judge(trace: Trace, fault: Fault, baseline: Trace, known: Sequence[Fault]) -> Trial:
    """Decide what became of `fault` in a trial. `known` are all the faults of the baseline run."""
    found = faults(trace)
    if any(map(fault.is_same, found)):
        return Trial("kept", trace)
    new = [each for each in found if not any(map(each.is_same, known))]
    if new and not _disproves(trace, fault):
        return Trial("other", trace, new[0].summary)
    if trace.outcome and trace.outcome.status == "stopped" and not _both_lack_sdk(trace, baseline):
        return Trial("other", trace, f"The lowering does not finish. {trace.outcome.message}")
    if reason := _why_undetectable(trace, fault, baseline):
        return Trial("other", trace, reason)
    return Trial("gone", trace)


def why_not_a_workaround(trial: Trace, baseline: Trace) -> str:
    """Return why the switches of a trial without the fault are not a safe workaround, or "".

    The trial must pass every check, and must be checked as fully as the baseline was.
    """
    if errors := faults(trial):
        return f"`passviz check` still finds an error. {errors[0].summary}"
    if not (_finished(trial) or _both_lack_sdk(trial, baseline)):
        return "it is unknown whether the program is right: the lowering does not finish."
    if not trial.ran("values"):
        return "it is unknown whether the program is right: its values were not checked."
    if gap := _new_gap(trial, baseline, ("values", "runtime", "code", "memory")):
        return f"it is unknown whether the program is right. Not checked: {gap}"
    return ""


def fault_document(fault: Fault | None) -> dict[str, str] | None:
    return {"kind": fault.kind, "message": fault.summary} if fault else None


def _disproves(trace: Trace, fault: Fault) -> bool:
    """Return whether the end of a trial shows that the fault is gone, whatever else went wrong.

    With a required pass off, a new error is expected and may be the old one in another form.
    """
    if any(step.skip_reason and step.required for step in trace.steps) or not _finished(trace):
        return False
    return fault.kind == "crash" or (fault.kind == "runtime" and runtime_agrees(trace))


def _why_undetectable(trace: Trace, fault: Fault, baseline: Trace) -> str:
    """Return why the checks could not have seen the fault in this trial, or ""."""
    if fault.kind == "runtime" and not runtime_agrees(trace):
        return "The finished program could not be compared with the eager model."
    has_program = trace.outcome is not None and trace.outcome.program_size is not None
    if fault.kind in ("memory-plan", "unshared-state") and not has_program:
        return "The lowering makes no program."
    check = _DETECTED_BY.get(fault.kind)
    if check and not trace.ran(check):
        return f"Its {check} were not checked."
    gap = _new_gap(trace, baseline, [each.check for each in trace.coverage] if check else ())
    return gap and f"Not checked: {gap}"


def _new_gap(trace: Trace, baseline: Trace, checks: Sequence[Check]) -> str:
    """Describe a check that crashed, or something that `checks` skipped only in this trial."""
    if not (gaps := open_gaps(trace)):
        return ""
    before = {part for each in baseline.coverage for part in _skipped(each)}
    for each in trace.coverage:
        if each.state == "crashed" or (each.check in checks and _skipped(each) - before):
            return each.gap
    return gaps[0] if checks and not open_gaps(baseline) else ""


def _skipped(coverage: Coverage) -> set[tuple[str, str, str]]:
    steps = () if coverage.state == "ran" else coverage.steps or ("",)
    return {(coverage.check, coverage.graph, step) for step in steps}


def _finished(trace: Trace) -> bool:
    return trace.outcome is not None and trace.outcome.status == "done"


def _both_lack_sdk(a: Trace, b: Trace) -> bool:
    """Without a vendor's SDK, every run stops at the same place."""
    return all(each.outcome and each.outcome.stopped_by == "missing-sdk" for each in (a, b))


def fault_of(trace: Trace, finding: Finding) -> Fault:
    summary, _, detail = finding.message.partition("\n")
    signature = Signature(finding.culprit, finding.pattern)
    message, names, op, failed = "", set[str](), None, None
    if finding.kind == "numerics":
        signature = signature._replace(symptom=finding.symptom)
    elif finding.kind == "runtime":
        step = trace.step(finding.step or len(trace.steps))
        node = node_at(trace, finding.node, step) if finding.node else None
        signature, message = Signature(symptom=finding.symptom), finding.error
        op = node.target if node else None
    elif finding.kind == "crash":
        signature, message = Signature(), trace.outcome.message if trace.outcome else ""
        if (failed := _failed_step(trace, finding)) and (error := failed.error):
            raiser = outermost_pass(trace, failed)
            raiser_name = raiser.name if raiser else None
            signature = Signature(raiser_name, finding.pattern, error.type, error.at)
            graphs = (*map(trace.final, trace.graphs), trace.before(raiser or failed))
            message, names = error.message, {node.name for graph in graphs for node in graph}
    words = frozenset(_WORD.findall(_PATH.sub("", message.strip().partition("\n")[0])))
    is_model_fault = finding.kind in _MODEL_FAULTS and not finding.culprit
    return Fault(
        finding.kind,
        summary,
        detail,
        signature,
        words,
        frozenset(word for word in words if word in names or _GENERATED_NAME.fullmatch(word)),
        op,
        finding.culprit,
        finding.step,
        finding.node,
        finding.graph,
        is_in_model=is_model_fault or finding.symptom == "refused",
        failed_step=failed.id if failed else None,
        proven=finding.proven,
        first_step=finding.first_step,
    )


def _failed_step(trace: Trace, crash: Finding) -> Step | None:
    """Return the innermost step that raised. The finding's own step may be an earlier cause.

    A trace can have several such steps, since a script may catch an exception and go on.
    """
    if crash.step is None:
        return None
    own = trace.step(crash.step)
    later = next((step for step in trace.steps[crash.step :] if step.error), None)
    failed = own if own.error else failure(trace) or later
    inner = [step for step in trace.descendants(failed) if step.error] if failed else []
    return inner[-1] if inner else failed
