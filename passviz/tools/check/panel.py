"""The findings panel."""

from __future__ import annotations

from collections.abc import Sequence

from passviz.analysis.timing import timing
from passviz.render.ink import Part
from passviz.render.steps import step_label
from passviz.tools.check.text import timing_lines, verdict_lines
from passviz.trace import Finding, Trace
from passviz.tui.listings.lines import BLANK, Line, Listing, line
from passviz.tui.state.place import Place

SEVERITIES: dict[str, Part] = {
    "error": ("✗", "failed"),
    "warning": ("⚠", "warning"),
    "note": ("·", "muted"),
}
_MOST_SHOWN = 300


def findings_listing(trace: Trace, found: Sequence[Finding]) -> Listing:
    lines = [row for finding in found[:_MOST_SHOWN] for row in _lines(trace, finding)]
    if len(found) > _MOST_SHOWN:
        rest = f"… and {len(found) - _MOST_SHOWN:,} more, which `passviz check` lists."
        lines.append(line((rest, "muted")))
    lines += map(Line, verdict_lines(trace, found))
    lines += [line((note, "muted")) for note in trace.remarks[:_MOST_SHOWN]]
    lines += [BLANK, *map(Line, timing_lines(timing(trace)))]
    return Listing(lines, cursor=0 if found else None, caption="N also checks the values")


def _lines(trace: Trace, finding: Finding) -> list[Line]:
    glyph, role = SEVERITIES[finding.severity]
    place = Place(finding.step, node=finding.node) if finding.step else None
    if finding.severity == "note":
        return [line((f"{glyph} {' '.join(finding.message.splitlines())}", role), place=place)]
    seen = f"at {step_label(trace.step(finding.step))}" if finding.step else ""
    head = line(
        (f"{glyph} {finding.kind}  ", role), (finding.culprit or seen, "title"), place=place
    )
    return [head, *(line(f"  {row}") for row in finding.message.splitlines())]
