"""The results of `delegation` for the TUI, the HTML report and `compare`."""

from __future__ import annotations

from passviz.render.section import Section
from passviz.tools.delegation.decisions import asking
from passviz.tools.delegation.summary import summarize
from passviz.tools.delegation.text import delegation_rows
from passviz.trace import Trace

__all__ = ["asking", "section", "totals"]


def section(trace: Trace, width: int) -> Section:
    summary = summarize(trace)
    rows = delegation_rows(trace, summary, width, every_op=True)
    return Section("Delegation", rows, needs_rerun=summary.lacks_reasons)


def totals(trace: Trace) -> dict[str, float]:
    summary = summarize(trace)
    if not summary.methods:
        return {}
    return {"partitions": summary.partitions, "ops on the CPU": summary.cpu_ops}
