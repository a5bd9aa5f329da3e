"""A tool's answer in the one form that the TUI, the HTML report and `compare` all show.

A tool that has a `key` in the table has a `section.py` with these functions:

    section(trace, width) -> Section      its answer, for so many columns
    totals(trace) -> dict[str, float]     its figures for `compare`; empty where the trace has none
    asking(request) -> Request            the same run, recording what the tool needs
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text


@dataclass(frozen=True)
class SectionRow:
    """A line of `render.ink`, and the place that choosing it jumps to."""

    text: Text
    step: int | None = None
    graph: int | None = None
    node: int | None = None
    drawing: bool = False  # it is part of a picture in characters, which `svg` replaces in a report


@dataclass(frozen=True)
class Section:
    """What one tool has to say of one trace. The first row is its answer."""

    title: str
    rows: Sequence[SectionRow]
    needs_rerun: bool = False  # the trace lacks the data, as the rows say; `asking` would bring it
    svg: str = ""  # a picture for the report, in which all of the user's text is escaped
