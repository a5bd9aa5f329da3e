"""Counts what the value checks compared, for the last line of the report."""

from __future__ import annotations

from typing import Literal

from passviz.trace.tool_result import ToolResult


class Compared(ToolResult, frozen=True):
    """The counts for the steps of one graph, or for the runtime's calls of one method."""

    tool = "check"

    check: Literal["values", "runtime"]
    graph: int
    cases: tuple[str, ...] = ()  # a label for each set of inputs, such as "on a second call"
    steps: int = 0  # the changing steps that were compared
    missed: tuple[int, ...] = ()  # the ids of those that were not
