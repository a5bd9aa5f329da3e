"""Computes the dtype and shape that each op really gives, and compares meta["val"] with them.

Ops run on fake tensors of a private mode and of concrete sizes, so the lowering is not affected.
"""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import torch
from torch import fx
from torch._subclasses import fake_tensor

from passviz.capture.snapshots.values import SYMBOLIC
from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.semantics.base import BackendSemantics
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.sizes import Sizes, trial_sizes
from passviz.interpret.text import error_text
from passviz.interpret.value_types import (
    TensorType,
    Unknown,
    described,
    differ,
    has_tensor,
    is_known,
    type_text,
)

_CANNOT_TELL = (
    NotImplementedError,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


class ShapeFault(NamedTuple):
    """A node whose meta["val"] is missing or untrue, or whose op refuses its operands."""

    op: Op
    kind: Literal["missing", "wrong", "rejected"]
    text: str
    is_at_other_size: bool = False  # the example's sizes do not show it


class ShapeReport(NamedTuple):
    """The result of checking one graph's shapes."""

    faults: list[ShapeFault]
    outputs: list[Any]  # what the graph really gives, as `described` returns it


class ShapeChecker:
    """Checks each node's meta["val"] against what its op gives on fake tensors."""

    def __init__(self) -> None:
        self._mode = fake_tensor.FakeTensorMode(allow_fallback_kernels=False)
        self._mode.cache_enabled = False  # that cache is shared with the lowering
        self._results: dict[str, Any] = {}

    def survey(self, plan: FrozenGraph) -> ShapeReport:
        semantics = semantics_of(plan)
        exported, *others = trial_sizes(plan)
        faults: list[ShapeFault] = []
        outputs = self._survey(plan, exported, semantics, faults)
        for sizes in others:
            more: list[ShapeFault] = []
            self._survey(plan, sizes, semantics, more)
            seen = {fault.op for fault in faults}
            where = ", ".join(f"{symbol} = {size}" for symbol, size in sizes.items())
            faults += [
                fault._replace(text=f"{fault.text}, when {where}", is_at_other_size=True)
                for fault in more
                if fault.op not in seen
            ]
        return ShapeReport(faults, outputs)

    def _survey(
        self, plan: FrozenGraph, sizes: Sizes, semantics: BackendSemantics, faults: list[ShapeFault]
    ) -> list[Any]:
        values: dict[Op, Any] = {}
        for op in plan.ops[:-1]:
            if isinstance(op.held, FrozenGraph):
                self._survey(op.held, sizes, semantics, faults)
            stated = described(op.meta["val"], sizes) if "val" in op.meta else Unknown
            real = self.result(op, values) if semantics.follows_its_op(op) else Unknown
            if isinstance(real, Exception):
                operands = ", ".join(type_text(values[source]) for source in op.inputs)
                text = f"{op.label} cannot take {operands or 'its arguments'}: {error_text(real)}"
                faults.append(ShapeFault(op, "rejected", text))
                real = Unknown
            elif op.meta.get("val") is None and _gives_tensors(op, real):
                faults.append(ShapeFault(op, "missing", f'{op.label} has no meta["val"]'))
            elif op.meta.get("val") is not None and differ(stated, real):
                verb = "gives" if op.kind == "call_function" else "holds"
                said = f'its meta["val"] says {type_text(stated)}'
                text = f"{op.label} {verb} {type_text(real)}, but {said}"
                faults.append(ShapeFault(op, "wrong", text))
            values[op] = stated if real is Unknown else real
        return [values[out] if isinstance(out, Op) else Unknown for out in plan.outputs]

    def result(self, op: Op, values: dict[Op, Any]) -> Any:
        """Return what the op gives, the exception that it raises, or Unknown."""
        if isinstance(op.held, torch.Tensor):
            return described(op.held, {})
        if op.kind != "call_function":
            return Unknown
        if op.target is operator.getitem:
            items, index = op.arguments(values.__getitem__)[0]
            if not isinstance(items, tuple) or not isinstance(index, int):
                return Unknown
            return items[index] if -len(items) <= index < len(items) else IndexError(index)
        if outs := op.outs:
            given = op.arguments(values.__getitem__)[1]
            return given.get(outs[0], Unknown) if len(outs) == 1 == _returns(op) else Unknown
        if op.overload is None or not all(is_known(values[i]) for i in op.inputs):
            return Unknown
        arguments = op.arguments(values.__getitem__)
        key = repr((str(op.overload), arguments))
        if key not in self._results:
            self._results[key] = self._call(op, arguments)
        return self._results[key]

    def _call(self, op: Op, arguments: Any) -> Any:
        def tensor(value: Any) -> Any:
            if isinstance(value, (torch.Tensor, *SYMBOLIC)):
                raise NotImplementedError("it belongs to the lowering's own mode")
            is_tensor = isinstance(value, TensorType)
            return torch.empty(value.shape, dtype=value.dtype) if is_tensor else value

        try:
            with self._mode, _unlogged():
                args, kwargs = fx.node.map_aggregate(arguments, tensor)
                return described(op.target(*args, **kwargs), {})
        except _CANNOT_TELL:
            return Unknown
        except Exception as error:
            # Fake tensors here are contiguous and hold no data, which not every op accepts.
            if "as_strided" in op.operator or not op.operator.startswith("aten::"):
                return Unknown
            return error.with_traceback(None)


@contextmanager
def _unlogged() -> Iterator[None]:
    """Silence fake ops, which log a traceback before they raise."""
    log = logging.getLogger(fake_tensor.__name__)
    was, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was


def _gives_tensors(op: Op, real: Any) -> bool:
    return op.kind == "call_function" and (has_tensor(real) or _returns(op) > 0)


def _returns(op: Op) -> int:
    """Return how many tensors the op's schema promises."""
    results = op.overload._schema.returns if op.overload else ()
    return sum(isinstance(result.type, torch.TensorType) for result in results)
