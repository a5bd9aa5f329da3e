"""Asks the tools for the numbers by which to colour nodes. See `render.heat`."""

from __future__ import annotations

from functools import cache

from passviz.render.heat import Heat, HeatSource
from passviz.tools import tool_module, tools_with
from passviz.trace import Step, Trace


def node_heat(trace: Trace, step: Step, graph: int) -> Heat | None:
    """Return the heat of the first tool that has any for this graph after this step."""
    return next(filter(None, (source(trace, step, graph) for source in _sources())), None)


@cache
def _sources() -> list[HeatSource]:
    return [tool_module(name, "heat").heat for name in tools_with("heat")]
