"""The results of `size` for the TUI, the HTML report and `compare`."""

from __future__ import annotations

from passviz.protocol.request import Request
from passviz.render.section import Section
from passviz.tools.size.plan_picture import plan_svg
from passviz.tools.size.summary import summarize
from passviz.tools.size.text import is_drawn, size_rows
from passviz.trace import Trace

_MOST_LISTED = 12


def section(trace: Trace, width: int) -> Section:
    summary = summarize(trace)
    arenas = (arena for program in summary.programs for arena in program.arenas)
    return Section(
        "Size",
        size_rows(trace, summary, width, _MOST_LISTED),
        needs_rerun=summary.absence == "not-recorded",
        svg="".join(plan_svg(arena) for arena in arenas if is_drawn(arena)),
    )


def totals(trace: Trace) -> dict[str, float]:
    """Return the figures for `compare`, which gets the .pte's size from the outcome instead."""
    summary = summarize(trace)
    programs = summary.programs
    if not programs:
        return {}
    return {
        ".ptd bytes": summary.data_bytes,
        "bytes of extra copies": sum(d.wasted for each in programs for d in each.duplicates),
        "arena bytes": sum(arena.bytes for each in programs for arena in each.arenas),
    }


def asking(request: Request) -> Request:
    """Return the request unchanged, since every recording has what `size` needs."""
    return request
