"""The latest run beside the one before it."""

from __future__ import annotations

from passviz.analysis.compare import compare
from passviz.analysis.divergence import Divergence, first_divergence
from passviz.render.text.compare import comparison_lines, divergence_lines
from passviz.trace import Trace
from passviz.tui.listings.lines import Line, Listing, line
from passviz.tui.state.place import Place

_CAPTION = "A is the run before, and B this one"
_MOST_LINES = 1000


def comparison_listing(a: Trace, b: Trace) -> Listing:
    comparison = compare(a, b)
    return _linked(list(map(Line, comparison_lines(comparison))), comparison.divergence)


def parting_listing(a: Trace, b: Trace) -> Listing | None:
    """What is known while B still runs: None until it has parted from A."""
    divergence = first_divergence(a, b)
    if divergence is None:
        return None
    rest = line(("The totals and the final graphs follow when the run ends.", "muted"))
    return _linked([*map(Line, divergence_lines(divergence)), rest], divergence)


def _linked(lines: list[Line], divergence: Divergence | None) -> Listing:
    if divergence and divergence.b:
        headline, place = divergence_lines(divergence)[0], Place(divergence.b.id)
        lines = [Line(row.text, place) if row.text == headline else row for row in lines]
    return Listing(lines[:_MOST_LINES], caption=_CAPTION)
