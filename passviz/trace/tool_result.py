"""The base of what a tool's live half stores in a trace for its other half to read."""

from __future__ import annotations

from typing import ClassVar

from passviz.trace.node import Data


class ToolResult(Data, frozen=True):
    """A tool defines one subclass, names itself in `tool`, and reads it by `Trace.results`.

    Traces outlast releases, so a field that is added later needs a default.
    """

    tool: ClassVar[str]
