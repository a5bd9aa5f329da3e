"""Reads the records of an older format as those of the current one.

Format 1 stored facts as fixed sentences. This is the only code that knows their wording.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from passviz.trace import records
from passviz.trace.coverage import Check, Coverage
from passviz.trace.finding import Finding
from passviz.trace.recipe import Outcome, StopCause
from passviz.trace.step import Source, Step, split_location

_RAN: dict[str, Check] = {
    'Each step was checked: its graph, meta["val"] and conditions.': "graphs",
    "The graphs were run after each changing step.": "values",
    "On ExecuTorch's runtime, the finished program agrees with eager.": "runtime",
}
_NO_VALUES = re.compile(r"Not checked: values of (.*?), not comparable at (.*?): (.*)", re.DOTALL)
_NO_RUNTIME = re.compile(r"Not checked: the finished program: (.*)", re.DOTALL)
_CHECK_CRASHED = re.compile(r"Not checked: from (.*?) on: a check raised (.*)", re.DOTALL)
_RECORDER_CRASHED = re.compile(
    r"The trace is incomplete from here on: .*|LiveChecks failed with .*", re.DOTALL
)
_UPSTREAM_PATH = re.compile(r"[/\\](executorch[/\\](exir|backends|extension)|torch|torchao)[/\\]")
_RUNTIME = re.compile(r"On ExecuTorch's runtime, the finished program (?:fails: (.*)|differs)")


def upgraded(record: records.AnyRecord, findings: Sequence[Finding]) -> records.AnyRecord:
    """Convert a record of format 1. `findings` are the findings that came before it."""
    match record:
        case records.Note() if coverage := _coverage(record.text):
            return records.NewCoverage(coverage)
        case records.NewFinding():
            return records.NewFinding(_finding(record.finding, findings))
        case records.End() if record.outcome.status == "stopped":
            return records.End(replace(record.outcome, stopped_by=_stop_cause(record.outcome)))
    return record


def _coverage(note: str) -> Coverage | None:
    if note in _RAN:
        return Coverage(_RAN[note])
    if found := _NO_VALUES.fullmatch(note):
        return Coverage("values", "skipped", found[3], found[1], tuple(found[2].split(" to ", 1)))
    if found := _NO_RUNTIME.fullmatch(note):
        return Coverage("runtime", "skipped", found[1])
    if found := _CHECK_CRASHED.fullmatch(note):
        return Coverage("graphs", "crashed", found[2], steps=(found[1],))
    return Coverage("recording", "crashed", note) if _RECORDER_CRASHED.fullmatch(note) else None


def _finding(finding: Finding, earlier: Sequence[Finding]) -> Finding:
    message = finding.message
    if finding.kind == "stale-meta" and 'has no meta["val"]' in message.partition("\n")[0]:
        finding = replace(finding, symptom="missing-val")
    elif finding.kind == "runtime" and (found := _RUNTIME.match(message)):
        symptom = "differs" if found[1] is None else "fails"
        finding = replace(finding, symptom=symptom, error=found[1] or "")
    settled = (
        index
        for index, old in enumerate(earlier)
        if old.kind == finding.kind and message.startswith(f"{old.message}\n")
    )
    return replace(
        finding,
        unrepaired=message.endswith("It was still there when the lowering broke off."),
        confirmed="A second run settles it:" in message,
        replaces=max(settled, default=None),
    )


def _stop_cause(outcome: Outcome) -> StopCause:
    if outcome.message == "It was interrupted.":
        return "user"
    return "timeout" if outcome.message.startswith("It ran for longer than") else "missing-sdk"


def upgraded_step(step: Step, sources: Mapping[str, Source]) -> Step:
    """Convert a step of format 1, in which only a pass's path tells whether it is the user's."""
    source = sources.get(split_location(step.at or "")[0]) if step.kind == "pass" else None
    return replace(step, users=True) if source and not _UPSTREAM_PATH.search(source.path) else step
