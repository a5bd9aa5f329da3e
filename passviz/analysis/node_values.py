"""Looks up what a numerics check measured at the nodes of a step."""

from __future__ import annotations

from collections.abc import Mapping

from passviz.analysis.pass_runs import outermost_pass
from passviz.trace import Step, Trace
from passviz.trace.finding import NodeError


def node_errors(trace: Trace, step: Step) -> Mapping[int, NodeError]:
    """Return how a step changed each node's value. Only steps that changed a result have any."""
    for finding in trace.findings:
        if finding.step is None:
            continue
        if finding.errors and finding.step == step.id:
            return {each.node: each for each in finding.errors}
        if finding.pass_errors and outermost_pass(trace, trace.step(finding.step)) == step:
            return {each.node: each for each in finding.pass_errors}
    return {}
