"""What `passviz check` prints: the findings, what was not checked, and where the time went."""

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
from passviz.tools.check.result import checker_crashed, runtime_agrees, unchecked
from passviz.trace import Finding, Trace
from passviz.trace.coverage import Coverage
from passviz.trace.finding import Severity

_ROLES: dict[Severity, Role] = {"error": "failed", "warning": "warning", "note": "muted"}
_FOLDED = "false-modified"  # most passes that end in a retrace say so, and would drown the rest
_SLOWEST = 8
_WIDTH = 96


def findings_lines(trace: Trace, found: Sequence[Finding]) -> list[Text]:
    lines: list[Text] = []
    for finding in found:
        if finding.kind != _FOLDED:
            lines += [_heading(trace, finding), *_body(finding.message), line()]
    if idle := [finding.culprit or "" for finding in found if finding.kind == _FOLDED]:
        names = textwrap.fill(", ".join(idle), _WIDTH)
        lines += [line(("note", "muted"), "  ", (_FOLDED, "title"))]
        lines += [*_body(f"These reported a change and made none:\n{names}"), line()]
    return lines


def verdict_lines(trace: Trace, found: Sequence[Finding]) -> list[Text]:
    lines = [line(("Not checked: ", "warning"), gap) for gap in unchecked(trace)]
    if runtime_agrees(trace) and not any(f.kind == "runtime" for f in found):
        lines.append(line(Coverage("runtime").note))
    counts = Counter(finding.severity for finding in found)
    tally = ", ".join(counted(counts[severity], severity) for severity in _ROLES)
    errors = (finding for finding in found if finding.severity == "error")
    guilty = list(dict.fromkeys(finding.culprit for finding in errors if finding.culprit))
    blamed = f" At fault: {', '.join(guilty)}." if guilty else ""
    if checker_crashed(trace):
        verdict = f"The lowering was not checked: passviz itself failed. Until then: {tally}."
        return [*lines, line((verdict + blamed, "failed"))]
    return [*lines, line((f"{tally}.{blamed}", "failed" if counts["error"] else "title"))]


def timing_lines(timing: Timing) -> list[Text]:
    if not timing.passes:
        return []
    stages = ", ".join(f"{name} {seconds_text(seconds)}" for name, seconds in timing.stages)
    slowest, rest = timing.passes[:_SLOWEST], timing.passes[_SLOWEST:]
    rows = [_timing_row(row.name, [row]) for row in slowest]
    if rest:
        rows.append(_timing_row(counted(len(rest), "other pass", "other passes"), rest))
    rows.append(_timing_row("all passes", timing.passes))
    titles = ("pass", "runs", "time", "changed nothing", "time in those")
    header = [line((title, "muted")) for title in titles]
    return [
        line(("Time ", "title"), seconds_text(timing.seconds), f": {stages}" if stages else ""),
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
        (f" in {method}" if (method := method_label(trace, finding)) else "", "title"),
        (f"  {place}" if place else "", "muted"),
    )


def _body(message: str) -> list[Text]:
    return [line("  ", text) for text in message.split("\n")]


def check_document(trace: Trace, found: Sequence[Finding], timing: Timing) -> Document:
    return {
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
        "checker_crashed": checker_crashed(trace),
        "time": {
            "seconds": timing.seconds,
            "idle_seconds": timing.idle_seconds,
            "passes": [asdict(row) for row in timing.passes],
        },
    }
