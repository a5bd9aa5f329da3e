"""Defines the form in which a tool gives its result to the TUI, the HTML report and `compare`.

A tool that has a `key` in `tools.TOOLS` provides a `section.py` with these functions:

    section(trace, width) -> Section    returns its result, formatted for `width` columns
    totals(trace) -> dict[str, float]   returns its metrics for `compare`, or {} if it has none
    asking(request) -> Request          returns a request that also records what the tool needs
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text


@dataclass(frozen=True)
class SectionRow:
    """One line of a section, and the step, graph and node that selecting it jumps to."""

    text: Text
    step: int | None = None
    graph: int | None = None
    node: int | None = None
    # whether it is part of a text diagram, which a report replaces with `svg`
    drawing: bool = False


@dataclass(frozen=True)
class Section:
    """One tool's result for one trace. The first row is the summary."""

    title: str
    rows: Sequence[SectionRow]
    needs_rerun: bool = False  # whether the trace lacks data that a run from `asking` would record
    svg: str = ""  # a picture for the report; the tool must escape all user text in it
