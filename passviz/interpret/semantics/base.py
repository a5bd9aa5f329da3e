"""The default meaning of a graph, in which each op computes what eager mode computes.

A backend that keeps more in `meta`, or has ops of its own, overrides parts of it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class RunOptions:
    """The ways in which a run can depart from plain eager mode."""

    evaluating: bool = False  # batch norm and dropout work as they do after `model.eval()`
    noisy: bool = False  # each op's rounding error is exaggerated, to see how later ops amplify it
    poisoned: bool = False  # uninitialized memory holds NaN or 1 instead of 0
    reseeded: bool = False  # random ops draw other numbers
    kernel_random: bool = False  # random ops draw the same numbers as the backend's kernels


class BackendSemantics:
    """What the ops of one version of one graph compute."""

    # Whether a graph that eager mode cannot run is therefore wrong.
    is_complete = True
    # Whether the backend may add dimensions of size 1 to a result, or narrow its integers.
    adapts_results = False
    # Whether the graph still has a meaning after only some of a pass's rewrites.
    is_valid_between_rewrites = True

    def __init__(self, plan: FrozenGraph) -> None:
        self.plan = plan
        self.options = RunOptions()

    def follows_its_op(self, op: Op) -> bool:
        """Return whether the op alone decides the node's dtype and shape."""
        return not is_tosa(op)

    def run(self, op: Op, value_of: ValueOf, call: OpCall) -> Any:
        return call(*op.arguments(value_of))

    def result(self, op: Op, value: Any, first: Op | None) -> Any:
        """Convert an output's value to the form in which the graph's caller receives it.

        `first` is the op that computed this output before any pass ran.
        """
        return value

    def excuse(self, step: LiveStep, before: FrozenGraph) -> str | None:
        """Return why values may differ after this step although nothing is wrong, or None."""
        module = f"{getattr(step.subject, '__module__', '')}."
        for package, keys in _READ_WHEN_COMPUTING.items():
            if module.startswith(package):
                ops = (*before.walk(), *self.plan.walk())
                if key := next((key for key in keys for op in ops if key in op.meta), None):
                    return f"its backend reads meta[{key!r}], which passviz does not model"
        return None


class UnknownSemantics(BackendSemantics):
    """The semantics of a partition whose backend is not modelled. Its ops mean what they say."""

    is_complete = False
    adapts_results = True


def is_tosa(op: Op) -> bool:
    """Return whether the op's kernel is the TOSA reference model, which passviz never runs."""
    return (op.operator or getattr(op.target, "_qualified_op_name", "")).startswith("tosa::")
