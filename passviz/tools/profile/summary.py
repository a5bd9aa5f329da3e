"""Joins the stored times with what the trace knows about each node, and totals them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from passviz.analysis.lineage import events
from passviz.analysis.op_times import method_name, method_times
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import last_step_of
from passviz.tools.delegation import Decisions, cpu_reasons
from passviz.trace import Node, Step, Trace
from passviz.trace.timings import MethodTimes, OpTime

# Dynamo starts a module's path with the variable that holds the model, as in L['self'].fc.
_DYNAMO_ROOT = re.compile(r"^L\['\w+'\]\.")


@dataclass(frozen=True)
class TimedOp:
    """An op's time, with its node and where that came from."""

    time: OpTime
    share: float
    node: Node | None
    fused: Sequence[Node]  # the other nodes of a fused kernel
    module: str
    source: str  # the user's line; empty if the op is only in torch's own layers
    graph: int | None
    step: Step | None  # a step at which a viewer can show the node
    made_by: Step | None  # None if the node is in the exported model
    reason: str | None  # why a CPU op was not delegated

    @property
    def is_delegate_call(self) -> bool:
        return self.time.nodes == (self.time.delegate,)


@dataclass(frozen=True)
class Total:
    """The ops that have a module or a cause in common, slowest first."""

    name: str
    ops: Sequence[TimedOp]

    @property
    def seconds(self) -> float:
        return sum(op.time.seconds for op in self.ops)

    @property
    def share(self) -> float:
        return sum(op.share for op in self.ops)


@dataclass(frozen=True)
class MethodProfile:
    """One method's ops, slowest first."""

    name: str
    times: MethodTimes
    ops: Sequence[TimedOp]

    @property
    def unattributed(self) -> float:
        """The time of a call that belongs to no op, such as that between instructions."""
        return max(self.times.seconds - sum(op.time.seconds for op in self.ops), 0.0)

    def by_module(self) -> list[Total]:
        return _totals(self.ops, lambda op: op.module)

    def by_cause(self) -> list[Total]:
        return _totals(self.ops, _cause)


def summarize(trace: Trace) -> list[MethodProfile] | None:
    """Return each method's profile, or None if the trace was recorded without timing."""
    methods = method_times(trace)
    if not methods:
        return None if methods is None else []
    nodes = {node.id: (node, graph) for graph in trace.graphs for node in trace.final(graph)}
    reasons = cpu_reasons(trace)

    def timed(time: OpTime, whole: float, decisions: Decisions) -> TimedOp:
        known = [nodes[each] for each in time.nodes if each in nodes]
        node, graph = known[0] if known else (None, None)
        shown_in = graph or nodes.get(time.delegate or 0, (None, None))[1]
        # A delegate call inherits the origin of one of its ops, which says nothing about it.
        own = (each for each, _ in known if each.id != time.delegate)
        placed = next((each for each in own if each.origin.module or each.origin.source), None)
        return TimedOp(
            time,
            time.seconds / whole if whole else 0.0,
            node,
            [each for each, _ in known[1:]],
            _DYNAMO_ROOT.sub("", placed.origin.module) if placed else "",
            decisions.model_line(placed) if placed else "",
            shown_in,
            last_step_of(trace, shown_in) if shown_in and trace.steps else None,
            _maker(trace, node) if node else None,
            reasons.get(node.id) if node and time.where == "cpu" else None,
        )

    def profile(method: MethodTimes) -> MethodProfile:
        decisions = Decisions(trace, method.graph)
        slowest_first = sorted(method.ops, key=lambda op: -op.seconds)
        ops = [timed(op, method.seconds, decisions) for op in slowest_first]
        return MethodProfile(method_name(trace, method), method, ops)

    return list(map(profile, methods))


def _maker(trace: Trace, node: Node) -> Step | None:
    made = next((event for event in events(trace, node.id) if event.event == "made"), None)
    return owning_step(trace, made.step) if made else None


def _cause(op: TimedOp) -> str:
    where = op.time.where
    if where == "cpu" and op.node is None:
        return f"in {op.time.kernel}"
    if where == "cpu":
        return f"on the CPU: {op.reason}" if op.reason else "on the CPU"
    if where == "kernel":
        is_generated = op.time.kernel.startswith("cpp_")
        return "in generated kernels" if is_generated else "in library kernels"
    if op.is_delegate_call:
        return f"in calls of {op.time.kernel}, outside any op that it times"
    return f"{'on the NPU' if where == 'npu' else 'in a delegate'}: {_operator(op.time.kernel)}"


def _operator(kernel: str) -> str:
    """Return a delegate's name for an operator, without the layout and the microkernel."""
    return kernel.partition(" (")[0]


def _totals(ops: Iterable[TimedOp], key: Callable[[TimedOp], str]) -> list[Total]:
    groups: dict[str, list[TimedOp]] = {}
    for op in ops:
        groups.setdefault(key(op), []).append(op)
    return sorted((Total(*each) for each in groups.items()), key=lambda total: -total.seconds)
