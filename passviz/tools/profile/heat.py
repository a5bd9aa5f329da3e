"""Colours each node by its share of its method's time."""

from __future__ import annotations

from functools import lru_cache

from passviz.analysis.op_times import method_times, seconds_by_node
from passviz.errors import InputError
from passviz.render.heat import Heat, NodeHeat
from passviz.tools.profile.text import percent_text
from passviz.trace import Step, Trace


def heat(trace: Trace, step: Step, graph: int) -> Heat | None:
    """Return the heat of the nodes that are in the finished program, at whichever step."""
    shares, is_estimate = _shares(trace) if trace.stored_results else ({}, False)
    own = {n: shares[n] for n in trace.after(step, graph).nodes if n in shares} if shares else {}
    if not own:
        return None
    hottest = max(own.values()) or 1.0
    nodes = {node: NodeHeat(share / hottest, percent_text(share)) for node, share in own.items()}
    return Heat(f"share of the {'estimated ' * is_estimate}time", nodes)


@lru_cache(maxsize=2)
def _shares(trace: Trace) -> tuple[dict[int, float], bool]:
    try:
        methods = [method for method in method_times(trace) or () if method.seconds]
    except InputError:  # the panel reports the damage, and the graphs can still be drawn
        return {}, False
    shares = {
        node: seconds / method.seconds
        for method in methods
        for node, seconds in seconds_by_node(method).items()
    }
    return shares, any(method.basis == "estimated" for method in methods)
