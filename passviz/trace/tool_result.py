"""The base class of the data that a tool stores in a trace while recording."""

from __future__ import annotations

from typing import ClassVar

from passviz.trace.node import Data


class ToolResult(Data, frozen=True):
    """Data that one tool stores. It defines a subclass, sets `tool`, and calls `Trace.results`.

    Traces outlive releases, so a field that is added later needs a default.
    """

    tool: ClassVar[str]


class Activity(ToolResult, frozen=True):
    """What a tool has begun to do after the lowering, for the line that shows progress."""

    tool: ClassVar[str] = "activity"
    text: str
