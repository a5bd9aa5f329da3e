"""Reads the times that `passviz profile` stored in a trace."""

from __future__ import annotations

from collections import defaultdict

from passviz.trace import Trace
from passviz.trace.timings import MethodTimes, Timings


def method_times(trace: Trace) -> list[MethodTimes] | None:
    """Return the times of the methods in focus, or None if the recording did not ask for any."""
    stored = trace.results(Timings)
    if not stored:
        return None
    methods = (method for each in stored for method in each.methods)
    return [each for each in methods if trace.focus in (None, method_name(trace, each))]


def method_seconds(trace: Trace) -> dict[str, float]:
    """Return the measured time of one call of each method, by the name of its graph."""
    return {method_name(trace, method): method.seconds for method in _measured(trace)}


def node_seconds(trace: Trace) -> dict[int, float]:
    """Return each node's measured time in one call of its method.

    A delegate call's time includes that of the ops inside it, which are listed too.
    """
    return {n: s for method in _measured(trace) for n, s in seconds_by_node(method).items()}


def seconds_by_node(method: MethodTimes) -> dict[int, float]:
    """Return each node's time. A fused kernel's time goes to its main node."""
    seconds: dict[int, float] = defaultdict(float)
    for op in method.ops:
        for node in {*op.nodes[:1], op.delegate}:
            if node is not None:
                seconds[node] += op.seconds
    return dict(seconds)


def method_name(trace: Trace, method: MethodTimes) -> str:
    """Return the name of the method's graph, which tells apart the programs of one script."""
    info = trace.graphs.get(method.graph)
    return info.name if info else method.method


def _measured(trace: Trace) -> list[MethodTimes]:
    return [each for each in method_times(trace) or () if each.basis in ("measured", "device")]
