"""What a graph means where its ops tell the whole story. Backends that keep more in `meta`
refine this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passviz.capture.observer import LiveStep
from passviz.interpret.frozen import FrozenGraph, Op

ValueOf = Callable[[Op], Any]
OpCall = Callable[[Any, Any], Any]  # runs an op on args and kwargs


class NotComparable(Exception):
    """Running the graph would prove nothing. The message says why."""


class BackendSemantics:
    """What the ops of one state of one graph compute."""

    # Whether a graph that eager cannot run is for that reason wrong.
    is_complete = True
    # Whether the backend may add unit dims to a result, or narrow its integers.
    adapts_results = False

    def __init__(self, plan: FrozenGraph) -> None:
        self.plan = plan

    def follows_its_op(self, op: Op) -> bool:
        """Whether the op alone decides the node's dtype and shape."""
        return not is_tosa(op)

    def run(self, op: Op, value_of: ValueOf, call: OpCall) -> Any:
        return call(*op.arguments(value_of))

    def result(self, op: Op, value: Any, first: Op | None) -> Any:
        """An output as its caller reads it. `first` gave that output when the graph appeared."""
        return value

    def excuse(self, step: LiveStep, before: FrozenGraph) -> str | None:
        """Why values may differ after this step although nothing is wrong."""
        return None


class UnknownSemantics(BackendSemantics):
    """The semantics of a partition whose backend's use of `meta` is not modelled."""

    is_complete = False
    adapts_results = True

    def excuse(self, step: LiveStep, before: FrozenGraph) -> str | None:
        known = {key for op in before.walk() for key in op.meta}
        added = sorted({str(key) for op in self.plan.walk() for key in op.meta} - known)
        if added and step.is_shipped:
            return f"it adds meta[{added[0]!r}], whose meaning is not modelled"
        return None


def is_tosa(op: Op) -> bool:
    """Such an op's kernel is the TOSA reference model, which must never be set off."""
    return (op.operator or getattr(op.target, "_qualified_op_name", "")).startswith("tosa::")
