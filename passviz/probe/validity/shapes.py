"""Works out what each op really gives, and holds its meta["val"] against that.

Ops run on fake tensors of a private mode and of concrete sizes, so the lowering sees nothing.
"""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import fx
from torch._subclasses import fake_tensor

from passviz.probe.plan import Op, Plan
from passviz.probe.replay.meaning import Meaning
from passviz.probe.replay.meanings import meaning_of
from passviz.probe.sizes import Sizes, concrete, trial_sizes
from passviz.probe.wording import error_text, tensor_text

_CANNOT_TELL = (
    NotImplementedError,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


@dataclass(frozen=True)
class Shaped:
    dtype: torch.dtype
    shape: tuple[int | None, ...]  # None where a size depends on data

    def __str__(self) -> str:
        return tensor_text(self.dtype, self.shape)


class _Unknown:
    """A value that only running the model would tell."""


class ShapeFault(NamedTuple):
    op: Op
    kind: Literal["missing", "wrong", "rejected"]
    text: str


class Survey(NamedTuple):
    faults: list[ShapeFault]
    outputs: list[Any]  # what the graph really gives, as Shaped values


class ShapeChecker:
    def __init__(self) -> None:
        self._mode = fake_tensor.FakeTensorMode(allow_fallback_kernels=False)
        self._mode.cache_enabled = False  # that cache is shared with the lowering
        self._results: dict[str, Any] = {}

    def survey(self, plan: Plan) -> Survey:
        meaning = meaning_of(plan)
        exported, *others = trial_sizes(plan)
        faults: list[ShapeFault] = []
        outputs = self._survey(plan, exported, meaning, faults)
        for sizes in others:
            more: list[ShapeFault] = []
            self._survey(plan, sizes, meaning, more)
            seen = {fault.op for fault in faults}
            where = ", ".join(f"{symbol} = {size}" for symbol, size in sizes.items())
            faults += [
                fault._replace(text=f"{fault.text}, when {where}")
                for fault in more
                if fault.op not in seen
            ]
        return Survey(faults, outputs)

    def _survey(
        self, plan: Plan, sizes: Sizes, meaning: Meaning, faults: list[ShapeFault]
    ) -> list[Any]:
        values: dict[Op, Any] = {}
        for op in plan.ops[:-1]:
            if isinstance(op.held, Plan):
                self._survey(op.held, sizes, meaning, faults)
            stated = _described(op.meta["val"], sizes) if "val" in op.meta else _Unknown
            real = self._result(op, values) if meaning.follows_its_op(op) else _Unknown
            if isinstance(real, Exception):
                operands = ", ".join(_text(values[source]) for source in op.inputs)
                text = f"{op.label} cannot take {operands or 'its arguments'}: {error_text(real)}"
                faults.append(ShapeFault(op, "rejected", text))
                real = _Unknown
            elif op.meta.get("val") is None and _gives_tensors(op, real):
                faults.append(ShapeFault(op, "missing", f'{op.label} has no meta["val"]'))
            elif op.meta.get("val") is not None and _differ(stated, real):
                verb = "gives" if op.kind == "call_function" else "holds"
                text = f'{op.label} {verb} {_text(real)}, but its meta["val"] says {_text(stated)}'
                faults.append(ShapeFault(op, "wrong", text))
            values[op] = stated if real is _Unknown else real
        return [values[out] if isinstance(out, Op) else _Unknown for out in plan.outputs]

    def _result(self, op: Op, values: dict[Op, Any]) -> Any:
        """What the op gives, the exception by which it refuses, or _Unknown."""
        if isinstance(op.held, torch.Tensor):
            return _described(op.held, {})
        if op.kind != "call_function":
            return _Unknown
        if op.target is operator.getitem:
            items, index = op.arguments(values.__getitem__)[0]
            if not isinstance(items, tuple) or not isinstance(index, int):
                return _Unknown
            return items[index] if -len(items) <= index < len(items) else IndexError(index)
        if outs := op.outs:
            given = op.arguments(values.__getitem__)[1]
            return given.get(outs[0], _Unknown) if len(outs) == 1 == _returns(op) else _Unknown
        if op.overload is None or not all(_is_known(values[i]) for i in op.inputs):
            return _Unknown
        arguments = op.arguments(values.__getitem__)
        key = repr((str(op.overload), arguments))
        if key not in self._results:
            self._results[key] = self._call(op, arguments)
        return self._results[key]

    def _call(self, op: Op, arguments: Any) -> Any:
        def tensor(value: Any) -> Any:
            if isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
                raise NotImplementedError("it belongs to the lowering's own mode")
            is_tensor = isinstance(value, Shaped)
            return torch.empty(value.shape, dtype=value.dtype) if is_tensor else value

        try:
            with self._mode, _unlogged():
                args, kwargs = fx.node.map_aggregate(arguments, tensor)
                return _described(op.target(*args, **kwargs), {})
        except _CANNOT_TELL:
            return _Unknown
        except Exception as error:
            # Fake tensors here are contiguous and hold no data, which not every op accepts.
            if "as_strided" in op.operator or not op.operator.startswith("aten::"):
                return _Unknown
            return error.with_traceback(None)


@contextmanager
def _unlogged() -> Iterator[None]:
    """A fake op logs its traceback before it raises."""
    log = logging.getLogger(fake_tensor.__name__)
    was, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was


def _described(value: Any, sizes: Sizes) -> Any:
    if isinstance(value, torch.Tensor):
        return Shaped(value.dtype, tuple(concrete(size, sizes) for size in value.shape))
    if isinstance(value, list | tuple):
        return tuple(_described(item, sizes) for item in value)
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        number = concrete(value, sizes)
        return _Unknown if number is None else number
    return value if value is None or isinstance(value, int | float) else _Unknown


def _is_known(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_known, value))
    return None not in value.shape if isinstance(value, Shaped) else value is not _Unknown


def _has_tensor(value: Any) -> bool:
    return any(map(_has_tensor, value)) if isinstance(value, tuple) else isinstance(value, Shaped)


def _gives_tensors(op: Op, real: Any) -> bool:
    return op.kind == "call_function" and (_has_tensor(real) or _returns(op) > 0)


def _returns(op: Op) -> int:
    """How many tensors the op's schema promises."""
    results = op.overload._schema.returns if op.overload else ()
    return sum(isinstance(result.type, torch.TensorType) for result in results)


def _differ(stated: Any, real: Any) -> bool:
    if not (_has_tensor(stated) and _has_tensor(real)):
        return False
    if isinstance(stated, tuple) and isinstance(real, tuple):
        return len(stated) != len(real) or any(map(_differ, stated, real))
    if not (isinstance(stated, Shaped) and isinstance(real, Shaped)):
        return True
    if stated.dtype != real.dtype or len(stated.shape) != len(real.shape):
        return True
    return any(a != b and None not in (a, b) for a, b in zip(stated.shape, real.shape, strict=True))


def changed_outputs(before: list[Any], after: list[Any]) -> str | None:
    """How the graph's results differ in dtype or shape, if they do."""
    for index, (was, now) in enumerate(zip(before, after, strict=False)):
        if len(before) == len(after) and _differ(was, now):
            return f"output {index} was {_text(was)} and is now {_text(now)}"
    return None


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))})"
    return "?" if value is _Unknown else str(value)
