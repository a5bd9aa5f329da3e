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
    whole = _of_every_graph(trace) if trace.stored_results else None
    if whole is None:
        return None
    own = {n: whole.nodes[n] for n in trace.after(step, graph).nodes if n in whole.nodes}
    return Heat(whole.title, own) if own else None


@lru_cache(maxsize=2)
def _of_every_graph(trace: Trace) -> Heat | None:
    """Scale each method's colours by its slowest op, so that all its partitions share a scale."""
    try:
        methods = [method for method in method_times(trace) or () if method.seconds]
    except InputError:  # the panel reports the damage, and the graphs can still be drawn
        return None
    nodes = {}
    for method in methods:
        slowest = max((op.seconds for op in method.ops), default=0) or method.seconds
        for node, seconds in seconds_by_node(method).items():
            text = percent_text(seconds / method.seconds)
            nodes[node] = NodeHeat(min(seconds / slowest, 1.0), text)
    is_estimate = any(method.basis == "estimated" for method in methods)
    return Heat(f"share of the {'estimated ' * is_estimate}time", nodes) if nodes else None
