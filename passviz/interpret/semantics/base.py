"""What a graph means where its ops tell the whole story. Backends that keep more in `meta`
refine this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from passviz.capture.observer import LiveStep
from passviz.interpret.frozen import FrozenGraph, Op

ValueOf = Callable[[Op], Any]
OpCall = Callable[[Any, Any], Any]  # runs an op on args and kwargs

# By a backend's package, the keys of `meta` that change what its ops compute, and that no
# semantics here models. Only that backend's own passes are excused by them.
_READ_WHEN_COMPUTING = {
    "executorch.backends.qualcomm.": ("quant_attrs", "requantize", "q_tensor_io", "axis_order"),
    "executorch.backends.nxp.": ("nxp_node_format",),
    "executorch.backends.samsung.": ("quantize_attrs", "requantize", "activation"),
}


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
        module = f"{getattr(step.subject, '__module__', '')}."
        for package, keys in _READ_WHEN_COMPUTING.items():
            if module.startswith(package):
                ops = (*before.walk(), *self.plan.walk())
                if key := next((key for key in keys for op in ops if key in op.meta), None):
                    return f"its backend computes by meta[{key!r}], which is not modelled"
        return None


class UnknownSemantics(BackendSemantics):
    """The semantics of a partition whose backend is not modelled. Its ops mean what they say."""

    is_complete = False
    adapts_results = True


def is_tosa(op: Op) -> bool:
    """Such an op's kernel is the TOSA reference model, which must never be set off."""
    return (op.operator or getattr(op.target, "_qualified_op_name", "")).startswith("tosa::")
