"""Formats the output of `passviz check`: the findings, the gaps, the verdict and the timings."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from rich.text import Text

from passviz.analysis.timing import PassTime, Timing
from passviz.render.documents import Document
from passviz.render.ink import Role, counted, line, seconds_text, table
from passviz.render.text.titles import method_label
from passviz.tools.check.result import checker_crashed, compared_steps, input_cases, runtime_agrees
from passviz.tools.check.verdict import open_gaps, unchecked, verdict
from passviz.trace import Finding, Trace
from passviz.trace.finding import Severity

_ROLES: dict[Severity, Role] = {"error": "failed", "warning": "warning", "note": "muted"}
# Most passes that end in a retrace report a change, so these notes are combined into one.
FOLDED = "false-modified"
_FIRST_NOTES = ("numerics", "runtime")
_NOTE_LINES, _GAP_LINES = 3, 3  # with the runtime's line and the verdict, a clean check has 8
_SLOWEST = 8
_WIDTH = 96


def findings_lines(trace: Trace, found: Sequence[Finding], full: bool = False) -> list[Text]:
    """Return the findings as text. Unless `full`, only the first notes are shown, one a line."""
    lines: list[Text] = []
    for finding in found:
        if finding.severity != "note" or (full and finding.kind != FOLDED):
            lines += [_heading(trace, finding), *_body(finding.message), line()]
    idle = [finding.culprit or "" for finding in found if finding.kind == FOLDED]
    if not full:
        return [*lines, *_note_lines(found, idle)]
    if idle:
        names = textwrap.fill(", ".join(idle), _WIDTH)
        lines += [line(("note", "muted"), "  ", (FOLDED, "title"))]
        lines += [*_body(f"These reported a change and made none:\n{names}"), line()]
    return lines


def idle_text(passes: Sequence[str]) -> str:
    who = passes[0] if len(passes) == 1 else counted(len(passes), "pass", "passes")
    return f"{who} reported a change and made none."


def _note_lines(found: Sequence[Finding], idle: Sequence[str]) -> list[Text]:
    notes = [f for f in found if f.severity == "note" and f.kind != FOLDED]
    notes.sort(key=lambda finding: finding.kind not in _FIRST_NOTES)
    rows: list[tuple[str, str]] = [
        (finding.kind, finding.message.partition("\n")[0]) for finding in notes
    ]
    if idle:
        rows.append((FOLDED, idle_text(idle)))
    shown = rows if len(rows) <= _NOTE_LINES else rows[: _NOTE_LINES - 1]
    lines = [line((f"note  {kind}  {text}", "muted")) for kind, text in shown]
    if rest := rows[len(shown) :]:
        kinds = ", ".join(dict.fromkeys(kind for kind, _ in rest))
        lines.append(line((f"note  {len(rest)} more ({kinds}), which --all lists.", "muted")))
    return lines


def verdict_lines(trace: Trace, found: Sequence[Finding], full: bool = True) -> list[Text]:
    gaps = unchecked(trace)
    if len(gaps) > _GAP_LINES and not full:
        gaps[_GAP_LINES - 1 :] = [f"{len(gaps) - _GAP_LINES + 1} more parts, which --all lists"]
    lines = [line(("Not checked: ", "warning"), gap) for gap in gaps]
    if runtime_agrees(trace):
        lines.append(line(_agreement(trace, found)))
    counts = Counter(f.severity for f in found if f.kind != FOLDED)
    counts["note"] += any(finding.kind == FOLDED for finding in found)
    tally = ", ".join(counted(counts[severity], severity) for severity in _ROLES)
    errors = (finding for finding in found if finding.severity == "error")
    guilty = list(dict.fromkeys(finding.culprit for finding in errors if finding.culprit))
    blamed = f" At fault: {', '.join(guilty)}." if guilty else ""
    summary = f"{tally}.{_how_much(trace)}{blamed}"
    if counts["error"]:
        return [*lines, line((summary, "failed"))]
    if not open_gaps(trace):
        return [*lines, line((summary, "title"))]
    why = "passviz itself failed" if checker_crashed(trace) else "not everything was checked"
    return [*lines, line((f"{summary} Inconclusive: {why}.", "warning"))]


def _agreement(trace: Trace, found: Sequence[Finding]) -> str:
    """Describe how the finished program compared. It "agrees" only if nothing qualifies that."""
    has_error = any(finding.severity == "error" for finding in found)
    if not trace.ran("runtime"):
        if has_error:
            return "Code generation adds no further error."
        return "The generated code agrees with its graphs."
    calls = sum(len(cases) for _, cases in input_cases(trace, "runtime"))
    over = f" over {calls} calls" if calls > 1 else ""
    warned = {finding.symptom for finding in found if finding.severity == "warning"}
    start = "On ExecuTorch's runtime, the finished program"
    if "large-loss" in warned:
        return f"{start} matches the quantized model{over}, which is far from the float one."
    if "undefined-start" in warned:
        return f"{start} matches eager{over} only if its buffers are given their initial values."
    if any(finding.kind == "unshared-state" for finding in found):
        return f"{start} matches eager only as long as each method is called by itself."
    if has_error:
        return f"{start} matches eager on the inputs that were tried."
    if open_gaps(trace):
        return f"{start} matches eager{over}, but that says nothing of what was not checked."
    return f"{start} agrees with eager{over}."


def _how_much(trace: Trace) -> str:
    if not trace.ran("values"):
        return ""
    compared, changing = compared_steps(trace)
    if not changing:
        unrun = (c.check == "values" and c.state != "ran" and not c.steps for c in trace.coverage)
        return " No values were compared." * any(unrun)
    sets = max((len(cases) for _, cases in input_cases(trace, "values")), default=1)
    on = f", on {sets} sets of inputs" if sets > 1 else ""
    return f" Values compared after {compared} of {counted(changing, 'changing step')}{on}."


def timing_lines(timing: Timing) -> list[Text]:
    if not timing.passes:
        return []
    stages = ", ".join(f"{name} {seconds_text(seconds)}" for name, seconds in timing.stages)
    slowest, rest = timing.passes[:_SLOWEST], timing.passes[_SLOWEST:]
    rows = [_timing_row(row.name, [row]) for row in slowest]
    if rest:
        rows.append(_timing_row(counted(len(rest), "other pass", "other passes"), rest))
    rows.append(_timing_row("all passes", timing.passes))
    titles = ("pass", "runs", "wall time", "changed nothing", "time in those")
    header = [line((title, "muted")) for title in titles]
    return [
        line(
            ("Wall time ", "title"), seconds_text(timing.seconds), f": {stages}" if stages else ""
        ),
        *(line("  ", row) for row in table([header, *rows], "<>>>>")),
        line(),
    ]


def _timing_row(name: str, group: Sequence[PassTime]) -> list[str]:
    idle = sum(row.idle_runs for row in group)
    return [
        name,
        str(sum(row.runs for row in group)),
        seconds_text(sum(row.seconds for row in group)),
        str(idle or ""),
        seconds_text(sum(row.idle_seconds for row in group)) if idle else "",
    ]


def _heading(trace: Trace, finding: Finding) -> Text:
    place = f"step {finding.step}, {trace.step(finding.step).key}" if finding.step else ""
    return line(
        (finding.severity, _ROLES[finding.severity]),
        "  ",
        (finding.kind, "title"),
        (f"  {finding.culprit}" if finding.culprit else "", "title"),
        (f", pattern {finding.pattern}" if finding.pattern else "", "title"),
        (f" in {method}" if (method := method_label(trace, finding)) else "", "title"),
        (f"  {place}" if place else "", "muted"),
    )


def _body(message: str) -> list[Text]:
    return [line("  ", text) for text in message.split("\n")]


def _case_names(trace: Trace, check: str) -> dict[str, list[str]]:
    return {
        method: [label or "the example" for label in cases]
        for method, cases in input_cases(trace, check)
    }


def check_document(trace: Trace, found: Sequence[Finding], timing: Timing) -> Document:
    return {
        "verdict": verdict(trace, found),
        "findings": [
            {
                "kind": finding.kind,
                "severity": finding.severity,
                "step": finding.step,
                "pass": finding.culprit,
                "node": finding.node,
                "message": finding.message,
                "method": trace.method_of(finding),
                "pattern": finding.pattern,
            }
            for finding in found
        ],
        "unchecked": unchecked(trace),
        "compared": {
            **dict(zip(("steps", "changing_steps"), compared_steps(trace), strict=True)),
            "inputs": _case_names(trace, "values"),
            "runtime_calls": _case_names(trace, "runtime"),
        },
        "checker_crashed": checker_crashed(trace),
        "time": {
            "seconds": timing.seconds,
            "idle_seconds": timing.idle_seconds,
            "passes": [asdict(row) for row in timing.passes],
        },
    }
