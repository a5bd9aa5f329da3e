"""Colours the nodes of a step that changed the results by how wrong each has become."""

from __future__ import annotations

import math

from passviz.analysis.node_values import node_errors
from passviz.render.heat import Heat, NodeHeat
from passviz.trace import Step, Trace
from passviz.trace.finding import NodeError

_DECADES = 4  # a relative error of 1e-4 or less gets the coolest colour that a wrong node can have


def heat(trace: Trace, step: Step, graph: int) -> Heat | None:
    errors = node_errors(trace, step)
    if not errors or errors.keys().isdisjoint(trace.after(step, graph).nodes):
        return None
    return Heat("largest error", {node: _heat(each) for node, each in errors.items()})


def _heat(error: NodeError) -> NodeHeat:
    if not error.largest:
        return NodeHeat(0, "same")
    level = 1 + math.log10(max(error.relative, 10**-_DECADES)) / _DECADES
    has_new_nans = error.after.nans > error.before.nans
    return NodeHeat(max(level, 0.01), "NaN" if has_new_nans else error.largest[0][1])
