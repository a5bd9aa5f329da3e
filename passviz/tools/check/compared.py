"""How much the value checks compared, which the verdict tells beside what they found."""

from __future__ import annotations

from typing import Literal

from passviz.trace.tool_result import ToolResult


class Compared(ToolResult, frozen=True):
    """What was run of one graph after its steps, or of one method on the runtime."""

    tool = "check"

    check: Literal["values", "runtime"]
    graph: int
    cases: tuple[str, ...] = ()  # a label for each set of inputs, such as "on a second call"
    steps: int = 0  # the changing steps that were compared
    missed: tuple[int, ...] = ()  # the ids of those that were not
