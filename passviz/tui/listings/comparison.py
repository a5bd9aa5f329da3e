"""The latest run beside the one before it."""

from __future__ import annotations

from passviz.analysis.compare import compare
from passviz.analysis.parting import Parting, first_parting
from passviz.render.text.compare import comparison_lines, parting_lines
from passviz.trace import Trace
from passviz.tui.listings.lines import Line, Listing, line
from passviz.tui.state.place import Place

_CAPTION = "A is the run before, and B this one"
_MOST_LINES = 1000


def comparison_listing(a: Trace, b: Trace) -> Listing:
    comparison = compare(a, b)
    return _linked(list(map(Line, comparison_lines(comparison))), comparison.parting)


def parting_listing(a: Trace, b: Trace) -> Listing | None:
    """What is known while B still runs: None until it has parted from A."""
    parting = first_parting(a, b)
    if parting is None:
        return None
    rest = line(("The totals and the final graphs follow when the run ends.", "muted"))
    return _linked([*map(Line, parting_lines(parting)), rest], parting)


def _linked(lines: list[Line], parting: Parting | None) -> Listing:
    if parting and parting.b:
        headline, place = parting_lines(parting)[0], Place(parting.b.id)
        lines = [Line(row.text, place) if row.text == headline else row for row in lines]
    return Listing(lines[:_MOST_LINES], caption=_CAPTION)
