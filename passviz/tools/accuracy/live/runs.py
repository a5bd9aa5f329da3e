"""Runs a graph on samples in order, carrying its state, and picks the outputs to measure."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from passviz.interpret.frozen import FrozenGraph, Op
from passviz.interpret.replay import Replay, replay
from passviz.interpret.samples_file import Sample
from passviz.tools.accuracy.live.feedback import filled, handed_back
from passviz.tools.accuracy.live.pairing import source_of

State = Mapping[str, Tensor]  # the values of buffers, by name

# These weigh a multiply-add and the interpreter's handling of an op against one value read.
_PRODUCTS_PER_VALUE, _VALUES_PER_OP = 30, 20_000


class Result(NamedTuple):
    """What one call of a model gave."""

    floats: list[Tensor]  # the values that the SQNR is measured on
    returned: list[Any]


def in_order(
    plan: FrozenGraph, samples: Sequence[Sample], start: State, known: Mapping[Op, Any] = {}
) -> Iterator[Replay]:
    """Yield a run for each sample. Each begins with the state that the one before has left."""
    state, before = fitting(plan, start), list[Any]()
    for sample in samples:
        run = replay(plan, filled(sample, before), state=state, known=known)
        state, before = {**state, **run.new_state}, handed_back(run)
        yield run


def fitting(plan: FrozenGraph, state: State) -> State:
    """Return the part of another graph's state that this graph has too."""
    own = {name: (op.held.dtype, op.held.shape) for op, name in plan.buffers.items()}
    return {name: v for name, v in state.items() if own.get(name) == (v.dtype, v.shape)}


def state_names(run: Replay) -> list[str]:
    """Return the buffers that a run writes and that its results depend on.

    That leaves out a counter such as batch norm's `num_batches_tracked`.
    """
    updates = run.plan.updates or {}
    needed = {
        op for i, op in enumerate(run.plan.outputs) if isinstance(op, Op) and i not in updates
    }
    for op in reversed(run.plan.ops):
        # An op that writes in place feeds whatever reads its first operand later.
        is_write = op.overload is not None and op.overload._schema.is_mutable
        if op in needed or (is_write and not needed.isdisjoint(op.inputs[:1])):
            needed.update(op.inputs)
    return sorted(
        {name for op, name in run.plan.buffers.items() if op in needed} & {*run.new_state}
    )


def results(plan: FrozenGraph, samples: Sequence[Sample], start: State) -> Iterator[Result]:
    known: dict[Op, Any] = {}
    for run in in_order(plan, samples, start, known):
        known |= _dequantized_weights(run)
        yield result_of(run)


def result_of(run: Replay) -> Result:
    # An output may have been mutated through a view after its op ran.
    last = dict(zip(run.plan.outputs, run.outputs, strict=True))
    floats = [last.get(op, run.values[op]) for op in measured_ops(run)]
    return Result(floats, run.returned)


def measured_ops(run: Replay) -> list[Op]:
    """Return the float outputs or, if there are none, the last floats before them (logits)."""
    returned = (op for i, op in enumerate(run.plan.outputs) if i not in (run.plan.updates or {}))
    outputs = [op for op in returned if isinstance(op, Op)]
    if floats := [op for op in outputs if _is_float(run.values[op])]:
        return floats
    ends = []
    for op in outputs:
        while op.inputs and not _is_float(run.values[op]):
            op = op.inputs[0]
        ends += [op] * _is_float(run.values[op])
    return list(dict.fromkeys(ends))


def work_of(run: Replay) -> int:
    """Estimate what a run costs, in values read. Unlike a time, it is the same in every run."""
    work = 0
    for op, value in run.values.items():
        size = value.numel() if isinstance(value, Tensor) and source_of(op) is op else 0
        held = [source_of(each).held for each in op.inputs]
        weights = [each for each in held if isinstance(each, Tensor) and each.ndim > 1]
        is_product = len(weights) < len(held)  # and not a view or a conversion of a weight
        depth = max((math.prod(each.shape[1:]) for each in weights if is_product), default=0)
        work += _VALUES_PER_OP + size + size * depth // _PRODUCTS_PER_VALUE
    return work


def _dequantized_weights(run: Replay) -> dict[Op, Any]:
    """Return the dequantized weights, which can be reused for every sample."""
    ops = (op for op in run.plan.ops if op.dequantizes)
    fixed = {op for op in run.plan.ops if run.plan.buffers.get(op) not in run.written}
    return {
        op: run.values[op]
        for op in ops
        if all(each.held is not None and each in fixed for each in op.inputs)
    }


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
