"""Stores the shapes that were seen when a graph without any of its own was run."""

from __future__ import annotations

from passviz.trace.node import Value
from passviz.trace.tool_result import ToolResult


class RunShapes(ToolResult, frozen=True):
    """The value of each node of one graph that had the same dtype and shape in every run."""

    tool = "shapes"

    graph: int
    values: dict[int, Value]
