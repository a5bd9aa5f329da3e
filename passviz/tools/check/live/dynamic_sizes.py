"""Follows the dynamic sizes of a method's inputs, and names the step that freezes or narrows one.

Torch keeps their ranges apart from the graph, so a step can narrow one without changing a node.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from passviz.capture.observer import LiveStep
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.sizes import size_range
from passviz.interpret.text import step_text
from passviz.trace import Finding
from passviz.trace.finding import Severity

_AS_GOOD_AS_UNBOUNDED = 2**20


@dataclass
class _DynamicSize:
    position: int
    op: Op  # its placeholder, in the latest graph
    axis: int | None  # None for an integer input
    low: int
    high: float

    @property
    def name(self) -> str:
        return self.op.name if self.axis is None else f"dimension {self.axis} of {self.op.name}"

    @property
    def size(self) -> Any:
        val = self.op.meta.get("val")
        if self.axis is None:
            return val if isinstance(val, int | torch.SymInt) else None
        return val.shape[self.axis] if isinstance(val, torch.Tensor) else None

    def range_now(self) -> tuple[int, float]:
        if (size := self.size) is None:
            return self.low, self.high
        low, high = size_range(size)
        # Memory is planned for the sizes in ExecuTorch's spec, and the runtime takes no more.
        planned = getattr(self.op.meta.get("spec"), "shape", None)
        if planned and self.axis is not None and isinstance(planned[self.axis], int):
            high = high if high == math.inf else min(high, planned[self.axis])
        if self.high == math.inf and high >= _AS_GOOD_AS_UNBOUNDED:
            high = math.inf
        return max(low, self.low), min(high, self.high)


class DynamicSizeCheck:
    """The dynamic sizes of one method, each with its remaining range."""

    def __init__(self, graph: int, plan: FrozenGraph) -> None:
        self._graph, self._count = graph, len(plan.inputs)
        self._sizes: list[_DynamicSize] = []
        for position, op in enumerate(plan.inputs):
            val = op.meta.get("val")
            sizes = enumerate(val.shape) if isinstance(val, torch.Tensor) else [(None, val)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt) and len({*(bounds := size_range(size))}) > 1:
                    self._sizes.append(_DynamicSize(position, op, axis, *bounds))
        self.has_frozen = False

    def follow(self, plan: FrozenGraph) -> None:
        by_name = {op.name: op for op in plan.inputs} if self._sizes else {}
        for each in list(self._sizes):
            in_place = plan.inputs[each.position] if len(plan.inputs) == self._count else each.op
            op = by_name.get(each.op.name, in_place)
            ranks = {getattr(o.meta.get("val"), "ndim", None) for o in (op, each.op)}
            if len(ranks) == 1:
                each.op = op
            elif None not in ranks:  # its axes are no longer those that were dynamic
                self._sizes.remove(each)

    def findings(self, step: LiveStep | None, cause: LiveStep | None) -> list[Finding]:
        """Return the findings about the sizes that changed since the last call.

        `cause` is an earlier step that left a graph which is valid only at the example's sizes.
        """
        frozen, narrowed = [], []
        for each in list(self._sizes):
            was, now = (each.low, each.high), each.range_now()
            if isinstance(each.size, int) or (
                each.size is not None and each.size.node.expr.is_number
            ):
                self._sizes.remove(each)
                frozen.append((each, f"{each.name} at {now[0]}, where it was {_text(*was)}"))
            elif now != was:
                each.low, each.high = now
                narrowed.append((each, f"{each.name} from {_text(*was)} to {_text(*now)}"))
        self.has_frozen |= bool(frozen)
        changes = (("freezes", frozen), ("narrows", narrowed))
        return [self._finding(verb, sizes, step, cause) for verb, sizes in changes if sizes]

    def _finding(
        self,
        verb: str,
        sizes: list[tuple[_DynamicSize, str]],
        step: LiveStep | None,
        cause: LiveStep | None,
    ) -> Finding:
        who = step_text(step) if step else "The flow, between passes,"
        lines = [f"{who} {verb} {'; '.join(text for _, text in sizes)}."]
        lines.append("The program will reject the other sizes.")
        severity: Severity = "error" if verb == "freezes" else "warning"
        if cause:
            step = cause
            lines.append(f"The cause: {step.name} left a graph that is valid only at some sizes.")
        elif step and (step.kind, step.name) == ("between", "export"):
            severity = "warning"  # a script may well calibrate at any size, and ship one
            lines.append("If that is not intended, give this export the same dynamic_shapes.")
        elif step and step.kind == "between":
            lines.append(
                "No pass is at fault: an op of the model is traced for the example's size. Export "
                "for a fixed size, or write that op in another way."
            )
        at, culprit = (step.id, step.culprit) if step else (None, None)
        message, node = "\n".join(lines), sizes[0][0].op.id
        return Finding("dynamic-size", severity, message, at, culprit, node, self._graph)


def _text(low: int, high: float) -> str:
    return f"{low} or more" if high == math.inf else f"{low}..{high}"
